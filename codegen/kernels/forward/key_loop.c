// A workgroup walks a span of keys a tile at a time. While tile n is used, tile n + 1 goes from
// registers into LDS, and tile n + 2 from memory into those registers.
//
// Where loads can go straight into LDS, tile n + 1 takes that way.
//
// A tile is used in steps. With a skew, a step's scores are computed one step early, beside the
// softmax of the step before, and so K's tiles run one step ahead of V's.
#include "codegen/kernels/forward/key_loop.h"

#include "codegen/tile/dropout.h"

#include <math.h>

typedef struct Walk {
  Kernel *k;
  const Sweep *sweep;
  const Schedule *schedule;
  int per_lane; // scores of a step
  Softmax softmax;
  ScoreFunction logit;
  Predicates predicates;
  bool has_holes, copies_tiles;
  const Val *query;
  // Of the span being walked:
  Val start; // its first tile's first key
  TokenRange tokens;
  Span visible[MAX_KEY_RANGES], certain[MAX_KEY_RANGES];
  Val *key_registers, *value_registers;
  // Variables, for the step that is next to be weighed:
  Val *logits;
  Val *seen; // with holes: a mask of the keys that some row of the wave sees
} Walk;

static Val tile_key(const Walk *walk, Val tile) {
  return add(walk->k, walk->start, times(walk->k, tile, walk->schedule->tile_keys));
}

static Val key_stage(const Walk *walk, Val tile) {
  Kernel *k = walk->k;
  int bytes = tile_bytes(walk->sweep->keys);
  Val stage = both(k, tile, int32(k, walk->schedule->stages - 1));
  return byte_address(k, walk->sweep->lds, times(k, stage, bytes));
}

static Val value_stage(const Walk *walk, Val tile) {
  Kernel *k = walk->k;
  int stages = walk->schedule->stages;
  Val offset = times(k, both(k, tile, int32(k, stages - 1)), tile_bytes(walk->sweep->values));
  return byte_address(k, walk->sweep->lds, plus(k, offset, stages * tile_bytes(walk->sweep->keys)));
}

static int key_lead(const Walk *walk) {
  return walk->schedule->skew ? walk->schedule->step_keys : 0;
}

static Val tile_token(const Walk *walk, Val tile, int lead) {
  return plus(walk->k, add(walk->k, walk->sweep->block->first_key, tile_key(walk, tile)), lead);
}

static void fetch(const Walk *walk, Val tile) {
  tile_fetch(walk->sweep->keys, walk->key_registers, tile_token(walk, tile, key_lead(walk)),
             walk->tokens);
  tile_fetch(walk->sweep->values, walk->value_registers, tile_token(walk, tile, 0), walk->tokens);
}

static void copy(const Walk *walk, Val tile) {
  tile_copy(walk->sweep->keys, key_stage(walk, tile), tile_token(walk, tile, key_lead(walk)),
            walk->tokens);
  tile_copy(walk->sweep->values, value_stage(walk, tile), tile_token(walk, tile, 0), walk->tokens);
}

static void advance_tiles(const Walk *walk, Val tile) {
  Val next = plus(walk->k, tile, 1);
  if (walk->copies_tiles) {
    copy(walk, next);
    return;
  }

  tile_commit(walk->sweep->keys, walk->key_registers, key_stage(walk, next));

  tile_commit(walk->sweep->values, walk->value_registers, value_stage(walk, next));
  fetch(walk, plus(walk->k, tile, 2));
}

// With two stages, a wave that computes has advanced the tiles in the middle of its work.
static void end_tile(const Walk *walk, Val tile, bool has_advanced) {
  if (walk->schedule->stages == 1)
    barrier(walk->k);
  if (!has_advanced) {
    // With a skew, tile 0 is copied along with tile -1.
    Val is_due = walk->copies_tiles && walk->schedule->skew
                     ? less(walk->k, int32(walk->k, -1), tile)
                     : LLVMConstAllOnes(walk->k->i1);
    Branch due = begin_if(walk->k, is_due);
    advance_tiles(walk, tile);
    end_if(walk->k, due);
  }
  if (walk->copies_tiles)
    walk->k->vendor->await_copies(walk->k);
  barrier(walk->k);
}

