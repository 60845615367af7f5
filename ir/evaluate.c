#include "ir/evaluate.h"

static int64_t load_integer(void *data, const Value *tensor, const int64_t *index) {
  const RegionInputs *inputs = data;
  return inputs->load(inputs->data, tensor, index).i;
}

int64_t evaluate_expr(const Expr *e, const RegionInputs *inputs) {
  return expr_evaluate(e,
                       &(ExprInputs){inputs->sizes, inputs->indices, load_integer, (void *)inputs});
}

Scalar evaluate_load(const Value *tensor, const Expr *const *at, const RegionInputs *inputs) {
  int64_t index[MAX_RANK] = {0};
  for (int k = 0; k < tensor->type->rank; k++)
    index[k] = evaluate_expr(at[k], inputs);
  return inputs->load(inputs->data, tensor, index);
}

Scalar evaluate_scalar_op(const Op *op, const Scalar *operands, const RegionInputs *inputs) {
  Element element = op->results->type->element;
  if (op->kind == OP_CONSTANT)
    return op->attr.constant.data ? scalar_load(element, op->attr.constant.data, 0)
                                  : op->attr.constant.splat;
  if (op->kind == OP_INDEX)
    return scalar_round(element, (Scalar){.i = evaluate_expr(op->attr.expr, inputs)});
  if (op->kind == OP_LOAD)
    return evaluate_load(op->attr.load.tensor, op->attr.load.indices, inputs);
  return scalar_evaluate(op->kind, op->operands[0]->type->element, element, operands);
}

Scalar load_clamped(Element element, const void *data, int64_t offset, int rank,
                    const int64_t *dims, const int64_t *strides, const int64_t *index) {
  for (int k = 0; k < rank; k++) {
    if (dims[k] == 0)
      return (Scalar){0};
    offset += clamp_i64(index[k], 0, dims[k] - 1) * strides[k];
  }
  return scalar_load(element, data, offset);
}

Scalar load_row_major(const Type *type, const int64_t *sizes, const void *data,
                      const int64_t *index) {
  int64_t dims[MAX_RANK], strides[MAX_RANK], stride = 1;
  for (int k = type->rank - 1; k >= 0; k--) {
    dims[k] = expr_evaluate(type->dims[k], &(ExprInputs){.sizes = sizes});
    strides[k] = stride;
    stride *= dims[k];
  }
  return load_clamped(type->element, data, 0, type->rank, dims, strides, index);
}
