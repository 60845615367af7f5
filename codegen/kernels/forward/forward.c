// The forward kernel: finds its rows, sweeps their keys and stores the results.
#include "codegen/kernels/forward/key_loop.h"
#include "codegen/kernels/kernels.h"

#include "codegen/tile/dropout.h"
#include "ir/bounds.h"

#include <math.h>

// The merge divides by the sum. A split that weighs nothing writes only that.
static void store_split(const Tiling *t, const RowBlock *block, RowTotal total,
                        const Val *elements) {
  Kernel *k = t->k;
  const Forward *forward = block->forward;
  Branch weighs = begin_if(k, negation(k, equal(k, total.sum, float32(k, 0))));
  Sheet out = query_sheet(k, forward->problem, forward->partial_out);
  bool has_sink = forward->problem->op->region->results.count > 1;
  row_store(t, &out, block->query_token,
            expr_scale(k->exprs, block->split_index, forward->partial_width),
            forward->partial_width, elements, has_sink ? total.is_empty : NULL);
  end_if(k, weighs);
  Branch writer = begin_if(k, less(k, k->indices[INDEX_LANE], int32(k, t->fragments.matrix->size)));
  Sheet sums = query_sheet(k, forward->problem, forward->partial_sum);
  Val pair[] = {total.peak, total.sum};
  store_run(k, &sums, block->query_token, expr_scale(k->exprs, block->split_index, 2),
            expr_constant(k->exprs, 0), 2, pack_words(k, ELEMENT_F32, pair, 2), 2);
  end_if(k, writer);
}

static void store_whole(const Tiling *t, const RowBlock *block, RowTotal total,
                        const Val *elements) {
  Kernel *k = t->k;
  const Forward *forward = block->forward;
  const Expr *zero = expr_constant(k->exprs, 0);
  Sheet out = query_sheet(k, forward->problem, forward->out);
  row_store(t, &out, block->query_token, zero, forward->problem->value_dim, elements,
            total.is_empty);
  if (!forward->lse)
    return;
  Branch writer = begin_if(k, less(k, k->indices[INDEX_LANE], int32(k, t->fragments.matrix->size)));
  Sheet lse = query_sheet(k, forward->problem, forward->lse);
  store_total(k, &lse, block->query_token, total.peak, total.sum);
  end_if(k, writer);
}

static void store_rows(const RowBlock *block, const Softmax *softmax, RowTotal total,
                       Val is_wanted) {
  const Tiling *t = softmax->tiling;
  Kernel *k = t->k;
  Branch wanted = begin_if(k, both(k, block->has_row, is_wanted));
  Val kept_factor = dropout_factor(k, block->forward->problem);
  Val factor = block->forward->partial_out ? total.share : total.factor;
  if (kept_factor)
    factor = mul(k, factor, kept_factor);
  Val *output = get_all(k, softmax->output, accumulator_count(t, softmax->width));
  Val *elements = accumulated_elements(t, output, softmax->width);
  for (int n = 0; n < softmax->width / t->fragments.groups; n++)
    elements[n] = mul(k, elements[n], factor);
  if (block->forward->partial_out)
    store_split(t, block, total, elements);
  else
    store_whole(t, block, total, elements);
  end_if(k, wanted);
}

// The sink logit joins the first split alone, so that it counts once.
static Val emit_sink(Kernel *k, const RowBlock *block) {
  const Op *op = block->forward->problem->op;
  if (op->region->results.count < 2)
    return NULL;
  ScoreFunction sink = score_function(k, op, op->region->results.items[1], SCORE_AS_WRITTEN);
  score_begin_row(k, &sink);
  Val logit = score_evaluate(k, &sink, NULL, NULL);
  return choose(k, equal(k, block->split, int32(k, 0)), logit, float32(k, -INFINITY));
}

// Whether the row has nothing but finite fills. A split can tell only from the bounds.
static Val has_only_fills(const Sweep *sweep, const Softmax *softmax) {
  Kernel *k = sweep->tiling->k;
  const Problem *problem = sweep->block->forward->problem;
  if (!problem->is_exact) {
    RowTotal total = softmax_finish(softmax, NULL);
    Val is_number = equal(k, total.sum, total.sum);
    return both(k, is_number, negation(k, less(k, float32(k, problem->weak_fill / 2), total.peak)));
  }
  Span spans[MAX_KEY_RANGES];
  row_spans(k, &sweep->visible, spans);
  Val sees_a_key = LLVMConstNull(k->i1);
  for (int n = 0; n < sweep->visible.count; n++)
    sees_a_key = either(k, sees_a_key, less(k, spans[n].begin, spans[n].end));
  return negation(k, sees_a_key);
}

