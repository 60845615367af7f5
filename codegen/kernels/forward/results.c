#include "codegen/kernels/forward/results.h"

#include "codegen/tile/dropout.h"
#include "codegen/tile/formula.h"
#include "codegen/tile/fragment.h"
#include "codegen/tile/score.h"

#include <math.h>

// One lane of a row, in one of the waves that share it.
static Val stores_totals(const Tiling *t) {
  return both(t->k, is_first_of_row(t),
              is_below(t, share_start(t->k->exprs, &t->fragments, t->thread, 1), 1));
}

// The merge divides by the sum. A split that weighs nothing writes only that.
static void store_split(const RowBlock *block, int row, RowTotal total, const Val *elements,
                        Val is_wanted) {
  const Tiling *t = block->tiling;
  Kernel *k = t->k;
  const Forward *forward = block->forward;
  Val in_block = emit_of_thread(t, lane_row(t, row));
  HeadSlice out = head_slice(k, forward->partial_out, int32(k, 0), block->slot);
  Val weighs = negation(k, equal(k, total.sum, float32(k, 0)));
  bool has_sink = forward->problem->op->region->results.count > YIELD_SINK;
  fragment_store(t, &out, in_block, forward->output_width, elements,
                 has_sink ? total.is_empty : NULL, both(k, is_wanted, weighs));
  Branch writer = begin_if(k, both(k, is_wanted, stores_totals(t)));
  const HeadSlice sums = {forward->partial_sum, out.at};
  store_run(k, &sums, in_block, expr_constant(k->exprs, 0), 2,
            pack_words(k, ELEMENT_F32, VALS(total.peak, total.sum)), 2);
  end_if(k, writer);
}

static void store_whole(const RowBlock *block, int row, RowTotal total, const Val *elements,
                        Val is_wanted) {
  const Tiling *t = block->tiling;
  Kernel *k = t->k;
  const Forward *forward = block->forward;
  Val token = block->rows[row].token;
  HeadSlice out = row_slice(block, forward->out, row);
  fragment_store(t, &out, token, forward->problem->value_dim, elements, total.is_empty, is_wanted);
  if (!forward->lse)
    return;
  Branch writer = begin_if(k, both(k, is_wanted, stores_totals(t)));
  HeadSlice lse = row_slice(block, forward->lse, row);
  store_total(k, &lse, token, total.peak, total.sum);
  end_if(k, writer);
}

Val normalize(Kernel *k, const Problem *problem, Val element, Val factor) {
  element = mul(k, element, factor);
  return problem->is_invariant ? unfused(k, element) : element;
}

static void store_finished(const RowBlock *block, const Softmax *softmax, int row, RowTotal total,
                           Val is_wanted) {
  const Tiling *t = block->tiling;
  Kernel *k = t->k;
  is_wanted = both(k, block->rows[row].exists, is_wanted);
  Val kept_factor = dropout_factor(k, block->forward->problem);
  const Forward *forward = block->forward;
  bool may_be_whole = forward->splits->min < 2 || forward->splitting.is_dealt;
  Val is_whole = LLVMConstInt(k->i1, may_be_whole, false);
  if (forward->partial_out && may_be_whole)
    is_whole = equal(k, block->place.share.splits, int32(k, 1));
  Val factor = choose(k, is_whole, total.factor, total.unnormalized);
  if (kept_factor)
    factor = mul(k, factor, kept_factor);
  Val *elements = softmax_output(softmax, row);
  for (int n = 0; n < softmax->width / t->fragments.groups; n++)
    elements[n] = normalize(k, forward->problem, elements[n], factor);
  if (forward->partial_out) {
    Branch split = begin_if(k, negation(k, is_whole));
    store_split(block, row, total, elements, is_wanted);
    end_if(k, split);
  }
  if (may_be_whole) {
    Branch whole = begin_if(k, is_whole);
    store_whole(block, row, total, elements, is_wanted);
    end_if(k, whole);
  }
}

Val row_sink(const RowBlock *block, int row) {
  Kernel *k = block->tiling->k;
  const Op *op = block->forward->problem->op;
  if (op->region->results.count <= YIELD_SINK)
    return NULL;
  ScoreFunction sink =
      score_function(k, op, op->region->results.items[YIELD_SINK], SCORE_AS_WRITTEN);
  ScoreRow of_row = score_begin_row(k, &sink, &block->rows[row].at);
  Val logit = score_evaluate(k, &of_row, NULL, NULL);
  return choose(k, equal(k, block->split, int32(k, 0)), logit, float32(k, -INFINITY));
}

void store_row(const RowBlock *block, const Softmax *softmax, int row, Val is_wanted) {
  // Segments have begun with the sink.
  Val sink = block->forward->problem->is_invariant ? NULL : row_sink(block, row);
  RowTotal total = softmax_finish(softmax, row, sink);
  Kernel *k = block->tiling->k;
  const HeadSlice values = block_key_slice(block, block->forward->problem->v);
  Val scale = left_out_scale(k, &values);
  if (scale) {
    total.factor = mul(k, total.factor, scale);
    total.unnormalized = mul(k, total.unnormalized, scale);
  }
  store_finished(block, softmax, row, total, is_wanted);
}

static void store_empty_rows(const RowBlock *block) {
  const Tiling *t = block->tiling;
  Softmax nothing = softmax_create(t, 1, block->forward->output_width / t->fragments.shares);
  for (int row = 0; row < t->fragments.rows; row++)
    store_finished(block, &nothing, row, softmax_finish(&nothing, row, NULL),
                   LLVMConstAllOnes(t->k->i1));
}

void leave_if_outside(const RowBlock *block, bool store_rows) {
  Kernel *k = block->tiling->k;
  if (!block->is_outside)
    return;
  Branch outside = begin_if(k, block->is_outside);
  if (store_rows)
    store_empty_rows(block);
  end_if(k, outside);
  return_if(k, block->is_outside);
}
