#include "codegen/kernels/forward/weights.h"

#include "codegen/kernels/forward/logits.h"
#include "codegen/kernels/forward/maxima.h"
#include "codegen/tile/dropout.h"
#include "codegen/tile/formula.h"

#include <math.h>

static Val *new_variables(Kernel *k, LLVMTypeRef type, int count) {
  Val *variables = NEW(k->arena, Val, count);
  for (int n = 0; n < count; n++)
    variables[n] = variable(k, LLVMGetPoison(type));
  return variables;
}

void weights_create(Weights *weights, const KeyPass *pass) {
  const Forward *forward = pass->block->forward;
  int step_keys = forward->schedule.step_keys;
  const Tiling *t = pass->block->tiling;
  const Op *op = forward->problem->op;
  *weights = (Weights){.pass = pass,
                       .step_keys = step_keys,
                       .per_lane = step_keys / t->fragments.groups,
                       .fetched = NEW(t->k->arena, KeySpan, t->fragments.rows),
                       .logit = logit_function(pass),
                       .conditions = gate_conditions(pass)};
  if (pass->mode == SCORE_VISIBLE)
    weights->masks = mask_functions(t->k, op);
  weights->softmax =
      softmax_create(t, weights->logit.unit, forward->output_width / t->fragments.shares);
  if (t->fragments.element_bytes == 1 && !forward->problem->adds_residual)
    weights->softmax.summing = t->fragments.in_panels ? SUM_BY_CALLER : SUM_AS_ROUNDED;
  weights->softmax.rows_rise_alone = forward->problem->is_invariant;
  if (attention_factor(op))
    softmax_leave_room(&weights->softmax);
  weights->segments = segments_create(pass->block, &weights->softmax);
}

void weights_begin_rows(Weights *weights) {
  const Tiling *t = tiling_of(weights);
  Kernel *k = t->k;
  const KeyPass *pass = weights->pass;
  const Forward *forward = pass->block->forward;
  const HeadSlice keys = block_key_slice(pass->block, forward->problem->k);
  Val scale = left_out_scale(k, &keys);
  // If the loop were the first to use it, each step would await its load, and so all loads.
  weights->key_scale =
      scale ? reinterpret(k, from_first_lane(k, reinterpret(k, scale, k->i32)), k->f32) : NULL;
  for (int r = 0; r < t->fragments.rows; r++) {
    RowWeights *row = &weights->rows[r];
    const Indices *at = &pass->block->rows[r].at;
    row->masks = NEW(k->arena, ScoreRow, weights->masks.count);
    for (size_t n = 0; n < weights->masks.count; n++)
      row->masks[n] = score_begin_row(k, &weights->masks.items[n], at);
    row->conditions = NEW(k->arena, ScoreRow, weights->conditions.count);
    for (size_t n = 0; n < weights->conditions.count; n++)
      row->conditions[n] = score_begin_row(k, &weights->conditions.items[n].function, at);
    row->logit = score_begin_row(k, &weights->logit, at);
    row->logits = new_variables(k, k->f32, weights->per_lane);
    row->decay = variable(k, float32(k, 1));
  }
  if (pass->has_dirty_values ||
      keys_may_have_holes(forward->problem, &pass->visible, !expr_equals(forward->packed_heads, 1)))
    weights->seen = new_variables(k, k->i32, operand_words(t, weights->step_keys));
}

void get_logits(const Weights *weights, Val **logits) {
  const Tiling *t = tiling_of(weights);
  KERNEL_INVARIANT(t->k, t->fragments.rows > 0);
  for (int r = 0; r < t->fragments.rows; r++)
    logits[r] = get_all(t->k, weights->rows[r].logits, weights->per_lane);
}

static RowRanges cut_ranges(const Weights *weights, int row, const KeySet *set, Range keys,
                            bool starts_early) {
  Kernel *k = tiling_of(weights)->k;
  const KeySet *visible = &weights->pass->visible;
  bool shares_begin = set->count == 1 && visible->count == 1 &&
                      set->begin[0] == visible->begin[0] &&
                      !(set->begin[0]->indices & row_indices(true));
  RowRanges ranges = {.begins_with_tiles = shares_begin && !starts_early};
  row_ranges(k, &weights->pass->block->rows[row].at, set, ranges.of);
  for (Range *own = ranges.of; own < ranges.of + set->count; own++) {
    own->begin = shares_begin ? keys.begin : maximum(k, own->begin, keys.begin);
    own->end = maximum(k, minimum(k, own->end, keys.end), own->begin);
  }
  return ranges;
}