static Val in_any_wave(const Sweep *sweep, Val condition) {
  Kernel *k = sweep->tiling->k;
  cast_vote(sweep->tiling, sweep->lds, condition);
  barrier(k);
  Val holds = any_vote(sweep->tiling, sweep->lds);
  barrier(k);
  return holds;
}

static Val has_nan(const Softmax *softmax) {
  const Tiling *t = softmax->tiling;
  Val *output = get_all(t->k, softmax->output, accumulator_count(t, softmax->width));
  Val *elements = accumulated_elements(t, output, softmax->width), total = elements[0];
  for (int n = 1; n < softmax->width / t->fragments.groups; n++)
    total = add(t->k, total, elements[n]);
  return negation(t->k, equal(t->k, total, total));
}

// A weight of 0 does not stop a NaN in V. Clearing V wherever the logits say so would slow every
// step, so only a workgroup that has met a NaN goes over its keys again in that way.
static void redo_dirty_rows(const Sweep *sweep, const Softmax *softmax) {
  Kernel *k = sweep->tiling->k;
  Branch any = begin_rare_if(k, in_any_wave(sweep, has_nan(softmax)));
  Softmax clean = sweep_keys(sweep);
  int count = accumulator_count(sweep->tiling, softmax->width);
  set(k, softmax->reference, get(k, clean.reference));
  set(k, softmax->sum, get(k, clean.sum));
  set_all(k, softmax->output, get_all(k, clean.output, count), count);
  end_if(k, any);
}

// A row that finite fills hide altogether still has the graph's own value. Its workgroup goes over
// the keys a second time, with the region as it is written, and keeps only such rows.
static void redo_filled_rows(Sweep sweep, Val is_filled) {
  Kernel *k = sweep.tiling->k;
  Branch any = begin_rare_if(k, in_any_wave(&sweep, is_filled));
  sweep.mode = SCORE_AS_WRITTEN;
  sweep.visible = sweep.certain =
      attention_visible(k->program->function->module, sweep.block->forward->problem->op, true);
  Softmax softmax = sweep_keys(&sweep);
  store_rows(sweep.block, &softmax, softmax_finish(&softmax, emit_sink(k, sweep.block)), is_filled);
  end_if(k, any);
}

void emit_forward(Kernel *k, const Launch *launch) {
  const Forward *forward = launch->forward;
  const Problem *problem = forward->problem;
  Tiling tiling = tiling_create(k, forward->fragments, launch->threads);
  RowBlock block = locate_rows(k, forward);
  int tokens = forward->schedule.tile_keys;
  bool may_align = !problem->key_starts;
  Tile keys =
      tile_create(&tiling, key_sheet(k, problem, problem->k), OVER_COLUMNS, tokens, may_align);
  Tile values =
      tile_create(&tiling, key_sheet(k, problem, problem->v), OVER_TOKENS, tokens, may_align);
  Val always = LLVMConstAllOnes(k->i1);
  if (block.is_outside) {
    Branch outside = begin_if(k, block.is_outside);
    Softmax nothing = softmax_create(&tiling, 1, values.columns);
    store_rows(&block, &nothing, softmax_finish(&nothing, NULL), always);
    end_if(k, outside);
    return_if(k, block.is_outside);
  }
  Sweep sweep = {.tiling = &tiling,
                 .block = &block,
                 .keys = &keys,
                 .values = &values,
                 .lds = k->vendor->declare_lds(k, forward_lds_bytes(forward)),
                 .mode = SCORE_VISIBLE,
                 .visible = problem->visible,
                 .certain = problem->certain};
  Softmax softmax = sweep_keys(&sweep);
  sweep.has_dirty_values = attention_hides_outside_bounds(problem->op);
  if (sweep.has_dirty_values)
    redo_dirty_rows(&sweep, &softmax);
  Val is_filled = isfinite(problem->weak_fill) ? has_only_fills(&sweep, &softmax) : NULL;
  RowTotal total = softmax_finish(&softmax, emit_sink(k, &block));
  store_rows(&block, &softmax, total, is_filled ? negation(k, is_filled) : always);
  if (is_filled)
    redo_filled_rows(sweep, is_filled);
}
