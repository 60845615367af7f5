#include "codegen/kernels/backward/weights.h"

#include "codegen/tile/dropout.h"
#include "codegen/tile/softmax.h"
#include "ir/bounds.h"

#include <math.h>

static Kernel *kernel_of(const Weigher *weigher) {
  return weigher->share->tiling->k;
}

static bool owns_keys(const Weigher *weigher) {
  return weigher->share->role->side == ATTENTION_K;
}

static Val evaluate(const Weigher *weigher, const ScoreFunction *function, Val score,
                    const Val *at) {
  Kernel *k = kernel_of(weigher);
  k->indices[SCORE_QUERY] = share_clamp(weigher->share, ATTENTION_Q, at[ATTENTION_Q]);
  score_begin_row(k, function);
  return score_evaluate(k, function, score, at[ATTENTION_K]);
}

Weigher weigher_create(const Share *share, Val lds) {
  Kernel *k = share->tiling->k;
  const Backward *backward = share->backward;
  const Op *op = backward->problem->op;
  ScoreMode mode = isfinite(backward->problem->weak_fill) ? SCORE_AS_WRITTEN : SCORE_VISIBLE;
  Val wave =
      from_first_lane(k, quotient(k, k->indices[INDEX_THREAD], int32(k, k->target->wave_size)));
  Weigher weigher = {
      .share = share,
      .per_lane = backward->step / backward->fragments.groups,
      .logit = score_function(k, op, op->region->results.items[0], mode),
      .dropout_factor = dropout_factor(k, backward->problem),
      .statistics = byte_address(k, lds, times(k, wave, STATISTIC_COUNT * backward->step * 4))};
  weigher.predicates = score_predicates(k, op);
  weigher.knows_full_queries = share_full_queries(share, &weigher.full_queries);
  weigher.was_edge = variable(k, LLVMConstNull(k->i1));
  weigher.mask = NEW(k->arena, Val, operand_words(share->tiling, backward->step));
  for (int n = 0; n < operand_words(share->tiling, backward->step); n++)
    weigher.mask[n] = variable(k, int32(k, -1));
  // A trial on unknown values shows whether the slope is a constant. LLVM drops the rest of it.
  Val unknown = k->indices[INDEX_THREAD];
  evaluate(&weigher, &weigher.logit, reinterpret(k, unknown, k->f32), (Val[]){unknown, unknown});
  Val slope = score_slope(k, &weigher.logit, NULL);
  weigher.defers_slope = LLVMIsAConstantFP(slope) != NULL;
  weigher.scales[0] = weigher.defers_slope ? slope : float32(k, 1);
  weigher.scales[1] = weigher.dropout_factor ? weigher.dropout_factor : float32(k, 1);
  if (!owns_keys(&weigher))
    weigher.own = statistics_settle(share, statistics_load(share, share->row));
  return weigher;
}

static Val lane_in_step(const Weigher *weigher) {
  Kernel *k = kernel_of(weigher);
  return both(k, k->indices[INDEX_LANE], int32(k, weigher->share->backward->step - 1));
}

static Val statistic_address(const Weigher *weigher, int which, Val position, int more) {
  Kernel *k = kernel_of(weigher);
  return byte_address(k, byte_address(k, weigher->statistics, times(k, position, 4)),
                      int32(k, 4 * (which * weigher->share->backward->step + more)));
}

Statistics weigher_fetch(const Weigher *weigher, Val first) {
  return statistics_load(weigher->share, add(kernel_of(weigher), first, lane_in_step(weigher)));
}

static int statistic_count(const Weigher *weigher) {
  return keeps_sums(weigher->share->backward) ? STATISTIC_COUNT : STATISTIC_OFFSET;
}

void weigher_commit(const Weigher *weigher, Statistics fetched) {
  Statistics settled = statistics_settle(weigher->share, fetched);
  for (int n = 0; n < statistic_count(weigher); n++)
    store(kernel_of(weigher), settled.of[n],
          statistic_address(weigher, n, lane_in_step(weigher), 0), 4);
}

static Val lane_group(const Weigher *weigher) {
  const Tiling *t = weigher->share->tiling;
  return emit_expr32(t->k, group_position(t->k->exprs, &t->fragments, t->thread));
}

