#include "ir/identities.h"

#include <math.h>

// Whether `op(x, constant)` is x.
static bool is_neutral(OpKind kind, Element element, Scalar constant) {
  double number = element_info[element].is_float ? constant.f : (double)constant.i;
  switch (kind) {
  case OP_ADD:
  case OP_SUB:
  case OP_OR:
  case OP_XOR: return number == 0;
  case OP_MUL:
  case OP_DIV:
  case OP_POW: return number == 1;
  case OP_AND: return number == (element == ELEMENT_I1 ? 1 : -1);
  case OP_MAX: return number == -INFINITY;
  case OP_MIN: return number == INFINITY;
  default: return false;
  }
}

// Whether `op(x, constant)` is the constant.
static bool is_absorbing(OpKind kind, Element element, Scalar constant) {
  if (kind == OP_OR)
    return is_neutral(OP_AND, element, constant);
  return (kind == OP_AND || kind == OP_MUL) && !element_info[element].is_float && constant.i == 0;
}

static bool commutes(OpKind kind) {
  return kind == OP_ADD || kind == OP_MUL || kind == OP_MIN || kind == OP_MAX || kind == OP_AND ||
         kind == OP_OR || kind == OP_XOR;
}

static Value *operand_passed_on(const Op *op, const Scalar *const *constants) {
  Value *const *x = op->operands;
  if (op->kind == OP_SELECT)
    return constants[0] ? x[constants[0]->i ? 1 : 2] : NULL;
  if (op->operand_count != 2)
    return NULL;
  for (int k = commutes(op->kind) ? 0 : 1; k < 2; k++) {
    Element element = x[k]->type->element;
    if (constants[k] && is_neutral(op->kind, element, *constants[k]))
      return x[1 - k];
    if (constants[k] && is_absorbing(op->kind, element, *constants[k]))
      return x[k];
  }
  return NULL;
}

Folded fold_constants(const Op *op, const Scalar *const *constants) {
  Folded folded = {.operand = operand_passed_on(op, constants)};
  Scalar operands[MAX_SCALAR_OPERANDS] = {{0}};
  for (int k = 0; k < op->operand_count; k++) {
    if (!constants[k])
      return folded;
    operands[k] = *constants[k];
  }
  folded.is_constant = true;
  folded.constant = scalar_evaluate(op->kind, op->operands[0]->type->element,
                                    op->results->type->element, operands);
  return folded;
}