static Val *multiply_keys(const Walk *walk, Val lds, int first) {
  const Tiling *t = walk->sweep->tiling;
  Val *scores = zero_accumulators(t, walk->schedule->step_keys);
  tile_multiply(walk->sweep->keys, lds, first, walk->schedule->step_keys, walk->query, NULL,
                scores);
  return accumulated_elements(t, scores, walk->schedule->step_keys);
}

static Val lane_key(const Walk *walk, Val step_key) {
  const Tiling *t = walk->sweep->tiling;
  return add(t->k, step_key,
             emit_expr32(t->k, group_position(t->k->exprs, &t->fragments, t->thread)));
}

static Val is_at_edge(const Walk *walk, Val step_key) {
  Kernel *k = walk->k;
  Val is_edge = LLVMConstAllOnes(k->i1), end = plus(k, step_key, walk->schedule->step_keys);
  for (int n = 0; !walk->sweep->has_dirty_values && n < walk->sweep->certain.count; n++) {
    Val sticks_out = less(k, walk->certain[n].end, end);
    if (walk->certain[n].begin != walk->start)
      sticks_out = either(k, sticks_out, less(k, step_key, walk->certain[n].begin));
    is_edge = both(k, is_edge, sticks_out);
  }
  return is_edge;
}

static Val is_visible(const Walk *walk, Val first_key, int offset) {
  Kernel *k = walk->k;
  Val visible = LLVMConstNull(k->i1);
  for (int n = 0; n < walk->sweep->visible.count; n++) {
    Span span = walk->visible[n];
    Val is_inside =
        span.begin == walk->start
            ? less(k, int32(k, offset), sub(k, span.end, first_key))
            : LLVMBuildICmp(k->builder, LLVMIntULT, plus(k, sub(k, first_key, span.begin), offset),
                            sub(k, span.end, span.begin), "");
    visible = either(k, visible, is_inside);
  }
  for (size_t n = 0; n < walk->predicates.count; n++)
    visible = both(k, visible,
                   score_evaluate(k, &walk->predicates.items[n], NULL, plus(k, first_key, offset)));
  return visible;
}

// A weight of 0 does not stop a NaN, so V is cleared at the keys that no row of the wave sees.
static void hide_keys(const Walk *walk, const Val *logits, Val first_key) {
  Kernel *k = walk->k;
  const Tiling *t = walk->sweep->tiling;
  Val *visible = NEW(k->arena, Val, walk->per_lane);
  ElementLoop loop = begin_elements(k, walk->per_lane, predicates_cost(&walk->predicates));
  first_key = add(k, first_key, round_position(t, &loop));
  for (int n = 0; n < loop.unrolled; n++)
    element_put(k, &loop, visible, n,
                is_visible(walk, first_key, result_position(&t->fragments, n)));
  end_elements(k, &loop);
  for (int n = 0; n < walk->per_lane; n++) {
    if (walk->sweep->has_dirty_values)
      visible[n] = both(k, visible[n], negation(k, equal(k, logits[n], float32(k, -INFINITY))));
    set(k, walk->logits[n], choose(k, visible[n], logits[n], float32(k, -INFINITY)));
  }
  int keys = walk->schedule->step_keys;
  if (walk->has_holes)
    set_all(k, walk->seen, operand_mask(t, in_any_row(t, visible, walk->per_lane), keys),
            operand_words(t, keys));
}

static Val *apply_score_function(const Walk *walk, const Val *scores, Val first_key) {
  Kernel *k = walk->k;
  const Tiling *t = walk->sweep->tiling;
  int chunk = t->fragments.chunk;
  Val *logits = NEW(k->arena, Val, walk->per_lane);
  ElementLoop loop = begin_elements(k, walk->per_lane, walk->logit.key_cost);
  first_key = add(k, first_key, round_position(t, &loop));
  for (int n = 0; n < loop.unrolled; n++) {
    Val score = element_get(k, &loop, scores, n);
    Val run = plus(k, first_key, result_position(&t->fragments, n - n % chunk));
    element_put(k, &loop, logits, n,
                loop.unrolled >= chunk
                    ? score_evaluate_in_run(k, &walk->logit, score, run, n % chunk)
                    : score_evaluate(k, &walk->logit, score, plus(k, run, n)));
  }
  end_elements(k, &loop);
  return logits;
}