Range weights_enter_range(Weights *weights, Range keys, bool starts_early) {
  const Tiling *t = tiling_of(weights);
  Kernel *k = t->k;
  const KeyPass *pass = weights->pass;
  Range cover = empty_cover(k);
  bool varies = false;
  for (int r = 0; r < t->fragments.rows; r++) {
    RowWeights *row = &weights->rows[r];
    row->visible = cut_ranges(weights, r, &pass->visible, keys, starts_early);
    row->certain = cut_ranges(weights, r, &pass->certain, keys, starts_early);
    for (int n = 0; n < pass->visible.count; n++) {
      cover = extend_cover(k, cover, row->visible.of[n]);
      varies |= range_varies(pass->block->forward, &pass->visible, n);
    }
  }
  // One range that is certain for all of the lane's rows takes fewer registers than one for each.
  for (int r = 1; pass->certain.count == 1 && r < t->fragments.rows; r++) {
    Range *shared = weights->rows[0].certain.of, own = weights->rows[r].certain.of[0];
    shared->begin = maximum(k, shared->begin, own.begin);
    shared->end = minimum(k, shared->end, own.end);
  }
  const Matrix *matrix = t->fragments.matrix;
  cover = cover_of_lanes(k, cover, varies ? matrix->size * matrix->row_stride : 1);
  cover.end = choose(k, pass->block->wave_has_rows, cover.end, cover.begin);
  return cover;
}

// Whether the step has a key that the row may not see.
static Val is_at_edge(const Weights *weights, const RowWeights *row, Val step_key) {
  Kernel *k = tiling_of(weights)->k;
  Val is_edge = LLVMConstAllOnes(k->i1), end = plus(k, step_key, weights->step_keys);
  for (int n = 0; !weights->pass->has_dirty_values && n < weights->pass->certain.count; n++) {
    Val sticks_out = less(k, row->certain.of[n].end, end);
    if (!row->certain.begins_with_tiles)
      sticks_out = either(k, sticks_out, less(k, step_key, row->certain.of[n].begin));
    is_edge = both(k, is_edge, sticks_out);
  }
  return is_edge;
}

// Of key `first_key + offset`. The offset is a constant, so each range costs one comparison.
static Val is_visible(const Weights *weights, const RowWeights *row, Val first_key, int offset) {
  Kernel *k = tiling_of(weights)->k;
  Val visible = LLVMConstNull(k->i1);
  for (int n = 0; n < weights->pass->visible.count; n++) {
    Range range = row->visible.of[n];
    Val is_inside =
        row->visible.begins_with_tiles
            ? less(k, int32(k, offset), sub(k, range.end, first_key))
            : LLVMBuildICmp(k->builder, LLVMIntULT, plus(k, sub(k, first_key, range.begin), offset),
                            sub(k, range.end, range.begin), "");
    visible = either(k, visible, is_inside);
  }
  for (size_t n = 0; n < weights->masks.count; n++)
    visible = both(k, visible, score_evaluate(k, &row->masks[n], NULL, plus(k, first_key, offset)));
  return visible;
}

// Returns, for each element, whether it is left.
static Val *hide_from_row(const Weights *weights, const RowWeights *row, const Val *logits,
                          Val first_key) {
  const Tiling *t = tiling_of(weights);
  Kernel *k = t->k;
  Val *visible = NEW(k->arena, Val, weights->per_lane), hidden = float32(k, -INFINITY);
  ElementLoop loop = begin_elements(k, weights->per_lane,
                                    t->fragments.rows * mask_functions_cost(&weights->masks));
  first_key = add(k, first_key, round_position(t, &loop));
  for (int n = 0; n < loop.unrolled; n++)
    element_put(k, &loop, visible, n,
                is_visible(weights, row, first_key, result_position(&t->fragments, n)));
  end_elements(k, &loop);
  for (int n = 0; n < weights->per_lane; n++) {
    if (weights->pass->has_dirty_values)
      visible[n] = both(k, visible[n], negation(k, equal(k, logits[n], hidden)));
    set(k, row->logits[n], choose(k, visible[n], logits[n], hidden));
  }
  return visible;
}

static void hide_keys(const Weights *weights, Val *const *logits, Val first_key) {
  const Tiling *t = tiling_of(weights);
  Val *seen = hide_from_row(weights, &weights->rows[0], logits[0], first_key);
  for (int r = 1; r < t->fragments.rows; r++) {
    const Val *visible = hide_from_row(weights, &weights->rows[r], logits[r], first_key);
    for (int n = 0; n < weights->per_lane; n++)
      seen[n] = either(t->k, seen[n], visible[n]);
  }
  if (weights->seen)
    set_all(t->k, weights->seen,
            operand_mask(t, in_any_row(t, seen, weights->per_lane), weights->step_keys),
            operand_words(t, weights->step_keys));
}

