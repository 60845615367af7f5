// The online softmax of a lane's rows.
#ifndef ATTN_CODEGEN_TILE_SOFTMAX_H
#define ATTN_CODEGEN_TILE_SOFTMAX_H

#include "codegen/tile/multiply.h"

// Weights are taken against a running maximum that may trail the true one. It rises only when a
// value passes `limit`, so that the output seldom needs scaling. The members are variables.
typedef struct RowSoftmax {
  Val running_max, limit;
  Val bias; // what the running maximum adds to a weight's exponent
  Val sum;  // of the lane's own weights
  // The largest value that the lane has weighed, and that with the values it was last asked about.
  Val top, next_top;
} RowSoftmax;

// How weights get into a row's sum.
typedef enum Summing {
  SUM_EXACTLY,
  SUM_AS_ROUNDED, // they lose so much in an 8-bit product that their sum must too
  SUM_BY_CALLER,  // that product adds them up itself
} Summing;

typedef struct Softmax {
  const Tiling *tiling;
  double unit;          // a logit is this times a value
  int width;            // of the output, padded
  int lift;             // the sums and the output are 2^lift times too large
  bool rows_rise_alone; // so that no row's bits depend on the others in its wave
  bool never_trails;    // the running maximum is the true one
  Summing summing;
  RowSoftmax rows[MAX_LANE_ROWS];
  Val *output; // accumulators, as variables
} Softmax;

Softmax softmax_create(const Tiling *t, double unit, int width);
void softmax_clear(const Softmax *softmax);
// Its two halves.
void softmax_clear_rows(const Softmax *softmax);
void softmax_clear_output(const Softmax *softmax);
void softmax_assign(const Softmax *softmax, const Softmax *from);
// Keeps f16 weights small, so that they can take a factor. It must come before any value.
void softmax_leave_room(Softmax *softmax);
// Whether this lane needs the next three calls before these values are weighed.
Val softmax_is_outgrown(const Softmax *softmax, int row, const Val *values, int count);
// Whether it needs softmax_raise_max(). Huge logits need softmax_follow_max() even without that.
Val softmax_must_rise(const Softmax *softmax, int row);
// Raises the maximum for those values. Returns what the row's output must be multiplied by.
Val softmax_raise_max(const Softmax *softmax, int row);
// Sets the bias and the limit, and may rewrite the values, which are variables.
void softmax_follow_max(const Softmax *softmax, int row, const Val *values, int count);
// Returns the values' weights, and adds them to the sum.
Val *softmax_weigh(const Softmax *softmax, int row, const Val *values, int count);
// The row's fragment of the output so far.
Val *softmax_output(const Softmax *softmax, int row);

// exp(peak) * sum is the softmax's denominator, and factor * output its result.
typedef struct RowTotal {
  Val peak, sum, factor;
  Val unnormalized; // the factor, before it is divided by the sum
  Val is_empty;     // no key has any weight
} RowTotal;

// What takes the lift out of a sum or an output.
Val softmax_undo_lift(const Softmax *softmax);
// `sink` is one more logit, or NULL.
RowTotal softmax_finish(const Softmax *softmax, int row, Val sink);
// exp(a - b), for a <= b.
Val relative_weight(Kernel *k, Val a, Val b);
// Stores a row's log-sum-exp, or into a tensor with two columns, the peak and the sum themselves.
void store_total(Kernel *k, const HeadSlice *slice, Val token, Val peak, Val sum);

#endif
