// What the tool says of a result. Each call ends the line that its caller began.
#ifndef ATTN_RUN_REPORT_H
#define ATTN_RUN_REPORT_H

#include "check.h"

void report_range(const Array *result);
// Returns whether both passed. `sharper` may be NULL.
bool report_verdicts(const Verdict *usual, const Verdict *sharper);

#endif
