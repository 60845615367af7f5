#include "codegen/kernels/forward/results.h"

#include "codegen/tile/dropout.h"
#include "codegen/tile/fragment.h"
#include "codegen/tile/score.h"

#include <math.h>

// The merge divides by the sum. A split that weighs nothing writes only that.
static void store_split(const RowBlock *block, int row, RowTotal total, const Val *elements) {
  const Tiling *t = block->tiling;
  Kernel *k = t->k;
  const Forward *forward = block->forward;
  Val token = block->rows[row].token;
  HeadSlice out = row_slice(block, forward->partial_out, row);
  const Expr *split = bind_index(k, &out.at, INDEX_FIRST, forward->splits, block->split);
  Branch weighs = begin_if(k, negation(k, equal(k, total.sum, float32(k, 0))));
  bool has_sink = forward->problem->op->region->results.count > 1;
  fragment_store(t, &out, token, expr_scale(k->exprs, split, forward->partial_width),
                 forward->partial_width, elements, has_sink ? total.is_empty : NULL);
  end_if(k, weighs);
  Branch writer = begin_if(k, is_first_of_row(t));
  const HeadSlice sums = {forward->partial_sum, out.at};
  store_run(k, &sums, token, expr_scale(k->exprs, split, 2), expr_constant(k->exprs, 0), 2,
            pack_words(k, ELEMENT_F32, VALS(total.peak, total.sum)), 2);
  end_if(k, writer);
}

static void store_whole(const RowBlock *block, int row, RowTotal total, const Val *elements) {
  const Tiling *t = block->tiling;
  Kernel *k = t->k;
  const Forward *forward = block->forward;
  Val token = block->rows[row].token;
  HeadSlice out = row_slice(block, forward->out, row);
  fragment_store(t, &out, token, expr_constant(k->exprs, 0), forward->problem->value_dim, elements,
                 total.is_empty);
  if (!forward->lse)
    return;
  Branch writer = begin_if(k, is_first_of_row(t));
  HeadSlice lse = row_slice(block, forward->lse, row);
  store_total(k, &lse, token, total.peak, total.sum);
  end_if(k, writer);
}

static void store_finished(const RowBlock *block, const Softmax *softmax, int row, RowTotal total,
                           Val is_wanted) {
  const Tiling *t = block->tiling;
  Kernel *k = t->k;
  Branch wanted = begin_if(k, both(k, block->rows[row].exists, is_wanted));
  Val kept_factor = dropout_factor(k, block->forward->problem);
  Val factor = block->forward->partial_out ? total.unnormalized : total.factor;
  if (kept_factor)
    factor = mul(k, factor, kept_factor);
  Val *elements = softmax_output(softmax, row);
  for (int n = 0; n < softmax->width / t->fragments.groups; n++)
    elements[n] = mul(k, elements[n], factor);
  if (block->forward->partial_out)
    store_split(block, row, total, elements);
  else
    store_whole(block, row, total, elements);
  end_if(k, wanted);
}

// The sink logit joins the first split alone, so that it counts once.
static Val emit_sink(const RowBlock *block, int row) {
  Kernel *k = block->tiling->k;
  const Op *op = block->forward->problem->op;
  if (op->region->results.count < 2)
    return NULL;
  ScoreFunction sink = score_function(k, op, op->region->results.items[1], SCORE_AS_WRITTEN);
  ScoreRow of_row = score_begin_row(k, &sink, &block->rows[row].at);
  Val logit = score_evaluate(k, &of_row, NULL, NULL);
  return choose(k, equal(k, block->split, int32(k, 0)), logit, float32(k, -INFINITY));
}

void store_row(const RowBlock *block, const Softmax *softmax, int row, Val is_wanted) {
  store_finished(block, softmax, row, softmax_finish(softmax, row, emit_sink(block, row)),
                 is_wanted);
}

void store_empty_rows(const RowBlock *block) {
  const Tiling *t = block->tiling;
  Softmax nothing =
      softmax_create(t, 1, padded_rows(&t->fragments, block->forward->problem->value_dim));
  for (int row = 0; row < t->fragments.rows; row++)
    store_finished(block, &nothing, row, softmax_finish(&nothing, row, NULL),
                   LLVMConstAllOnes(t->k->i1));
}
