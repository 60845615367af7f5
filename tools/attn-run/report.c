#include "report.h"

#include <math.h>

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

bool report_verdicts(const Verdict *usual, const Verdict *sharper) {
  if (!usual->passed)
    printf(": FAILED%s\n", usual->text);
  else if (sharper && !sharper->passed)
    printf(": FAILED on sharper inputs%s\n", sharper->text);
  else
    printf(": ok%s%s\n", usual->text, sharper ? "; sharper inputs pass too" : "");
  return usual->passed && (!sharper || sharper->passed);
}