// For each of the lane's elements.
static Statistics *step_statistics(const Weigher *weigher) {
  Kernel *k = kernel_of(weigher);
  Statistics *all = NEW(k->arena, Statistics, weigher->per_lane);
  for (int n = 0; n < weigher->per_lane; n++)
    all[n] = weigher->own;
  for (int which = 0; owns_keys(weigher) && which < statistic_count(weigher); which++)
    for (int n = 0; n < weigher->per_lane; n += CHUNK_WORDS) {
      Val address = statistic_address(weigher, which, lane_group(weigher),
                                      result_position(&weigher->share->tiling->fragments, n));
      Val chunk = load(k, LLVMVectorType(k->f32, CHUNK_WORDS), address, CHUNK_BYTES);
      for (int w = 0; w < CHUNK_WORDS; w++)
        all[n + w].of[which] = extract(k, chunk, w);
    }
  return all;
}

// The query and the key at this position of the lane's group.
static void locate_element(const Weigher *weigher, Val first, int position, Val *at) {
  Kernel *k = kernel_of(weigher);
  int side = weigher->share->role->side;
  at[side] = weigher->share->row;
  at[1 - side] = plus(k, add(k, first, lane_group(weigher)), position);
}

// Whether one range of the bound query's set holds all the keys from `key` to `key + count`.
static Val holds_keys(Kernel *k, const KeySet *set, Val key, int count) {
  Span spans[MAX_KEY_RANGES];
  row_spans(k, set, spans);
  Val holds = LLVMConstNull(k->i1);
  for (int n = 0; n < set->count; n++)
    holds = either(k, holds,
                   both(k, negation(k, less(k, key, spans[n].begin)),
                        less(k, plus(k, key, count - 1), spans[n].end)));
  return holds;
}

// `is_filled` says that finite fills hide the whole row. It is NULL where they cannot.
static Val is_visible(const Weigher *weigher, const Val *at, Val is_filled) {
  Kernel *k = kernel_of(weigher);
  const Share *share = weigher->share;
  const Problem *problem = share->backward->problem;
  k->indices[SCORE_QUERY] = share_clamp(share, ATTENTION_Q, at[ATTENTION_Q]);
  Val visible = holds_keys(k, &problem->visible, at[ATTENTION_K], 1);
  for (size_t n = 0; n < weigher->predicates.count; n++)
    visible = both(k, visible, evaluate(weigher, &weigher->predicates.items[n], NULL, at));
  if (is_filled) {
    KeySet unfilled = attention_visible(k->program->function->module, problem->op, true);
    visible = either(k, visible, both(k, is_filled, holds_keys(k, &unfilled, at[ATTENTION_K], 1)));
  }
  return both(k, visible, less(k, at[ATTENTION_Q], share->counts[ATTENTION_Q]));
}

static Val is_at_edge(const Weigher *weigher, Val first) {
  Kernel *k = kernel_of(weigher);
  const Share *share = weigher->share;
  const Backward *backward = share->backward;
  if (weigher->knows_full_queries)
    return either(k, less(k, first, weigher->full_queries.begin),
                  less(k, weigher->full_queries.end, plus(k, first, backward->step)));
  int keys = owns_keys(weigher) ? backward->fragments.matrix->size : backward->step;
  Val query = owns_keys(weigher) ? add(k, first, lane_in_step(weigher)) : share->row;
  Val key = owns_keys(weigher) ? both(k, share->row, int32(k, -keys)) : first;
  k->indices[SCORE_QUERY] = share_clamp(share, ATTENTION_Q, query);
  Val is_full = holds_keys(k, &backward->problem->certain, key, keys);
  if (owns_keys(weigher))
    is_full = both(k, is_full, less(k, query, share->counts[ATTENTION_Q]));
  return in_any_lane(k, negation(k, is_full));
}

// Without a mask or a ragged end, every step is full.
static bool has_edges(const Kernel *k, const Backward *backward) {
  const Problem *problem = backward->problem;
  bool is_whole = program_keeps_multiple(k->program, problem->queries, backward->step) &&
                  program_keeps_multiple(k->program, problem->keys, backward->rows);
  return !is_whole || !problem_sees_all(problem);
}

// Whether the query sees the key, for each of the lane's elements.
static Val *visible_elements(const Weigher *weigher, Val first, const Statistics *statistics) {
  Kernel *k = kernel_of(weigher);
  const Tiling *t = weigher->share->tiling;
  Val *visible = NEW(k->arena, Val, 2 * weigher->per_lane), at[2];
  Val *is_filled = visible + weigher->per_lane;
  bool has_fills = isfinite(weigher->share->backward->problem->weak_fill);
  for (int n = 0; has_fills && n < weigher->per_lane; n++)
    is_filled[n] = statistics_show_fill(weigher->share, statistics[n]);
  ElementLoop loop = begin_elements(k, weigher->per_lane, predicates_cost(&weigher->predicates));
  first = add(k, first, round_position(t, &loop));
  for (int n = 0; n < loop.unrolled; n++) {
    locate_element(weigher, first, result_position(&t->fragments, n), at);
    element_put(k, &loop, visible, n,
                is_visible(weigher, at, has_fills ? element_get(k, &loop, is_filled, n) : NULL));
  }
  end_elements(k, &loop);
  return visible;
}

