#include "codegen/tile/softmax.h"

#include "codegen/tile/fragment.h"

#include <float.h>
#include <math.h>

// A weight may grow to 2 to this power, which is just inside f16, or inside E4M3.
static const double LARGEST_EXPONENT = 15.9, LARGEST_F8_EXPONENT = 7.9;

enum {
  LIFT = 11, // where f16 subnormals would be lost, weights are lifted clear of them
  LIFT_BESIDE_FACTOR = 8,
  F8_LIFT = 5, // more would keep smaller weights, and make the maximum rise more often
  // Past this exponent, rounding the bias would show, and the maximum is subtracted by itself.
  MAX_BIAS = 4096,
};

Softmax softmax_create(const Tiling *t, double unit, int width) {
  Kernel *k = t->k;
  Softmax softmax = {.tiling = t, .unit = unit, .width = width};
  Element element = t->fragments.matrix->element;
  softmax.lift = element_is_f8(element)                   ? F8_LIFT
                 : flushes_subnormals(k->target, element) ? LIFT
                                                          : 0;
  for (RowSoftmax *row = softmax.rows; row < softmax.rows + t->fragments.rows; row++) {
    Val *members[] = {&row->running_max, &row->bias, &row->limit,
                      &row->sum,         &row->top,  &row->next_top};
    for (size_t n = 0; n < COUNT_OF(members); n++)
      *members[n] = unset_variable(k, k->f32);
  }
  softmax.output = accumulator_variables(t, width);
  softmax_clear(&softmax);
  return softmax;
}

void softmax_clear_rows(const Softmax *softmax) {
  const Tiling *t = softmax->tiling;
  Kernel *k = t->k;
  for (const RowSoftmax *row = softmax->rows; row < softmax->rows + t->fragments.rows; row++) {
    // A finite maximum keeps a row without keys from making NaN.
    set(k, row->running_max, float32(k, -FLT_MAX));
    set(k, row->bias, float32(k, 0));
    set(k, row->limit, float32(k, -INFINITY));
    set(k, row->sum, float32(k, 0));
    set(k, row->top, float32(k, -FLT_MAX));
    set(k, row->next_top, float32(k, -FLT_MAX));
  }
}

void softmax_clear_output(const Softmax *softmax) {
  const Tiling *t = softmax->tiling;
  set_all(t->k, softmax->output, zero_accumulators(t, softmax->width),
          accumulator_count(t, softmax->width));
}

void softmax_clear(const Softmax *softmax) {
  softmax_clear_rows(softmax);
  softmax_clear_output(softmax);
}

void softmax_assign(const Softmax *softmax, const Softmax *from) {
  Kernel *k = softmax->tiling->k;
  for (int row = 0; row < softmax->tiling->fragments.rows; row++) {
    set(k, softmax->rows[row].running_max, get(k, from->rows[row].running_max));
    set(k, softmax->rows[row].sum, get(k, from->rows[row].sum));
  }
  int count = accumulator_count(softmax->tiling, softmax->width);
  set_all(k, softmax->output, get_all(k, from->output, count), count);
}

Val *softmax_output(const Softmax *softmax, int row) {
  const Tiling *t = softmax->tiling;
  Val *accumulators = get_all(t->k, softmax->output, accumulator_count(t, softmax->width));
  return accumulated_elements(t, accumulators, softmax->width, row);
}

// Spares the instructions that quiet a NaN. The result is then any number, but so is the row's.
static Val larger(Kernel *k, Val a, Val b) {
  Val result = maximum(k, a, b);
  LLVMSetFastMathFlags(result, LLVMFastMathNoNaNs);
  return result;
}

// Where an instruction takes the largest of three, the earlier values come free. A rise then takes
// every row of the wave to its true maximum, and so puts off the next.
Val softmax_is_outgrown(const Softmax *softmax, int row, const Val *values, int count) {
  Kernel *k = softmax->tiling->k;
  const RowSoftmax *own = &softmax->rows[row];
  Val top = k->target->has_max_of_three ? larger(k, get(k, own->top), values[0]) : values[0];
  for (int n = 1; n < count; n++)
    top = larger(k, top, values[n]);
  top = LLVMBuildFreeze(k->builder, top, "");
  set(k, own->next_top, top);
  return less(k, get(k, own->limit), top);
}

// By how much a value may pass the running maximum.
static Val headroom(const Softmax *softmax) {
  bool is_f8 = softmax->tiling->fragments.element_bytes == 1;
  double largest = is_f8 ? LARGEST_F8_EXPONENT : LARGEST_EXPONENT;
  double exponent = softmax->never_trails ? 0 : largest - softmax->lift;
  return float32(softmax->tiling->k, exponent / (softmax->unit * LOG2_E));
}

void softmax_leave_room(Softmax *softmax) {
  softmax->never_trails = softmax->tiling->fragments.matrix->element == ELEMENT_F16;
  if (softmax->never_trails && softmax->lift)
    softmax->lift = LIFT_BESIDE_FACTOR;
}

