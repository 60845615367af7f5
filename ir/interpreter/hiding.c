// What attention gives where the graph as written gives NaN: 0 for a row that sees no key, and
// nothing from a hidden key. These are rules of arithmetic for the ops around a softmax, so they
// need no pass to find the attention or its masks.
//
// The weight of a hidden key is -0, which views, casts and a division by the total all keep.
#include "ir/interpreter/interpreter.h"

#include <math.h>

static unsigned role_from_operands(const Op *op, const uint8_t *roles) {
  unsigned given = 0;
  for (int k = 0; k < op->operand_count; k++)
    given |= roles[op->operands[k]->id];
  switch (op->kind) {
  case OP_MATMUL: return ROLE_SCORE | (given & ROLE_WEIGHT ? ROLE_WEIGHTED_SUM : 0);
  case OP_EXP:
  case OP_SOFTMAX: return ROLE_WEIGHT;
  case OP_ADD:
  case OP_SUB: return given & ROLE_SCORE;
  case OP_REDUCE:
    if (op->attr.reduce.reduction == REDUCE_SUM)
      return given & ROLE_WEIGHT ? ROLE_TOTAL : 0;
    return op->attr.reduce.reduction == REDUCE_MAX || op->attr.reduce.reduction == REDUCE_LOGSUMEXP
               ? ROLE_PEAK
               : 0;
  default: return op->region ? 0 : given;
  }
}

static bool takes_logits(const Op *op, const uint8_t *roles) {
  bool gives_logits = roles[op->results->id] & ROLE_LOGIT;
  switch (op->kind) {
  case OP_EXP:
  case OP_SOFTMAX: return true;
  case OP_REDUCE: return op->attr.reduce.reduction == REDUCE_LOGSUMEXP;
  case OP_CAST:
  case OP_NEG:
  case OP_ADD:
  case OP_SUB:
  case OP_MUL:
  case OP_DIV:
  case OP_MIN:
  case OP_MAX:
  case OP_SELECT:
  case OP_CONCAT: return gives_logits;
  default: return gives_logits && op_info[op->kind].op_class == CLASS_VIEW;
  }
}

void find_roles(const Block *block, uint8_t *roles) {
  for (size_t n = 0; n < block->ops.count; n++) {
    const Op *op = block->ops.items[n];
    if (value_is_float(op->results))
      roles[op->results->id] |= role_from_operands(op, roles) & ~ROLE_LOGIT;
    if (op_has_scores(op)) {
      roles[op->region->results.items[0]->id] |= ROLE_LOGIT;
      roles[op->region->arguments.items[SCORE_ARGUMENT]->id] |= ROLE_SCORE;
      find_roles(op->region, roles);
    }
  }
  for (size_t n = block->ops.count; n-- > 0;) {
    const Op *op = block->ops.items[n];
    for (int k = 0; k < op->operand_count && takes_logits(op, roles); k++)
      roles[op->operands[k]->id] |= ROLE_LOGIT;
  }
}

bool is_hidden_logit(const Interpreter *in, double below_peak) {
  return in->roles && below_peak <= in->weakest_fill / 2;
}

// Whether operand k, by its role, decides the result of an op on two floats.
static bool apply_rule(const Interpreter *in, const Op *op, const Scalar *x, int k, double *y) {
  const Value *operand = op->operands[k];
  double own = x[k].f, other = x[1 - k].f;
  bool is_logit = has_role(in, op->results, ROLE_LOGIT);
  bool is_dirty_score = is_logit && has_role(in, operand, ROLE_SCORE) && !(own < INFINITY);
  if (op->kind == OP_ADD || op->kind == OP_SUB) {
    // What is added to the operand. A fill hides any score, and an empty row stays empty.
    *y = op->kind == OP_SUB && k == 0 ? -other : other;
    return (is_dirty_score && *y <= in->weakest_fill) ||
           (is_logit && has_role(in, operand, ROLE_PEAK) && isinf(own) && *y == -INFINITY);
  }
  *y = other;
  bool divides_by_zero =
      has_role(in, operand, ROLE_TOTAL) && (op->kind == OP_DIV ? k == 1 && own == 0 : isinf(own));
  return other == 0 && (divides_by_zero || (op->kind == OP_MUL && is_dirty_score));
}

bool apply_hiding(const Interpreter *in, const Op *op, const Scalar *x, double *y) {
  switch (op->kind) {
  case OP_EXP: *y = HIDDEN_WEIGHT; return is_hidden_logit(in, x[0].f);
  case OP_ADD:
  case OP_SUB:
  case OP_MUL:
  case OP_DIV: return apply_rule(in, op, x, 0, y) || apply_rule(in, op, x, 1, y);
  default: return false;
  }
}