Step step_begin(const Weigher *weigher, Val first) {
  Kernel *k = kernel_of(weigher);
  const Tiling *t = weigher->share->tiling;
  int tokens = weigher->share->backward->step, words = operand_words(t, tokens);
  Val is_edge =
      has_edges(k, weigher->share->backward) ? is_at_edge(weigher, first) : LLVMConstNull(k->i1);
  // One full step after an edge sets the mask to all ones, and the next ones leave it so.
  Branch edge = begin_rare_if(k, either(k, is_edge, get(k, weigher->was_edge)));
  set(k, weigher->was_edge, is_edge);
  const Val *visible = visible_elements(weigher, first, step_statistics(weigher));
  set_all(k, weigher->mask, operand_mask(t, visible, tokens), words);
  end_if(k, edge);
  return (Step){first, get_all(k, weigher->mask, words)};
}

// The logit is rounded just as the forward kernel rounded its peak. Fused into the subtraction, it
// would leave that rounding error in the exponent, where at huge logits it is far from small.
static Val weight_of(const Weigher *weigher, Val value, Statistics statistics) {
  Kernel *k = kernel_of(weigher);
  Val logit = mul(k, value, float32(k, weigher->logit.unit)), rate = float32(k, LOG2_E);
  Val below_peak = sub(k, logit, statistics.of[STATISTIC_PEAK]),
      offset = statistics.of[STATISTIC_OFFSET];
  return fast_exp2(k,
                   offset ? multiply_add(k, below_peak, rate, offset) : mul(k, below_peak, rate));
}

// An owner of keys starts its steps at multiples of their length, so its elements share draws, and
// LLVM keeps one of each.
static Val *kept_elements(const Weigher *weigher, Val first) {
  Kernel *k = kernel_of(weigher);
  const Share *share = weigher->share;
  const Backward *backward = share->backward;
  if (!owns_keys(weigher))
    return dropout_row(share->tiling, backward->problem,
                       share_clamp(share, ATTENTION_Q, share->row), first, backward->step, true);
  Val *keeps = NEW(k->arena, Val, weigher->per_lane), at[2];
  first = both(k, first, int32(k, -backward->step));
  for (int n = 0; n < weigher->per_lane; n++) {
    int position = result_position(&backward->fragments, n);
    locate_element(weigher, first, position & -backward->fragments.chunk & ~16, at);
    Val *words = dropout_draw(k, backward->problem, at[ATTENTION_Q], at[ATTENTION_K]);
    locate_element(weigher, first, position, at);
    keeps[n] = dropout_keeps(k, backward->problem, words, at[ATTENTION_Q]);
  }
  return keeps;
}

static void store_bias(const Weigher *weigher, Step step, const Val *gradients,
                       const Statistics *statistics) {
  Kernel *k = kernel_of(weigher);
  const Share *share = weigher->share;
  const Storage *bias = share->backward->results[GRADIENT_BIAS];
  const Expr *width = bias->type->dims[AXIS_COLUMN];
  Sheet sheet = query_sheet(k, share->backward->problem, bias);
  const Val *visible = visible_elements(weigher, step.first, statistics);
  for (int n = 0; n < weigher->per_lane; n++) {
    Val at[2];
    locate_element(weigher, step.first, result_position(&share->tiling->fragments, n), at);
    Branch seen = begin_if(k, both(k, visible[n], less(k, at[ATTENTION_K], emit_expr32(k, width))));
    const Expr *offset =
        sheet_offset(k, &sheet, add(k, share->starts[ATTENTION_Q], at[ATTENTION_Q]),
                     bind_index(k, SCORE_KEY, width, at[ATTENTION_K]));
    store_element(
        k, bias, offset,
        LLVMBuildFPCast(k->builder, gradients[n], register_type(k, bias->type->element), ""));
    end_if(k, seen);
  }
}

// A hidden key's weight of 0 does not stop a NaN from K or V.
static Val unless_hidden(Kernel *k, Val logit, Val gradient) {
  return choose(k, equal(k, logit, float32(k, -INFINITY)), float32(k, 0), gradient);
}

