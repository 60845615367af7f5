// Differentiates a score function by rule, from the values that its last evaluation left.
#include "codegen/tile/score.h"

static Val narrowed(Kernel *k, Val value) {
  return LLVMBuildFPCast(k->builder, value, k->f32, "");
}

// 1 where a < b, 0 where a > b, and a half where they tie.
static Val share_of_lesser(Kernel *k, Val a, Val b) {
  return choose(k, equal(k, a, b), float32(k, 0.5),
                choose(k, less(k, a, b), float32(k, 1), float32(k, 0)));
}

// The derivative of the op by operand n, or NULL where that is 0.
static Val partial(Kernel *k, const ScoreStep *step, const Val *values, int n) {
  const Op *op = step->op;
  Val one = float32(k, 1), y = narrowed(k, values[step->slot]),
      x = narrowed(k, values[step->operand_slots[n]]);
  Val other = op->operand_count == 2 ? narrowed(k, values[step->operand_slots[1 - n]]) : NULL;
  switch (op->kind) {
  case OP_CAST:
  case OP_ADD: return one;
  case OP_NEG: return float32(k, -1);
  case OP_SUB: return float32(k, n ? -1 : 1);
  case OP_ABS: return multiply_add(k, share_of_lesser(k, x, float32(k, 0)), float32(k, -2), one);
  case OP_EXP: return y;
  case OP_LOG: return fast_reciprocal(k, x);
  case OP_TANH: return multiply_add(k, negation(k, y), y, one);
  case OP_ERF:
    return mul(k, float32(k, 1.1283791670955126),
               emit_math(k, OP_EXP, negation(k, mul(k, x, x)), NULL));
  case OP_SQRT: return mul(k, float32(k, 0.5), fast_reciprocal(k, y));
  case OP_SIN: return emit_math(k, OP_COS, x, NULL);
  case OP_COS: return negation(k, emit_math(k, OP_SIN, x, NULL));
  case OP_MUL: return other;
  case OP_DIV: return n ? negation(k, mul(k, y, fast_reciprocal(k, x))) : quotient(k, one, other);
  case OP_POW:
    return n ? mul(k, y, emit_math(k, OP_LOG, other, NULL))
             : mul(k, other, emit_math(k, OP_POW, x, sub(k, other, one)));
  case OP_MIN: return share_of_lesser(k, x, other);
  case OP_MAX: return share_of_lesser(k, other, x);
  default: return NULL;
  }
}

// `tangents` is laid out as `values` is, with NULL for 0.
static Val tangent_of(Kernel *k, const ScoreStep *step, const Val *values, const Val *tangents,
                      const Value *bias) {
  const Op *op = step->op;
  if (step->same_as != op->results)
    return tangents[step->same_slot];
  if (step->is_constant || !element_info[op->results->type->element].is_float)
    return NULL;
  if (op->kind == OP_LOAD)
    return op->attr.load.tensor == bias ? float32(k, 1) : NULL;
  if (op->kind == OP_SELECT) {
    Val a = tangents[step->operand_slots[1]], b = tangents[step->operand_slots[2]],
        zero = float32(k, 0);
    return a || b ? choose(k, values[step->operand_slots[0]], a ? a : zero, b ? b : zero) : NULL;
  }
  Val sum = NULL;
  for (int n = 0; n < op->operand_count; n++) {
    Val tangent = tangents[step->operand_slots[n]],
        factor = tangent ? partial(k, step, values, n) : NULL;
    if (!factor)
      continue;
    // Where a clamp has cut the score off, an infinite factor behind it does not count.
    Val term = mul(k, factor, tangent);
    if (op->kind == OP_SQRT || op->kind == OP_LOG || op->kind == OP_POW)
      term = choose(k, equal(k, tangent, float32(k, 0)), tangent, term);
    sum = sum ? add(k, sum, term) : term;
  }
  return sum;
}

Val score_slope(Kernel *k, const ScoreRow *row, const Value *bias) {
  const ScoreFunction *function = row->function;
  Val *tangents = NEW(k->arena, Val, SCORE_ARGUMENT + 1 + function->op->region->ops.count);
  if (!bias)
    tangents[SCORE_ARGUMENT] = float32(k, 1);
  size_t rows = function->per_row.count;
  int counted = 0;
  for (size_t n = 0; n < rows + function->per_key.count; n++) {
    const ScoreStep *step =
        n < rows ? function->per_row.items[n] : function->per_key.items[n - rows];
    limit_block(k, &counted, score_step_cost(step));
    tangents[step->slot] = tangent_of(k, step, row->values, tangents, bias);
  }
  Val slope = tangents[function->result_slot];
  return slope ? mul(k, slope, float32(k, function->unit)) : float32(k, 0);
}