// Masking, raising the running maximum and leaving a segment are all rare, and share one branch.
void weights_prepare(const Weights *weights, const Val *scores, Val step_key) {
  const Tiling *t = tiling_of(weights);
  Kernel *k = t->k;
  Val first_key = add(k, step_key, fragment_start(t)), *logits[MAX_LANE_ROWS] = {0};
  Val open = step_is_open(weights, step_key);
  Val outgrown = make_logits(weights, scores, first_key, open), is_edge = LLVMConstNull(k->i1);
  for (int n = 0; weights->seen && n < operand_words(t, weights->step_keys); n++)
    set(k, weights->seen[n], int32(k, -1));
  for (int r = 0; r < (weights->pass->certain.count == 1 ? 1 : t->fragments.rows); r++)
    is_edge = either(k, is_at_edge(weights, &weights->rows[r], step_key), is_edge);
  if (weights->owes_decay)
    set(k, weights->owes_decay, LLVMConstNull(k->i1));
  Val is_gated = weights->conditions.count ? negation(k, open) : LLVMConstNull(k->i1);
  Val is_rare = either(k, outgrown, is_edge);
  if (weights->segments)
    is_rare = either(k, is_rare, step_leaves_segment(k, weights->segments, step_key));
  Branch rare = begin_rare_if(k, either(k, in_any_lane(k, is_rare), is_gated));
  if (weights->segments) {
    // A second comparison, or LLVM would keep the first one's result through every step.
    Val leaves = step_leaves_segment(k, weights->segments, from_lane_xor(k, step_key, 0));
    Branch next_segment = begin_if(k, in_any_lane(k, leaves));
    (weights->owes_decay ? segments_advance_rows : segments_advance)(weights->segments,
                                                                     &weights->softmax, step_key);
    end_if(k, next_segment);
  }
  if (weights->conditions.count) {
    Branch gated = begin_if(k, is_gated);
    apply_conditions(weights, first_key);
    end_if(k, gated);
  }
  get_logits(weights, logits);
  Branch edge = begin_if(k, in_any_lane(k, is_edge));
  hide_keys(weights, logits, first_key);
  end_if(k, edge);
  raise_maxima(weights);
  end_if(k, rare);
}

static void drop_weights(const Weights *weights, Val *const *fragments, Val step_key) {
  const Tiling *t = tiling_of(weights);
  const RowBlock *block = weights->pass->block;
  Indices rows[MAX_LANE_ROWS];
  Val *keeps[MAX_LANE_ROWS];
  for (int r = 0; r < t->fragments.rows; r++)
    rows[r] = block->rows[r].at;
  dropout_fragments(t, block->forward->problem, rows, step_key, weights->step_keys,
                    expr_equals(block->forward->packed_heads, 1), keeps);
  for (int r = 0; r < t->fragments.rows; r++)
    for (int n = 0; n < weights->per_lane; n++)
      fragments[r][n] = choose(t->k, keeps[r][n], fragments[r][n], float32(t->k, 0));
}

void weights_take(const Weights *weights, Val step_key, Val **fragments) {
  const Tiling *t = tiling_of(weights);
  for (int r = 0; r < t->fragments.rows; r++)
    fragments[r] =
        softmax_weigh(&weights->softmax, r,
                      get_all(t->k, weights->rows[r].logits, weights->per_lane), weights->per_lane);
  const Op *op = weights->pass->block->forward->problem->op;
  for (int r = 0; attention_factor(op) && r < t->fragments.rows; r++)
    apply_factor(weights, r, &fragments[r], step_key);
  if (op->attr.attention.dropout)
    drop_weights(weights, fragments, step_key);
}

void weights_pack(const Weights *weights, Val **fragments) {
  const Tiling *t = tiling_of(weights);
  for (int r = 0; r < t->fragments.rows; r++)
    fragments[r] = operand_of(t, fragments[r], weights->step_keys);
}

// The mask for V, or NULL.
static const Val *weights_seen_keys(const Weights *weights) {
  const Tiling *t = tiling_of(weights);
  return weights->seen ? get_all(t->k, weights->seen, operand_words(t, weights->step_keys)) : NULL;
}

void weigh_values(const Weights *weights, Val step_key, const Tile *values, Val lds, int first) {
  const Softmax *softmax = &weights->softmax;
  const Tiling *t = softmax->tiling;
  bool adds_residual = weights->pass->block->forward->problem->adds_residual;
  int count = accumulator_count(t, softmax->width);
  OwnOperands own = {.mask = weights_seen_keys(weights)};
  OwnOperands residuals = {.mask = own.mask, .are_residuals = true};
  weights_take(weights, step_key, own.rows);
  for (int r = 0; adds_residual && r < t->fragments.rows; r++)
    residuals.rows[r] = residual_of(t, own.rows[r], weights->step_keys);
  weights_pack(weights, own.rows);
  Val *output = get_all(t->k, softmax->output, count);
  tile_multiply_own(values, lds, first, weights->step_keys, &own, output);
  if (adds_residual)
    tile_multiply_own(values, lds, first, weights->step_keys, &residuals, output);
  set_all(t->k, softmax->output, output, count);
}
