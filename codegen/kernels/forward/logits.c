#include "codegen/kernels/forward/logits.h"

#include "codegen/kernels/forward/maxima.h"

#include <math.h>

// What a lane loads at a time, for its logits and for a condition.
enum { LOGIT_BYTES = 128, CONDITION_BYTES = 64 };
enum { MOST_FETCHED_COST = 2048 }; // a longer step goes over its elements in rounds

static void limit_alignment(const Tiling *t, ScoreFunction *function) {
  if (function->key_alignment > t->fragments.chunk)
    function->key_alignment = t->fragments.chunk;
}

Conditions gate_conditions(const KeyPass *pass) {
  const Tiling *t = pass->block->tiling;
  const Problem *problem = pass->block->forward->problem;
  Conditions conditions = {0};
  for (int n = 0; pass_uses_map(pass) && n < problem->gates.count; n++) {
    const Gate *gate = &problem->gates.of[n];
    if (gate_is_term(gate))
      continue;
    ScoreFunction function = score_function(t->k, problem->op, gate->value, SCORE_VISIBLE);
    limit_alignment(t, &function);
    PUSH(t->k->arena, conditions, (Condition){function, gate->opens_when});
  }
  return conditions;
}

static ScoreFunction factor_function(const KeyPass *pass) {
  const Tiling *t = pass->block->tiling;
  const Op *op = pass->block->forward->problem->op;
  ScoreFunction factor = score_function(t->k, op, attention_factor(op), SCORE_AS_WRITTEN);
  limit_alignment(t, &factor);
  return factor;
}

ScoreFunction logit_function(const KeyPass *pass) {
  const Tiling *t = pass->block->tiling;
  const Problem *problem = pass->block->forward->problem;
  const Op *op = problem->op;
  ScoreFunction logit = pass_uses_map(pass)
                            ? logit_behind_gates(t->k, op, &problem->gates)
                            : score_function(t->k, op, op->region->results.items[0], pass->mode);
  Conditions conditions = gate_conditions(pass);
  for (size_t n = 0; n < conditions.count; n++)
    if (conditions.items[n].function.key_alignment > logit.key_alignment)
      logit.key_alignment = conditions.items[n].function.key_alignment;
  if (attention_factor(op))
    logit.key_alignment = (int)max_i64(logit.key_alignment, factor_function(pass).key_alignment);
  limit_alignment(t, &logit);
  return logit;
}

Val step_is_open(const Weights *weights, Val step_key) {
  Kernel *k = tiling_of(weights)->k;
  return weights->strip ? strip_is_open(k, weights->strip, step_key, weights->step_keys) : NULL;
}

// Of `count` elements of a fragment, from one that starts a chunk unless they are fewer than that.
static KeySpan fragment_span(const Tiling *t, const ScoreRow *row, Val first_key, int count) {
  int chunk = t->fragments.chunk;
  if (count < chunk)
    return (KeySpan){row, count, 1, 1, .first_key = first_key};
  return (KeySpan){row, count / chunk, chunk, chunk * t->fragments.groups, .first_key = first_key};
}

// Counts the terms, or only those that are more than a wide load.
static int count_terms(const Weights *weights, bool only_computed) {
  int count = 0;
  for (size_t n = 0; n < weights->logit.per_key.count; n++) {
    const ScoreStep *step = weights->logit.per_key.items[n];
    count += step->term && !(only_computed && step->key_axis >= 0);
  }
  return count;
}

// An open step has code of its own where that saves much. Otherwise it only leaves out the loads,
// and so stays in one block with the products.
static bool has_open_code(const Weights *weights) {
  return weights->strip && count_terms(weights, !weights->pass->block->forward->schedule.groups);
}

// How many elements of each row's fragment a lane may load for, with so many bytes in all.
static int elements_within(const Weights *weights, const ScoreFunction *function, int bytes) {
  const Fragments *f = &tiling_of(weights)->fragments;
  int count = weights->per_lane;
  while (count > f->chunk && count * f->rows * key_span_bytes(function) > bytes)
    count /= 2;
  return count;
}

static int loaded_elements(const Weights *weights) {
  return elements_within(weights, &weights->logit, LOGIT_BYTES);
}

