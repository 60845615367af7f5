// What the tool says of a result. Each call ends the line that its caller began.
#ifndef ATTN_RUN_REPORT_H
#define ATTN_RUN_REPORT_H

#include "array.h"

void report_range(const Array *result);
// The error of a float is |got - want| / (1 + |want|). Integers must be equal.
bool report_comparison(const Array *got, const Array *want, double tolerance);

#endif
