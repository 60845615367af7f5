#include "codegen/kernels/backward/statistics.h"

#include <math.h>

Val load_of_query(const TokenBlock *block, const Storage *storage, const Indices *row, int column) {
  Kernel *k = block->tiling->k;
  HeadSlice slice = query_slice(k, block->backward->problem, storage, row);
  Val token = add(k, block->starts[ATTENTION_Q], row->of[SCORE_QUERY]);
  return load_invariant(k, k->f32, slice_address(k, &slice, token, expr_constant(k->exprs, column)),
                        4);
}

Statistics statistics_load(const TokenBlock *block, const Indices *row) {
  const Backward *backward = block->backward;
  Statistics loaded;
  loaded.of[STATISTIC_MEAN] = load_of_query(block, backward->means, row, 0);
  loaded.of[STATISTIC_PEAK] = load_of_query(block, backward->totals, row, 0);
  loaded.of[STATISTIC_OFFSET] = keeps_sums(backward)
                                    ? load_of_query(block, backward->totals, row, 1)
                                    : float32(block->tiling->k, 1);
  return loaded;
}

Statistics statistics_settle(const TokenBlock *block, Statistics loaded) {
  Kernel *k = block->tiling->k;
  Val peak = loaded.of[STATISTIC_PEAK], sum = loaded.of[STATISTIC_OFFSET], zero = float32(k, 0);
  bool is_pair = keeps_sums(block->backward);
  Val is_empty = is_pair ? equal(k, sum, zero) : equal(k, peak, float32(k, -INFINITY));
  // Against an infinite peak, every weight is 0.
  loaded.of[STATISTIC_PEAK] = choose(k, is_empty, float32(k, INFINITY), peak);
  loaded.of[STATISTIC_OFFSET] =
      is_pair ? choose(k, is_empty, zero, negation(k, math(k, MATH_FAST_LOG2, sum))) : NULL;
  return loaded;
}

Val statistics_show_filled_row(const TokenBlock *block, Statistics statistics) {
  Kernel *k = block->tiling->k;
  return less(k, statistics.of[STATISTIC_PEAK],
              float32(k, block->backward->problem->weak_fill / 2));
}