// Turns a step's scores into logits that are ready to be weighed. Masking and moving the reference
// are both rare, and share one branch.
static void prepare_step(const Walk *walk, Val *scores, Val step_key) {
  Kernel *k = walk->k;
  const Tiling *t = walk->sweep->tiling;
  Val first_key = lane_key(walk, step_key);
  scores = apply_score_function(walk, scores, first_key);
  set_all(k, walk->logits, scores, walk->per_lane);
  for (int n = 0; walk->has_holes && n < operand_words(t, walk->schedule->step_keys); n++)
    set(k, walk->seen[n], int32(k, -1));
  Val is_outgrown = softmax_is_outgrown(&walk->softmax, scores, walk->per_lane);
  Val is_edge = is_at_edge(walk, step_key);
  Branch rare = begin_rare_if(k, in_any_lane(k, either(k, is_outgrown, is_edge)));
  Branch edge = begin_if(k, in_any_lane(k, is_edge));
  hide_keys(walk, scores, first_key);
  end_if(k, edge);
  scores = get_all(k, walk->logits, walk->per_lane);
  Branch grows =
      begin_if(k, in_any_lane(k, softmax_is_outgrown(&walk->softmax, scores, walk->per_lane)));
  softmax_move_reference(&walk->softmax, scores, walk->per_lane);
  set_all(k, walk->logits, scores, walk->per_lane);
  end_if(k, grows);
  end_if(k, rare);
}

static void drop_weights(const Walk *walk, Val *weights, Val step_key) {
  Kernel *k = walk->k;
  const Forward *forward = walk->sweep->block->forward;
  if (!forward->problem->op->attr.attention.dropout)
    return;
  Val *keeps = dropout_row(walk->sweep->tiling, forward->problem, k->indices[SCORE_QUERY], step_key,
                           walk->schedule->step_keys, expr_equals(forward->packed_heads, 1));
  for (int n = 0; n < walk->per_lane; n++)
    weights[n] = choose(k, keeps[n], weights[n], float32(k, 0));
}

static void weigh_values(const Walk *walk, Val tile, int first) {
  Kernel *k = walk->k;
  const Tiling *t = walk->sweep->tiling;
  int keys = walk->schedule->step_keys, blocks = accumulator_count(t, walk->softmax.width);
  Val *weights =
      softmax_weigh(&walk->softmax, get_all(k, walk->logits, walk->per_lane), walk->per_lane);
  drop_weights(walk, weights, plus(k, tile_key(walk, tile), first));
  Val *seen = walk->has_holes ? get_all(k, walk->seen, operand_words(t, keys)) : NULL;
  Val *output = get_all(k, walk->softmax.output, blocks);
  tile_multiply(walk->sweep->values, value_stage(walk, tile), first, keys,
                operand_of(t, weights, keys), seen, output);
  set_all(k, walk->softmax.output, output, blocks);
}

static void use_tile(const Walk *walk, Val tile) {
  Kernel *k = walk->k;
  const Schedule *schedule = walk->schedule;
  if (schedule->stages == 2 && !schedule->skew)
    advance_tiles(walk, tile);
  for (int first = 0; first < schedule->tile_keys; first += schedule->step_keys) {
    Val step_key = plus(k, tile_key(walk, tile), first + key_lead(walk));
    Val *scores = multiply_keys(walk, key_stage(walk, tile), first);
    if (!schedule->skew)
      prepare_step(walk, scores, step_key);
    weigh_values(walk, tile, first);
    if (first == 0 && schedule->stages == 2 && schedule->skew)
      advance_tiles(walk, tile);
    if (schedule->skew)
      prepare_step(walk, scores, step_key);
  }
  end_tile(walk, tile, schedule->stages == 2);
}

