// Local simplifications, for tensors and for the scalars of a region alike.
#include "passes/rewrite.h"

#include <math.h>

bool splat_equals(const Value *value, double number) {
  const Scalar *splat = splat_of(value);
  return splat && (value_is_float(value) ? splat->f : (double)splat->i) == number;
}

bool same_dims(const Type *a, const Type *b) {
  for (int k = 0; a->rank == b->rank && k < a->rank; k++)
    if (a->dims[k] != b->dims[k])
      return false;
  return a->rank == b->rank;
}

Value *cast_to(Builder *b, Value *x, Element element) {
  return x->type->element == element ? x : build_cast(b, x, element);
}

Value *broadcast_to(Builder *b, Value *x, const Type *type) {
  return same_dims(x->type, type) ? x : build_broadcast(b, x, type->rank, type->dims);
}

Value *reshape_to(Builder *b, Value *x, int rank, const Expr *const *dims) {
  const Type *type = type_get(b->function->module, x->type->element, rank, dims);
  return x->type == type ? x : build_reshape(b, x, rank, dims);
}

static bool fits_i32(const Expr *e) {
  return e->min >= INT32_MIN && e->max <= INT32_MAX;
}

Value *build_at_least(Builder *b, const Expr *left, const Expr *right) {
  Element element = fits_i32(left) && fits_i32(right) ? ELEMENT_I32 : ELEMENT_I64;
  Value *x = build_index(b, element, left);
  return build_binary(b, OP_GE, x, build_index(b, element, right));
}

static Value *fold_splats(Builder *b, const Op *op) {
  Scalar operands[MAX_SCALAR_OPERANDS];
  for (int k = 0; k < op->operand_count; k++) {
    const Scalar *splat = splat_of(op->operands[k]);
    if (!splat)
      return NULL;
    operands[k] = *splat;
  }
  const Type *type = op->results->type;
  Scalar value = scalar_evaluate(op->kind, op->operands[0]->type->element, type->element, operands);
  // A constant has its type's precision, while the op's result is held wider. A NaN is not folded
  // either: -inf - -inf may yet turn out to be part of a softmax.
  if (element_info[type->element].is_float && scalar_round(type->element, value).f != value.f)
    return NULL;
  return build_splat(b, type, value);
}

bool element_holds_all(Element wide, Element narrow) {
  if (narrow == ELEMENT_I1 || wide == narrow)
    return true;
  const ElementInfo *to = &element_info[wide], *from = &element_info[narrow];
  return (to->is_float || !from->is_float) && to->bits > from->bits;
}

static Value *fold_cast(Builder *b, const Op *op) {
  Value *x = op->operands[0];
  Element element = op->results->type->element;
  if (x->type->element == element)
    return x;
  const Op *inner = defined_by(x, OP_CAST);
  if (!inner || !element_holds_all(x->type->element, inner->operands[0]->type->element))
    return NULL;
  // From a float to an integer saturates, where between integers it would wrap.
  Value *source = inner->operands[0];
  if (value_is_float(x) && !value_is_float(source) &&
      !element_holds_all(element, source->type->element) && !element_info[element].is_float &&
      element != ELEMENT_I1)
    return NULL;
  return cast_to(b, source, element);
}

// Whether `op(x, constant)` is x.
static bool is_neutral(OpKind kind, const Value *constant) {
  double all_ones = constant->type->element == ELEMENT_I1 ? 1 : -1;
  switch (kind) {
  case OP_ADD:
  case OP_SUB:
  case OP_OR:
  case OP_XOR: return splat_equals(constant, 0);
  case OP_MUL:
  case OP_DIV:
  case OP_POW: return splat_equals(constant, 1);
  case OP_AND: return splat_equals(constant, all_ones);
  case OP_MAX: return splat_equals(constant, -INFINITY);
  case OP_MIN: return splat_equals(constant, INFINITY);
  default: return false;
  }
}

