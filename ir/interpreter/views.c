// Constants, iotas and views.
#include "ir/interpreter/interpreter.h"

static Tensor splat(Interpreter *in, Element element, Scalar value, const Shape *shape) {
  Tensor one = tensor_create(in->context, element, &(Shape){0});
  scalar_store(element, one.data, 0, scalar_round(element, value));
  return tensor_broadcast(&one, shape);
}

static Tensor iota(Interpreter *in, Element element, int axis, const Shape *shape) {
  Shape line = {.rank = shape->rank};
  for (int k = 0; k < shape->rank; k++)
    line.dims[k] = k == axis ? shape->dims[k] : 1;
  Tensor tensor = tensor_create(in->context, element, &line);
  for (int64_t k = 0; k < shape->dims[axis]; k++)
    scalar_store(element, tensor.data, k, scalar_round(element, (Scalar){.i = k}));
  return tensor_broadcast(&tensor, shape);
}

Tensor interpret_source(Interpreter *in, const Op *op, const Shape *shape) {
  Element element = op->results->type->element;
  if (op->kind == OP_IOTA)
    return iota(in, element, op->attr.axis, shape);
  if (op->kind == OP_INDEX)
    return splat(in, element, (Scalar){.i = interpret_expr(in, op->attr.expr, NULL)}, shape);
  INVARIANT(in->context, op->kind == OP_CONSTANT);
  if (op->attr.constant.data)
    return tensor_wrap(element, shape, op->attr.constant.data);
  return splat(in, held_as(op->results->type), op->attr.constant.splat, shape);
}

static Tensor reshape(Interpreter *in, const Tensor *x, const Shape *shape) {
  Tensor result;
  if (tensor_reshape(x, shape, &result))
    return tensor_share(result);
  result = tensor_create(in->context, x->storage, shape);
  Tensor as_operand = tensor_wrap(x->storage, &x->shape, result.data);
  tensor_copy(&as_operand, x);
  return result;
}

static Tensor transpose(const Tensor *x, const int8_t *order, const Shape *shape) {
  Tensor result = tensor_share(*x);
  result.shape = *shape;
  for (int k = 0; k < shape->rank; k++)
    result.strides[k] = x->strides[order[k]];
  return result;
}

static Tensor slice(Interpreter *in, const Tensor *x, const Slice *slice, const Shape *shape) {
  Tensor result = tensor_share(*x);
  result.shape = *shape;
  for (int k = 0; k < shape->rank; k++) {
    result.offset += interpret_expr(in, slice->starts[k], NULL) * x->strides[k];
    result.strides[k] = shape->dims[k] == 1 ? 0 : x->strides[k] * slice->steps[k];
  }
  return result;
}

static Tensor gather(Interpreter *in, const Tensor *x, const Tensor *indices, int axis,
                     const Shape *shape) {
  Tensor result = tensor_create(in->context, x->storage, shape);
  int64_t index[MAX_RANK] = {0}, limit = x->shape.dims[axis] - 1;
  for (bool more = limit >= 0; more; more = next_row(&indices->shape, -1, index)) {
    int64_t position = clamp_i64(tensor_load(indices, index).i, 0, limit);
    Tensor to = tensor_part(&result, axis, indices->shape.rank, index);
    Tensor from = tensor_part(x, axis, 1, &position);
    tensor_copy(&to, &from);
  }
  return result;
}

static Tensor general_view(Interpreter *in, const Op *op, const Shape *shape) {
  Tensor result = tensor_create(in->context, operand_tensor(in, op, 0)->storage, shape);
  int64_t index[MAX_RANK] = {0}, position = 0;
  RegionInputs inputs = region_inputs(in, index);
  do
    scalar_store(result.storage, result.data, position++,
                 evaluate_load(op->operands[0], op->attr.indices, &inputs));
  while (next_row(shape, -1, index));
  return result;
}

Tensor interpret_view(Interpreter *in, const Op *op, const Shape *shape) {
  const Tensor *x = operand_tensor(in, op, 0);
  switch (op->kind) {
  case OP_RESHAPE: return reshape(in, x, shape);
  case OP_TRANSPOSE: return transpose(x, op->attr.order, shape);
  case OP_SLICE: return slice(in, x, op->attr.slice, shape);
  case OP_BROADCAST: return tensor_share(tensor_broadcast(x, shape));
  case OP_GATHER: return gather(in, x, operand_tensor(in, op, 1), op->attr.axis, shape);
  case OP_VIEW: return general_view(in, op, shape);
  default: UNREACHABLE(in->context);
  }
}