// Tile -1 of K holds the span's first step, at its own start.
static void stage_first_keys(const Walk *walk) {
  Kernel *k = walk->k;
  const Tile *keys = walk->sweep->keys;
  Val token = add(k, walk->sweep->block->first_key, walk->start);
  TokenRange first_step = walk->tokens;
  first_step.end = minimum(k, first_step.end, plus(k, token, key_lead(walk)));
  if (walk->copies_tiles) {
    tile_copy(keys, key_stage(walk, int32(k, -1)), token, first_step);
    copy(walk, int32(k, 0));
    k->vendor->await_copies(k);
  } else {
    Val *registers = tile_registers(keys);
    tile_fetch(keys, registers, token, first_step);
    fetch(walk, int32(k, 0));
    tile_commit(keys, registers, key_stage(walk, int32(k, -1)));
  }
  barrier(k);
}

static void prepare_first_step(const Walk *walk, Val tile) {
  Kernel *k = walk->k;
  int last_step = walk->schedule->tile_keys - walk->schedule->step_keys;
  Val offset = choose(k, less(k, tile, int32(k, 0)), int32(k, 0),
                      int32(k, last_step * walk->sweep->keys->layout.pitch));
  Val *scores = multiply_keys(walk, byte_address(k, key_stage(walk, tile), offset), 0);
  prepare_step(walk, scores, tile_key(walk, plus(k, tile, 1)));
}

static void cut_to_span(const Walk *walk, const KeySet *set, Span span, Span *own) {
  Kernel *k = walk->k;
  row_spans(k, set, own);
  for (int n = 0; n < set->count; n++) {
    bool starts_with_span = !(set->begin[n]->indices & (1U << SCORE_QUERY | 1U << SCORE_HEAD)) &&
                            set->count == 1 && set->begin[n] == walk->sweep->visible.begin[0] &&
                            walk->sweep->visible.count == 1;
    own[n].begin = starts_with_span ? span.begin : maximum(k, own[n].begin, span.begin);
    own[n].end = maximum(k, minimum(k, own[n].end, span.end), own[n].begin);
  }
}

static Val tiles_up_to(const Walk *walk, Val key) {
  Kernel *k = walk->k;
  int size = walk->schedule->tile_keys;
  return quotient(k, plus(k, sub(k, key, walk->start), size - 1), int32(k, size));
}

static void enter_span(Walk *walk, Span span) {
  Kernel *k = walk->k;
  const Sweep *sweep = walk->sweep;
  // Each is a power of two.
  int needs =
      tile_alignment(sweep->keys) | tile_alignment(sweep->values) | walk->logit.key_alignment;
  int alignment = 1;
  while (2 * alignment <= needs)
    alignment *= 2;
  bool is_aligned = alignment == 1 || (sweep->visible.count == 1 &&
                                       sweep->visible.begin[0]->multiple_of % alignment == 0);
  const Schedule *schedule = walk->schedule;
  walk->copies_tiles = schedule->direct && schedule->stages == 2 && is_aligned &&
                       tile_can_be_copied(sweep->keys) && tile_can_be_copied(sweep->values);
  walk->start = is_aligned ? span.begin : both(k, span.begin, int32(k, -alignment));
  walk->tokens.begin = add(k, sweep->block->first_key, span.begin);
  walk->tokens.end = add(k, sweep->block->first_key, span.end);
  walk->tokens.tiles_may_start_early = !is_aligned;
  cut_to_span(walk, &sweep->visible, span, walk->visible);
  cut_to_span(walk, &sweep->certain, span, walk->certain);
  walk->key_registers = tile_registers(sweep->keys);
  walk->value_registers = tile_registers(sweep->values);
  if (walk->schedule->skew)
    stage_first_keys(walk);
  else if (!walk->copies_tiles)
    fetch(walk, int32(k, 0));
}