void weights_fetch(const Weights *weights, Val step_key) {
  const Tiling *t = tiling_of(weights);
  Kernel *k = t->k;
  bool is_long =
      weights->per_lane * t->fragments.rows * weights->logit.key_cost > MOST_FETCHED_COST;
  if (!key_span_bytes(&weights->logit) || is_long || count_terms(weights, true) ||
      loaded_elements(weights) < weights->per_lane)
    return;
  Val first_key = add(k, step_key, fragment_start(t)), open = step_is_open(weights, step_key);
  for (int r = 0; r < t->fragments.rows; r++)
    weights->fetched[r] = fragment_span(t, &weights->rows[r].logit, first_key, weights->per_lane);
  key_spans_load(k, weights->fetched, t->fragments.rows,
                 has_open_code(weights) ? (TermLoads){.are_unused = open}
                                        : (TermLoads){.are_zero = open});
}

static bool is_fetched(const Weights *weights) {
  return weights->fetched->loaded;
}

// With `open` a constant truth, no term is evaluated.
static Val *apply_score_function(const Weights *weights, const RowWeights *row, const Val *scores,
                                 Val first_key, Val open) {
  const Tiling *t = tiling_of(weights);
  Kernel *k = t->k;
  Val *logits = NEW(k->arena, Val, weights->per_lane);
  ElementLoop loop =
      begin_elements(k, weights->per_lane, t->fragments.rows * weights->logit.key_cost);
  first_key = add(k, first_key, round_position(t, &loop));
  int together = (int)min_i64(loop.unrolled, loaded_elements(weights));
  KeySpan span = weights->fetched[row - weights->rows];
  KERNEL_INVARIANT(k, !is_fetched(weights) || together == weights->per_lane);
  bool is_open_code = open == LLVMConstAllOnes(k->i1);
  for (int n = 0; n < loop.unrolled; n++) {
    if (n % together == 0 && !is_fetched(weights)) {
      span = fragment_span(t, &row->logit, plus(k, first_key, result_position(&t->fragments, n)),
                           together);
      key_spans_load(k, &span, 1, (TermLoads){open, is_open_code ? open : NULL});
    }
    element_put(
        k, &loop, logits, n,
        key_span_evaluate(k, &span, element_get(k, &loop, scores, n), n % together, is_open_code));
  }
  end_elements(k, &loop);
  return logits;
}

// `outgrown` is a variable, for is_outgrown() of them.
static void set_logits(const Weights *weights, Val *const *scores, Val first_key, Val open,
                       Val outgrown) {
  const Tiling *t = tiling_of(weights);
  Val *logits[MAX_LANE_ROWS];
  for (int r = 0; r < t->fragments.rows; r++) {
    logits[r] = apply_score_function(weights, &weights->rows[r], scores[r], first_key, open);
    set_all(t->k, weights->rows[r].logits, logits[r], weights->per_lane);
  }
  set(t->k, outgrown, is_outgrown(weights, logits));
}

// A few keys at a time, for all the lane's rows together, since those often read the same.
static void apply_condition(const Weights *weights, size_t number, Val first_key) {
  const Tiling *t = tiling_of(weights);
  Kernel *k = t->k;
  const Condition *condition = &weights->conditions.items[number];
  const ScoreFunction *function = &condition->function;
  int rows = t->fragments.rows;
  Val *logits[MAX_LANE_ROWS] = {0}, *kept[MAX_LANE_ROWS] = {0}, hidden = float32(k, -INFINITY);
  get_logits(weights, logits);
  for (int r = 0; r < rows; r++)
    kept[r] = NEW(k->arena, Val, weights->per_lane);
  ElementLoop loop = begin_elements(k, weights->per_lane, rows * function->key_cost);
  first_key = add(k, first_key, round_position(t, &loop));
  int together = (int)min_i64(loop.unrolled, elements_within(weights, function, CONDITION_BYTES));
  KeySpan spans[MAX_LANE_ROWS];
  for (int first = 0; first < loop.unrolled; first += together) {
    Val key = plus(k, first_key, result_position(&t->fragments, first));
    for (int r = 0; r < rows; r++)
      spans[r] = fragment_span(t, &weights->rows[r].conditions[number], key, together);
    key_spans_load(k, spans, rows, (TermLoads){0});
    for (int n = 0; n < together * rows; n++) {
      int r = n % rows, element = first + n / rows;
      Val value = key_span_evaluate(k, &spans[r], NULL, n / rows, false);
      Val passes = condition->opens_when ? value : negation(k, value);
      element_put(k, &loop, kept[r], element,
                  choose(k, passes, element_get(k, &loop, logits[r], element), hidden));
    }
  }
  end_elements(k, &loop);
  for (int r = 0; r < rows; r++)
    set_all(k, weights->rows[r].logits, kept[r], weights->per_lane);
}

