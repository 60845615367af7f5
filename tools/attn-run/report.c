#include "report.h"

#include <math.h>
#include <string.h>

void report_range(const Array *result) {
  size_t count = element_count(&result->type), nans = 0;
  double low = NAN, high = NAN;
  for (size_t i = 0; i < count; i++) {
    double value = array_number(result, i);
    nans += isnan(value) != 0;
    low = fmin(low, value);
    high = fmax(high, value);
  }
  if (nans < count)
    printf(", from %g to %g", low, high);
  if (nans)
    printf(", with %zu NaN", nans);
  putchar('\n');
}

// Where the reference is NaN, the graph promises nothing.
static double error_at(const Array *got, const Array *want, size_t index) {
  if (!is_float(want->type.element))
    return array_integer(got, index) == array_integer(want, index) ? 0 : INFINITY;
  double a = array_number(got, index), b = array_number(want, index);
  if (a == b || isnan(b))
    return 0;
  return isfinite(a) && isfinite(b) ? fabs(a - b) / (1 + fabs(b)) : INFINITY;
}

bool report_comparison(const Array *got, const Array *want, double tolerance) {
  if (strcmp(type_label(&got->type).text, type_label(&want->type).text) != 0) {
    printf(": FAILED, the reference is %s\n", type_label(&want->type).text);
    return false;
  }
  size_t count = element_count(&want->type), worst = 0, wrong = 0, undefined = 0;
  double largest = 0;
  for (size_t i = 0; i < count; i++) {
    double error = error_at(got, want, i);
    wrong += error > tolerance;
    undefined += isnan(array_number(want, i)) != 0;
    if (error > largest) {
      largest = error;
      worst = i;
    }
  }
  if (wrong)
    printf(": FAILED in %zu of %zu elements", wrong, count);
  else
    printf(": ok");
  printf(", largest error %.2g (limit %g)", largest, tolerance);
  if (largest > 0)
    printf(" at %s: got %.7g, want %.7g", index_label(&want->type, worst).text,
           array_number(got, worst), array_number(want, worst));
  if (undefined)
    printf("; the reference has %zu NaN", undefined);
  putchar('\n');
  return !wrong;
}
