// Softmax and log-sum-exp, as a maximum and a sum.
#include "passes/plain/copy_region.h"
#include "passes/plain/expand.h"

#include <float.h>

// An infinite maximum would make NaN of its difference from itself.
static Value *held_finite(Builder *b, Value *max) {
  Element element = max->type->element;
  double largest = element == ELEMENT_F64 ? DBL_MAX : FLT_MAX;
  max = build_binary(b, OP_MAX, max, build_float(b, element, -largest));
  return build_binary(b, OP_MIN, max, build_float(b, element, largest));
}

static Value *build_exp_below(Builder *b, Value *x, Value *max) {
  return build_unary(b, OP_EXP, build_binary(b, OP_SUB, cast_to(b, x, max->type->element), max));
}

// The exponentials are built twice, so that they are never stored.
Value *expand_softmax(Builder *b, const Op *op) {
  Value *x = op->operands[0];
  int axis = op->kind == OP_SOFTMAX ? op->attr.axis : op->attr.reduce.axis;
  Element wide = summed_as(x->type->element);
  Value *max = held_finite(b, build_reduce(b, REDUCE_MAX, cast_to(b, x, wide), axis));
  Value *sum = build_reduce(b, REDUCE_SUM, build_exp_below(b, x, max), axis), *result;
  if (op->kind == OP_SOFTMAX) {
    Value *divisor = build_binary(b, OP_MAX, sum, build_float(b, wide, 1)); // 0 in a row of -inf
    result = build_binary(b, OP_DIV, build_exp_below(b, x, max), divisor);
  } else {
    result = build_binary(b, OP_ADD, build_unary(b, OP_LOG, sum), max);
  }
  return cast_to(b, result, x->type->element);
}

// The maximum of the map's terms, or given that, the sum of their exponentials.
static Value *reduce_terms(Pass *pass, Builder *b, const Op *map, Value *max) {
  const Type *type = map->results->type;
  const Expr *extent = map->attr.map.extent, *indices[MAX_RANK + 1];
  for (int k = 0; k <= type->rank; k++)
    indices[k] = expr_index(pass->module->exprs, k, k < type->rank ? type->dims[k] : extent);
  type = type_get(pass->module, summed_as(type->element), type->rank, type->dims);
  Builder inner;
  Op *kernel = begin_map(b, type, (Map){max ? REDUCE_SUM : REDUCE_MAX, extent}, &inner);
  Value *term = copy_region(&inner, &(RegionCopy){.from = map, .indices = indices}, 0);
  term = max ? build_exp_below(&inner, term, build_load(&inner, max, indices))
             : cast_to(&inner, term, type->element);
  return finish_map(pass, b, kernel, term);
}

Value *expand_logsumexp_map(Pass *pass, Builder *b, const Op *map) {
  Value *max = held_finite(b, reduce_terms(pass, b, map, NULL));
  Value *logarithm = build_unary(b, OP_LOG, reduce_terms(pass, b, map, max));
  return cast_to(b, build_binary(b, OP_ADD, logarithm, max), map->results->type->element);
}
