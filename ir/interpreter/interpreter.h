// The reference interpreter: the plainest reading of each op.
//
// It computes views with strides and not with view_source_index(), and sums in f64, so that it
// shares few mistakes with the compiler that it checks.
#ifndef ATTN_IR_INTERPRETER_INTERPRETER_H
#define ATTN_IR_INTERPRETER_INTERPRETER_H

#include "ir/interpreter/tensor.h"

// A scalar of a region, for each of a run of values of one index variable: the lanes.
typedef struct Lanes {
  Scalar *values;
  bool varies; // otherwise values[0] stands for every lane
} Lanes;

typedef struct Interpreter {
  Context *context;
  const int64_t *sizes;
  size_t value_count;
  Tensor *tensors; // by value id
  Lanes *lanes;    // by value id, for the region that is running
} Interpreter;

static inline const Tensor *operand_tensor(const Interpreter *in, const Op *op, int k) {
  return &in->tensors[op->operands[k]->id];
}

// How computed values of a type are stored.
static inline Element held_as(const Type *type) {
  return type->element == ELEMENT_F16 || type->element == ELEMENT_BF16 ? ELEMENT_F32
                                                                       : type->element;
}

int64_t interpret_expr(const Interpreter *in, const Expr *e, const int64_t *indices);
Scalar interpret_load(const Interpreter *in, const Value *tensor, const Expr *const *at,
                      const int64_t *indices);
Shape shape_of(const Type *type, const int64_t *sizes);

// Each returns the op's result, which is not empty, with a user added.
Tensor interpret_source(Interpreter *in, const Op *op, const Shape *shape);
Tensor interpret_elementwise(Interpreter *in, const Op *op, const Shape *shape);
Tensor interpret_view(Interpreter *in, const Op *op, const Shape *shape);
Tensor interpret_tensor_op(Interpreter *in, const Op *op, const Shape *shape);
Tensor interpret_map(Interpreter *in, const Op *op, const Shape *shape);
// Sets the op's results.
void interpret_attention(Interpreter *in, const Op *op);

// A reduction in progress.
typedef struct Accumulator {
  Reduction reduction;
  Element element; // f64 for every float type
  Scalar value;
  double sum; // for a log-sum-exp, of exp(x - value)
} Accumulator;

Accumulator accumulator_start(Reduction reduction, Element element);
void accumulate(Accumulator *accumulator, Scalar x);
Scalar accumulator_result(const Accumulator *accumulator);

// sums[k] += weight * row[k], for floats.
void add_scaled(Scalar *restrict sums, double weight, const Scalar *restrict row, int64_t count);

enum { HIDDEN_BY_FINITE_FILL = 1, HIDDEN_BY_INFINITY = 2 };

// Runs a region for many lanes at once, computing what they share only once.
typedef struct Region {
  Interpreter *in;
  const Block *block;
  int lane_index; // the index variable that differs between lanes
  int index_count;
  int64_t width; // the most lanes in one run
  int64_t indices[MAX_RANK + 1];
  uint8_t *hidden; // for each lane of the last run, the HIDDEN_ bits of the masks that were false
} Region;

Region region_start(Interpreter *in, Arena *arena, const Op *op, int lane_index);
// Runs the lanes from `first`. `scores` has a value for each if the region is an attention's.
void region_run(Region *region, int64_t first, int64_t count, const Scalar *scores);
Scalar region_value(const Region *region, const Value *value, int64_t lane);
Scalar region_result(const Region *region, size_t result, int64_t lane);

#endif