Val softmax_must_rise(const Softmax *softmax, int row) {
  Kernel *k = softmax->tiling->k;
  const RowSoftmax *own = &softmax->rows[row];
  return less(k, headroom(softmax), sub(k, get(k, own->next_top), get(k, own->running_max)));
}

Val softmax_raise_max(const Softmax *softmax, int row) {
  Kernel *k = softmax->tiling->k;
  double rate = softmax->unit * LOG2_E;
  Val before = get(k, softmax->rows[row].running_max);
  Val top = across_row(softmax->tiling, get(k, softmax->rows[row].next_top), maximum);
  Val running_max = maximum(k, before, top);
  if (softmax->rows_rise_alone) {
    Val rises = both(k, less(k, get(k, softmax->rows[row].limit), top),
                     less(k, headroom(softmax), sub(k, top, before)));
    running_max = choose(k, rises, top, before);
  }
  Val decay = fast_exp2(k, mul(k, sub(k, before, running_max), float32(k, rate)));
  set(k, softmax->rows[row].running_max, running_max);
  set(k, softmax->rows[row].sum, mul(k, get(k, softmax->rows[row].sum), decay));
  return decay;
}

void softmax_follow_max(const Softmax *softmax, int row, const Val *values, int count) {
  Kernel *k = softmax->tiling->k;
  double rate = softmax->unit * LOG2_E;
  Val running_max = get(k, softmax->rows[row].running_max);
  Val bias = mul(k, running_max, float32(k, -rate));
  Val is_modest = less(k, call_overloaded(k, "llvm.fabs", VALS(bias)), float32(k, MAX_BIAS));
  Val limit = add(k, running_max, headroom(softmax));
  bias = choose(k, is_modest, bias, float32(k, 0));
  set(k, softmax->rows[row].bias, softmax->lift ? add(k, bias, float32(k, softmax->lift)) : bias);
  set(k, softmax->rows[row].limit, choose(k, is_modest, limit, float32(k, -INFINITY)));
  Branch large = begin_rare_if(k, in_any_lane(k, negation(k, is_modest)));
  Val shift = choose(k, is_modest, float32(k, 0), running_max);
  for (int n = 0; n < count; n++)
    set(k, values[n], sub(k, get(k, values[n]), shift));
  end_if(k, large);
}

Val *softmax_weigh(const Softmax *softmax, int row, const Val *values, int count) {
  Kernel *k = softmax->tiling->k;
  Val *weights = NEW(k->arena, Val, count);
  Val bias = get(k, softmax->rows[row].bias), sum = get(k, softmax->rows[row].sum);
  for (int n = 0; n < count; n++)
    weights[n] = multiply_add(k, values[n], float32(k, softmax->unit * LOG2_E), bias);
  for (int n = 0; n < count; n++)
    weights[n] = fast_exp2(k, weights[n]);
  if (softmax->summing == SUM_AS_ROUNDED)
    sum = add_as_rounded_to_f8(softmax->tiling, sum, weights, count);
  else if (softmax->summing == SUM_EXACTLY)
    for (int n = 0; n < count; n++)
      sum = add(k, sum, weights[n]);
  set(k, softmax->rows[row].sum, sum);
  set(k, softmax->rows[row].top, get(k, softmax->rows[row].next_top));
  return weights;
}

Val relative_weight(Kernel *k, Val a, Val b) {
  return fast_exp2(k, mul(k, sub(k, a, b), float32(k, LOG2_E)));
}

void store_total(Kernel *k, const HeadSlice *slice, Val token, Val peak, Val sum) {
  const Expr *zero = expr_constant(k->exprs, 0);
  if (expr_equals(slice->storage->type->dims[AXIS_COLUMN], 2)) {
    store_run(k, slice, token, zero, 2, pack_words(k, ELEMENT_F32, VALS(peak, sum)), 2);
    return;
  }
  Val log2_sum = math(k, MATH_FAST_LOG2, sum);
  slice_store(k, slice, token, zero, multiply_add(k, log2_sum, float32(k, 1 / LOG2_E), peak));
}

Val softmax_undo_lift(const Softmax *softmax) {
  return float32(softmax->tiling->k, ldexp(1, -softmax->lift));
}

RowTotal softmax_finish(const Softmax *softmax, int row, Val sink) {
  Kernel *k = softmax->tiling->k;
  RowTotal total = {.sum = across_row(softmax->tiling, get(k, softmax->rows[row].sum), add)};
  total.is_empty = equal(k, total.sum, float32(k, 0));
  Val lowest = float32(k, -FLT_MAX);
  Val peak =
      maximum(k, mul(k, get(k, softmax->rows[row].running_max), float32(k, softmax->unit)), lowest);
  peak = choose(k, total.is_empty, lowest, peak);
  total.peak = sink ? maximum(k, peak, sink) : peak;
  Val factor = softmax_undo_lift(softmax);
  if (sink) {
    factor = mul(k, factor, relative_weight(k, peak, total.peak));
    total.sum = multiply_add(k, total.sum, factor, relative_weight(k, sink, total.peak));
  } else {
    total.sum = mul(k, total.sum, factor);
  }
  total.unnormalized = factor;
  total.factor = mul(k, factor, fast_reciprocal(k, total.sum));
  return total;
}