// A wave only helps to move the tiles that lie before and after its own rows' keys.
static void walk_span(Walk *walk, Span span) {
  Kernel *k = walk->k;
  enter_span(walk, span);
  Span own = wave_span(k, walk->sweep->block, &walk->sweep->visible, walk->visible);
  Val has_work = less(k, own.begin, own.end), none = int32(k, 0), one = int32(k, 1);
  Val first = quotient(k, sub(k, own.begin, walk->start), int32(k, walk->schedule->tile_keys));
  first = choose(k, has_work, first, none);
  Val end = choose(k, has_work, tiles_up_to(walk, own.end), none);

  Loop before = begin_loop(k, int32(k, -1), first, one);
  if (walk->schedule->skew) {
    Branch is_last = begin_if(k, both(k, has_work, equal(k, plus(k, before.counter, 1), first)));
    prepare_first_step(walk, before.counter);
    end_if(k, is_last);
  }
  end_tile(walk, before.counter, false);
  end_loop(k, before);

  Loop during = begin_loop(k, first, end, one);
  use_tile(walk, during.counter);
  end_loop(k, during);

  Loop after = begin_loop(k, end, tiles_up_to(walk, span.end), one);
  end_tile(walk, after.counter, false);
  end_loop(k, after);
}

static Val *new_variables(Kernel *k, LLVMTypeRef type, int count) {
  Val *variables = NEW(k->arena, Val, count);
  for (int n = 0; n < count; n++)
    variables[n] = variable(k, LLVMGetPoison(type));
  return variables;
}

static void prepare_rows(Walk *walk) {
  Kernel *k = walk->k;
  const Sweep *sweep = walk->sweep;
  const Problem *problem = sweep->block->forward->problem;
  Sheet queries = query_sheet(k, problem, problem->q);
  walk->query = row_load(sweep->tiling, &queries, sweep->block->query_token);
  if (sweep->mode == SCORE_VISIBLE)
    walk->predicates = score_predicates(k, problem->op);
  for (size_t n = 0; n < walk->predicates.count; n++)
    score_begin_row(k, &walk->predicates.items[n]);
  score_begin_row(k, &walk->logit);
  walk->logits = new_variables(k, k->f32, walk->per_lane);
  if (walk->has_holes)
    walk->seen = new_variables(k, k->i32, operand_words(sweep->tiling, walk->schedule->step_keys));
}

Softmax sweep_keys(const Sweep *sweep) {
  Kernel *k = sweep->tiling->k;
  const Forward *forward = sweep->block->forward;
  const Op *op = forward->problem->op;
  Walk walk = {.k = k,
               .sweep = sweep,
               .schedule = &forward->schedule,
               .per_lane = forward->schedule.step_keys / sweep->tiling->fragments.groups,
               .logit = score_function(k, op, op->region->results.items[0], sweep->mode),
               .has_holes = sweep->has_dirty_values ||
                            keys_may_have_holes(forward->problem, &sweep->visible,
                                                !expr_equals(forward->packed_heads, 1))};

  walk.softmax = softmax_create(sweep->tiling, walk.logit.unit, sweep->values->columns);
  Span spans[MAX_KEY_RANGES];
  block_spans(k, sweep->block, &sweep->visible, spans);
  const Span *last = &spans[sweep->visible.count - 1];
  Val first_has_keys = less(k, spans[0].begin, spans[0].end);
  Val last_has_keys = less(k, last->begin, last->end);
  Branch has_keys = begin_if(k, either(k, first_has_keys, last_has_keys));
  prepare_rows(&walk);
  if (sweep->visible.count == 1) {
    walk_span(&walk, spans[0]);
  } else {
    Loop loop = begin_loop(k, resize(k, negation(k, first_has_keys), k->i32),
                           plus(k, resize(k, last_has_keys, k->i32), 1), int32(k, 1));
    Val is_first = equal(k, loop.counter, int32(k, 0));
    Val begin = choose(k, is_first, spans[0].begin, last->begin);
    walk_span(&walk, (Span){begin, choose(k, is_first, spans[0].end, last->end)});
    end_loop(k, loop);
  }
  end_if(k, has_keys);
  return walk.softmax;
}
