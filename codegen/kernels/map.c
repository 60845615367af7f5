// Plain kernels: a thread, or for some reductions a wave, works out one element at a time.
#include "codegen/kernels/kernels.h"

static Val *value_slot(Table *values, const Value *value) {
  return (Val *)table_slot(values, (const void *)&value, sizeof value);
}

static Val emit_region(Kernel *k, const Indices *at, const Block *region, Element element) {
  Table values = {.arena = k->arena};
  for (size_t n = 0; n < region->arguments.count; n++)
    *value_slot(&values, region->arguments.items[n]) = resize(k, at->of[n], k->i64);
  int counted = 0;
  for (size_t n = 0; n < region->ops.count; n++) {
    const Op *op = region->ops.items[n];
    limit_block(k, &counted, scalar_op_cost(op));
    Val operands[3] = {0};
    for (int o = 0; o < op->operand_count; o++)
      operands[o] = *value_slot(&values, op->operands[o]);
    Val result = emit_scalar_op(k, at, op, operands);
    *value_slot(&values, op->results) = result;
  }
  Val value = *value_slot(&values, region->results.items[0]);
  if (element_info[element].is_float)
    return LLVMBuildFPCast(k->builder, value, register_type(k, element), "");
  return resize(k, value, register_type(k, element));
}

static Val emit_reduction(Kernel *k, Indices at, const Op *op, int lanes) {
  const Type *type = op->results->type;
  OpKind combiner = reduction_info[op->attr.map.reduction].combiner;
  Val total =
      variable(k, scalar_constant(k, type->element,
                                  reduction_identity(op->attr.map.reduction, type->element)));
  Loop loop = begin_loop(k, lanes > 1 ? k->lane : int32(k, 0), emit_size(k, op->attr.map.extent),
                         int32(k, lanes));
  at.of[type->rank] = loop.counter;
  Val term = emit_region(k, &at, op->region, type->element);
  set(k, total, emit_elementwise(k, combiner, type->element, get(k, total), term));
  end_loop(k, loop);
  Val value = get(k, total);
  bool is_float = element_info[type->element].is_float;
  for (int distance = 1; distance < lanes; distance *= 2) {
    Val other = from_lane_xor(k, is_float ? value : resize(k, value, k->i32), distance);
    value = emit_elementwise(k, combiner, type->element, value,
                             is_float ? other : resize(k, other, LLVMTypeOf(value)));
  }
  return value;
}

void emit_map(Kernel *k, const Launch *launch) {
  const Op *op = launch->op;
  const Type *type = op->results->type;
  int lanes = launch->lanes_per_element, per_workgroup = launch->threads / lanes;
  Val own = quotient(k, k->thread, int32(k, lanes));
  Val first =
      add(k, times(k, k->workgroup, per_workgroup), lanes > 1 ? from_first_lane(k, own) : own);
  Loop loop = begin_loop(k, first, emit_size(k, type_element_count(k->exprs, type)),
                         times(k, emit_size32(k, launch->grid), per_workgroup));
  Indices at = {0};
  Val rest = loop.counter;
  for (int axis = type->rank - 1; axis >= 0; axis--) {
    Val dim = emit_size(k, type->dims[axis]);
    at.of[axis] = axis ? modulo(k, rest, dim) : rest;
    rest = quotient(k, rest, dim);
  }
  Val value = op->attr.map.reduction ? emit_reduction(k, at, op, lanes)
                                     : emit_region(k, &at, op->region, type->element);
  Val lane = both(k, k->lane, int32(k, lanes - 1));
  Branch writer = begin_if(k, equal(k, lane, int32(k, 0)));
  const Storage *result = k->program->storage[op->results->id];
  store_element(k, &at, result, result->offset, value);
  end_if(k, writer);
  end_loop(k, loop);
}