void apply_conditions(const Weights *weights, Val first_key) {
  for (size_t n = 0; n < weights->conditions.count; n++)
    apply_condition(weights, n, first_key);
}

// The factor of a key that is hidden, or past the last one, may be anything.
void apply_factor(const Weights *weights, int row, Val **fragment, Val step_key) {
  const Tiling *t = tiling_of(weights);
  Kernel *k = t->k;
  ScoreFunction function = factor_function(weights->pass);
  ScoreRow of_row = score_begin_row(k, &function, &weights->pass->block->rows[row].at);
  Val *scaled = NEW(k->arena, Val, weights->per_lane), zero = float32(k, 0);
  ElementLoop loop = begin_elements(k, weights->per_lane, t->fragments.rows * function.key_cost);
  Val first_key = add(k, add(k, step_key, fragment_start(t)), round_position(t, &loop));
  int together = (int)min_i64(loop.unrolled, elements_within(weights, &function, LOGIT_BYTES));
  for (int first = 0; first < loop.unrolled; first += together) {
    Val key = plus(k, first_key, result_position(&t->fragments, first));
    KeySpan span = fragment_span(t, &of_row, key, together);
    key_spans_load(k, &span, 1, (TermLoads){0});
    for (int n = 0; n < together; n++) {
      Val weight = element_get(k, &loop, *fragment, first + n);
      Val product = mul(k, weight, key_span_evaluate(k, &span, NULL, n, false));
      element_put(k, &loop, scaled, first + n, choose(k, equal(k, weight, zero), zero, product));
    }
  }
  end_elements(k, &loop);
  *fragment = scaled;
}

// Ahead of any branch, a move that stays in place reads each result. Otherwise LLVM would often
// miscount the wait states after the product, and mending that doubles the time to compile.
static void await_scores(const Weights *weights, Val *scores) {
  const Tiling *t = tiling_of(weights);
  bool loads_now = key_span_bytes(&weights->logit) && !is_fetched(weights);
  if (t->k->target->overlaps_matrix && (loads_now || has_open_code(weights)))
    for (int n = 0; n < weights->per_lane; n += t->fragments.accumulated)
      scores[n] = from_lane_xor(t->k, scores[n], 0);
}

Val make_logits(const Weights *weights, const Val *accumulators, Val first_key, Val open) {
  const Tiling *t = tiling_of(weights);
  Kernel *k = t->k;
  Val *scores[MAX_LANE_ROWS], outgrown = unset_variable(k, k->i1);
  for (int r = 0; r < t->fragments.rows; r++) {
    scores[r] = accumulated_elements(t, accumulators, weights->step_keys, r);
    await_scores(weights, scores[r]);
    for (int n = 0; weights->key_scale && n < weights->per_lane; n++)
      scores[r][n] = mul(k, scores[r][n], weights->key_scale);
  }
  if (has_open_code(weights)) {
    Branch branch = begin_if(k, open);
    set_logits(weights, scores, first_key, LLVMConstAllOnes(k->i1), outgrown);
    branch = begin_else(k, branch);
    set_logits(weights, scores, first_key, NULL, outgrown);
    end_if(k, branch);
  } else {
    set_logits(weights, scores, first_key, open, outgrown);
  }
  for (int r = 0; r < t->fragments.rows; r++)
    weights->fetched[r].loaded = NULL;
  return get(k, outgrown);
}
