#include "codegen/tile/softmax.h"

#include <float.h>
#include <math.h>

enum {
  HEADROOM = 8, // in powers of two: weights stay below 256, well inside f16
  // Where f16 subnormals would be lost, weights are lifted clear of them, to stay below 2^15.
  LIFT = 11,
  LIFTED_HEADROOM = 4,
  // Past this exponent, rounding the bias would show, and the reference is subtracted by itself.
  MAX_BIAS = 4096,
};

Softmax softmax_create(const Tiling *t, double unit, int width) {
  Kernel *k = t->k;
  // A finite reference keeps a row without keys from making NaN.
  Softmax softmax = {.tiling = t, .unit = unit, .width = width};
  softmax.lift = flushes_subnormals(k->target, t->fragments.matrix->element) ? LIFT : 0;
  softmax.reference = variable(k, float32(k, -FLT_MAX));
  softmax.bias = variable(k, float32(k, 0));
  softmax.limit = variable(k, float32(k, -INFINITY));
  softmax.sum = variable(k, float32(k, 0));
  softmax.output = accumulator_variables(t, width);
  return softmax;
}

// Spares the instructions that quiet a NaN. The result is then any number, but so is the row's.
static Val larger(Kernel *k, Val a, Val b) {
  Val result = maximum(k, a, b);
  LLVMSetFastMathFlags(result, LLVMFastMathNoNaNs);
  return result;
}

static Val largest(Kernel *k, const Val *values, int count) {
  Val top = values[0];
  for (int n = 1; n < count; n++)
    top = larger(k, top, values[n]);
  return LLVMBuildFreeze(k->builder, top, "");
}

Val softmax_is_outgrown(const Softmax *softmax, const Val *values, int count) {
  Kernel *k = softmax->tiling->k;
  Val top = largest(k, values, count);
  return less(k, get(k, softmax->limit), top);
}

static Val across_row(const Softmax *softmax, Val value, Combine *combine) {
  Kernel *k = softmax->tiling->k;
  return across_lanes(k, value, combine, softmax->tiling->fragments.matrix->size,
                      k->target->wave_size);
}

void softmax_move_reference(const Softmax *softmax, Val *values, int count) {
  const Tiling *t = softmax->tiling;
  Kernel *k = t->k;
  double rate = softmax->unit * LOG2_E;
  Val before = get(k, softmax->reference);
  Val reference = maximum(k, before, across_row(softmax, largest(k, values, count), maximum));
  Val decay = fast_exp2(k, mul(k, sub(k, before, reference), float32(k, rate)));
  set(k, softmax->reference, reference);
  set(k, softmax->sum, mul(k, get(k, softmax->sum), decay));
  scale_accumulators(t, softmax->output, softmax->width, decay);
  Val bias = mul(k, reference, float32(k, -rate));
  Val is_modest = less(k, call_overloaded(k, "llvm.fabs", VALS(bias)), float32(k, MAX_BIAS));
  Val limit = add(k, reference, float32(k, (softmax->lift ? LIFTED_HEADROOM : HEADROOM) / rate));
  bias = choose(k, is_modest, bias, float32(k, 0));
  set(k, softmax->bias, softmax->lift ? add(k, bias, float32(k, softmax->lift)) : bias);
  set(k, softmax->limit, choose(k, is_modest, limit, float32(k, -INFINITY)));
  Val shift = choose(k, is_modest, float32(k, 0), reference);
  for (int n = 0; n < count; n++)
    values[n] = sub(k, values[n], shift);
}

Val *softmax_weigh(const Softmax *softmax, const Val *values, int count) {
  Kernel *k = softmax->tiling->k;
  Val *weights = NEW(k->arena, Val, count);
  Val bias = get(k, softmax->bias), sum = get(k, softmax->sum);
  for (int n = 0; n < count; n++)
    weights[n] = multiply_add(k, values[n], float32(k, softmax->unit * LOG2_E), bias);
  for (int n = 0; n < count; n++)
    weights[n] = fast_exp2(k, weights[n]);
  for (int n = 0; n < count; n++)
    sum = add(k, sum, weights[n]);
  set(k, softmax->sum, sum);
  return weights;
}

Val relative_weight(Kernel *k, Val a, Val b) {
  return fast_exp2(k, mul(k, sub(k, a, b), float32(k, LOG2_E)));
}

void store_total(Kernel *k, const Sheet *sheet, Val token, Val peak, Val sum) {
  const Expr *zero = expr_constant(k->exprs, 0);
  if (expr_equals(sheet->storage->type->dims[AXIS_COLUMN], 2)) {
    store_run(k, sheet, token, zero, zero, 2, pack_words(k, ELEMENT_F32, VALS(peak, sum)), 2);
    return;
  }
  Val log2_sum = math(k, MATH_FAST_LOG2, sum);
  store_element(k, sheet->storage, sheet_offset(k, sheet, token, zero),
                multiply_add(k, log2_sum, float32(k, 1 / LOG2_E), peak));
}

RowTotal softmax_finish(const Softmax *softmax, Val sink) {
  Kernel *k = softmax->tiling->k;
  RowTotal total = {.sum = across_row(softmax, get(k, softmax->sum), add)};
  total.is_empty = equal(k, total.sum, float32(k, 0));
  Val lowest = float32(k, -FLT_MAX);
  Val peak = maximum(k, mul(k, get(k, softmax->reference), float32(k, softmax->unit)), lowest);
  peak = choose(k, total.is_empty, lowest, peak);
  total.peak = sink ? maximum(k, peak, sink) : peak;
  Val share = float32(k, ldexp(1, -softmax->lift));
  if (sink) {
    share = mul(k, share, relative_weight(k, peak, total.peak));
    total.sum = multiply_add(k, total.sum, share, relative_weight(k, sink, total.peak));
  } else {
    total.sum = mul(k, total.sum, share);
  }
  total.share = share;
  total.factor = mul(k, share, fast_reciprocal(k, total.sum));
  return total;
}
