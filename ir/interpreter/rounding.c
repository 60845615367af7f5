// Random errors of the size that a kernel's rounding makes. How far they move a result tells how
// much of it is noise, which is all of it when its terms cancel.
#include "ir/interpreter/interpreter.h"

#include <math.h>

// In [-1, 1), from a linear congruential generator.
static double next_uniform(Interpreter *in) {
  in->random_state = in->random_state * 6364136223846793005U + 1442695040888963407U;
  return (double)(in->random_state >> 11) * 0x1p-52 - 1;
}

// f32 gets 16 times its rounding, for long sums and for the hardware's approximate functions.
static double largest_error(Element element, double size) {
  const ElementInfo *info = &element_info[element];
  double error = size / (double)(INT64_C(1) << (info->precision - (info->bits >= 32 ? 4 : 0)));
  // Weights reach f16's subnormals, which have fewer bits.
  return element == ELEMENT_F16 ? fmax(error, fmin(size, 0x1p-25)) : error;
}

double perturb(Interpreter *in, Element element, double x) {
  if (!in->simulates_rounding || x == 0 || !isfinite(x))
    return x;
  return x + next_uniform(in) * largest_error(element, fabs(x));
}

// Exact results stay exact, since masks may be computed in floats. So does a sum, which every
// kernel rounds alike, and which may hold a huge fill.
double perturb_result(Interpreter *in, const Op *op, const Scalar *x, double y) {
  Element from = op->operands[op->operand_count - 1]->type->element;
  if (op->kind == OP_ADD || op->kind == OP_SUB ||
      y == scalar_evaluate(op->kind, from, ELEMENT_F64, x).f)
    return y;
  return perturb(in, op->kind == OP_CAST ? op->results->type->element : held_as(op->results->type),
                 y);
}