// For each of the lane's elements: the logit, and where wanted its derivatives.
typedef struct Logits {
  Val *value, *by_score, *by_bias;
} Logits;

static Logits evaluate_logits(const Weigher *weigher, Val first, const Val *scores, bool by_score,
                              const Value *bias) {
  Kernel *k = kernel_of(weigher);
  const Tiling *t = weigher->share->tiling;
  const ScoreFunction *function = &weigher->logit;
  int count = weigher->per_lane;
  Logits logits = {NEW(k->arena, Val, count), NEW(k->arena, Val, count), NEW(k->arena, Val, count)};
  // Where the lane owns a key, each element has a row of its own. A derivative costs about as much
  // as the value.
  int64_t cost = function->key_cost + (owns_keys(weigher) ? function->row_cost : 0);
  ElementLoop loop = begin_elements(k, count, cost * (1 + by_score + (bias != NULL)));
  first = add(k, first, round_position(t, &loop));
  for (int n = 0; n < loop.unrolled; n++) {
    Val at[2];
    locate_element(weigher, first, result_position(&t->fragments, n), at);
    element_put(k, &loop, logits.value, n,
                evaluate(weigher, function, element_get(k, &loop, scores, n), at));
    if (by_score)
      element_put(k, &loop, logits.by_score, n, score_slope(k, function, NULL));
    if (bias)
      element_put(k, &loop, logits.by_bias, n, score_slope(k, function, bias));
  }
  end_elements(k, &loop);
  return logits;
}

void step_weigh(const Weigher *weigher, Step step, const Val *scores, const Val *of_weights,
                Val **elements) {
  Kernel *k = kernel_of(weigher);
  const Share *share = weigher->share;
  const Op *op = share->backward->problem->op;
  const Value *bias = op->attr.attention.bias && owns_keys(weigher) && of_weights
                          ? op->operands[op->attr.attention.bias]
                          : NULL;
  const Statistics *statistics = step_statistics(weigher);
  const Val *keeps = weigher->dropout_factor ? kept_elements(weigher, step.first) : NULL;
  Val *of_scores = NEW(k->arena, Val, 3 * weigher->per_lane);
  Val *weights = of_scores + weigher->per_lane, *of_bias = weights + weigher->per_lane;
  bool may_be_dirty = attention_hides_outside_bounds(op);
  Logits logits =
      evaluate_logits(weigher, step.first, scores, of_weights && !weigher->defers_slope, bias);
  for (int n = 0; n < weigher->per_lane; n++) {
    Val logit = logits.value[n];
    Val weight = weight_of(weigher, logit, statistics[n]);
    Val kept = keeps ? keeps[n] : NULL;
    weights[n] = kept ? choose(k, kept, weight, float32(k, 0)) : weight;
    if (!of_weights)
      continue;
    Val of_weight =
        kept ? choose(k, kept, mul(k, of_weights[n], weigher->dropout_factor), float32(k, 0))
             : of_weights[n];
    // A key that has all the weight has a dS of exactly 0, and not the rounding error of dP - D,
    // which a huge scale would magnify. Only our own sums are known to keep a weight within 1.
    if (keeps_sums(share->backward))
      weight = math(k, MATH_FRACTION, weight);
    Val of_logit = mul(k, weight, sub(k, of_weight, statistics[n].of[STATISTIC_MEAN]));
    of_scores[n] = weigher->defers_slope ? of_logit : mul(k, of_logit, logits.by_score[n]);
    of_bias[n] = bias ? mul(k, of_logit, logits.by_bias[n]) : NULL;
    if (may_be_dirty) {
      of_scores[n] = unless_hidden(k, logit, of_scores[n]);
      of_bias[n] = bias ? unless_hidden(k, logit, of_bias[n]) : NULL;
    }
  }
  elements[0] = of_scores;
  elements[1] = weights;
  if (bias)
    store_bias(weigher, step, of_bias, statistics);
}

Val *step_operand(const Weigher *weigher, Step step, const Val *elements, Val scale) {
  Kernel *k = kernel_of(weigher);
  const Tiling *t = weigher->share->tiling;
  int tokens = weigher->share->backward->step;
  Val *scaled = NEW(k->arena, Val, weigher->per_lane);
  for (int n = 0; n < weigher->per_lane; n++)
    scaled[n] = scale ? mul(k, elements[n], scale) : elements[n];
  Val *words = operand_of(t, scaled, tokens);
  for (int n = 0; n < operand_words(t, tokens); n++)
    words[n] = both(k, words[n], step.mask[n]);
  return words;
}
