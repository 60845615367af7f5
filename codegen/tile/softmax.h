// The online softmax of a lane's row.
#ifndef ATTN_CODEGEN_TILE_SOFTMAX_H
#define ATTN_CODEGEN_TILE_SOFTMAX_H

#include "codegen/tile/tile.h"

// Weights are taken against a reference that trails the row's maximum, and moves only when a value
// passes `limit`. The members are variables.
typedef struct Softmax {
  const Tiling *tiling;
  double unit; // a logit is this times a value
  int width;   // of the output, padded
  int lift;    // the sum and the output are 2^lift times too large
  Val reference, bias, limit, sum;
  Val *output; // accumulators
} Softmax;

Softmax softmax_create(const Tiling *t, double unit, int width);
// Whether this lane needs softmax_move_reference() before these values are weighed.
Val softmax_is_outgrown(const Softmax *softmax, const Val *values, int count);
// May rewrite the values.
void softmax_move_reference(const Softmax *softmax, Val *values, int count);
// Returns the values' weights, and adds them to the sum.
Val *softmax_weigh(const Softmax *softmax, const Val *values, int count);

// exp(peak) * sum is the softmax's denominator, and factor * output its result.
typedef struct RowTotal {
  Val peak, sum, factor;
  Val share;    // the factor, before it is divided by the sum
  Val is_empty; // no key has any weight
} RowTotal;

// `sink` is one more logit, or NULL.
RowTotal softmax_finish(const Softmax *softmax, Val sink);
// exp(a - b), for a <= b.
Val relative_weight(Kernel *k, Val a, Val b);
// Stores a row's log-sum-exp, or into a tensor with two columns, the peak and the sum themselves.
void store_total(Kernel *k, const Sheet *sheet, Val token, Val peak, Val sum);

#endif