// Whether `op(x, constant)` is the constant.
static bool is_absorbing(OpKind kind, const Value *constant) {
  if (kind == OP_OR)
    return is_neutral(OP_AND, constant);
  return (kind == OP_AND || kind == OP_MUL) && !value_is_float(constant) &&
         splat_equals(constant, 0);
}

// The operand that the op always gives, or NULL.
static Value *chosen_operand(const Op *op) {
  Value *const *x = op->operands;
  if (op->kind == OP_SELECT) {
    const Scalar *condition = splat_of(x[0]);
    if (condition || x[1] == x[2])
      return x[condition && condition->i ? 1 : 2];
    bool is_condition = x[1]->type->element == ELEMENT_I1 && splat_equals(x[1], 1);
    return is_condition && splat_equals(x[2], 0) ? x[0] : NULL;
  }
  if (op->kind == OP_NOT || op->kind == OP_NEG)
    return defined_by(x[0], op->kind) ? x[0]->op->operands[0] : NULL;
  if (op->operand_count != 2)
    return NULL;
  bool commutes = op->kind == OP_ADD || op->kind == OP_MUL || op->kind == OP_MIN ||
                  op->kind == OP_MAX || op->kind == OP_AND || op->kind == OP_OR ||
                  op->kind == OP_XOR;
  for (int k = commutes ? 0 : 1; k < 2; k++) {
    if (is_neutral(op->kind, x[k]))
      return x[1 - k];
    if (is_absorbing(op->kind, x[k]))
      return x[k];
  }
  return NULL;
}

static Value *fold_elementwise(Builder *b, const Op *op) {
  Value *constant = fold_splats(b, op);
  if (constant)
    return constant;
  if (op->kind == OP_CAST)
    return fold_cast(b, op);
  Value *chosen = chosen_operand(op);
  return chosen ? broadcast_to(b, chosen, op->results->type) : NULL;
}

static bool view_changes_nothing(const Op *op) {
  const Type *type = op->results->type;
  if (op->operands[0]->type != type || op->kind == OP_GATHER || op->kind == OP_VIEW)
    return false;
  for (int k = 0; k < type->rank; k++) {
    if (op->kind == OP_TRANSPOSE && op->attr.order[k] != k)
      return false;
    if (op->kind == OP_SLICE &&
        (!expr_equals(op->attr.slice->starts[k], 0) || op->attr.slice->steps[k] != 1))
      return false;
  }
  return true;
}

static Value *fold_view(Builder *b, const Op *op) {
  Value *x = op->operands[0];
  const Type *type = op->results->type;
  if (splat_of(x))
    return build_splat(b, type, *splat_of(x));
  if (view_changes_nothing(op))
    return x;
  if (op->kind == OP_RESHAPE && defined_by(x, OP_RESHAPE))
    return reshape_to(b, x->op->operands[0], type->rank, type->dims);
  if (op->kind == OP_BROADCAST && defined_by(x, OP_BROADCAST))
    return broadcast_to(b, x->op->operands[0], type);
  return NULL;
}

Value *fold(Pass *pass, Builder *b, Op *op) {
  (void)pass;
  if (op_is_elementwise(op))
    return fold_elementwise(b, op);
  if (op_is_view(op))
    return fold_view(b, op);
  const Type *type = op->results->type;
  switch (op->kind) {
  case OP_INDEX:
    if (!expr_is_constant(op->attr.expr))
      return NULL;
    return build_splat(b, type, scalar_round(type->element, (Scalar){.i = op->attr.expr->number}));
  case OP_IOTA:
    return expr_equals(type->dims[op->attr.axis], 1) ? build_splat(b, type, (Scalar){0}) : NULL;
  case OP_CONCAT: return op->operand_count == 1 ? op->operands[0] : NULL;
  case OP_REDUCE: {
    // A log-sum-exp stays, so that an attention with one key can still give it.
    bool has_one_term = expr_equals(op->operands[0]->type->dims[op->attr.reduce.axis], 1);
    return has_one_term && op->attr.reduce.reduction != REDUCE_LOGSUMEXP ? op->operands[0] : NULL;
  }
  default: return NULL;
  }
}
