// The scalars of a region, on the host. The interpreter and the passes share this.
#ifndef ATTN_IR_EVALUATE_H
#define ATTN_IR_EVALUATE_H

#include "ir/ir.h"

typedef struct RegionInputs {
  const int64_t *sizes, *indices;
  Scalar (*load)(void *data, const Value *tensor, const int64_t *index); // clamps the index
  void *data;
} RegionInputs;

int64_t evaluate_expr(const Expr *e, const RegionInputs *inputs);
Scalar evaluate_load(const Value *tensor, const Expr *const *at, const RegionInputs *inputs);
// Any op of a region but a mask.
Scalar evaluate_scalar_op(const Op *op, const Scalar *operands, const RegionInputs *inputs);

// The element at the index, clamped into each axis. An empty tensor gives 0.
Scalar load_clamped(Element element, const void *data, int64_t offset, int rank,
                    const int64_t *dims, const int64_t *strides, const int64_t *index);
// The same for a row-major tensor. `sizes` may be NULL if its type is static.
Scalar load_row_major(const Type *type, const int64_t *sizes, const void *data,
                      const int64_t *index);

#endif
