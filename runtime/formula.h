// A plan's integer formulas. They are short, so they are evaluated straight from their text.
#ifndef ATTN_RUNTIME_FORMULA_H
#define ATTN_RUNTIME_FORMULA_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef const char *Formula;

// A size whose value is not known yet.
enum { OPEN = -1 };

// In rising order of severity; a formula reports the worst that it meets.
typedef enum FormulaStatus {
  FORMULA_OK,
  FORMULA_OVERFLOW,
  FORMULA_OPEN, // it uses an open size
  FORMULA_MALFORMED,
} FormulaStatus;

// sizes may be NULL, which leaves them all open.
FormulaStatus formula_evaluate(Formula formula, const int64_t *sizes, size_t size_count,
                               int64_t *value);
// Whether the formula is that size and nothing else.
bool formula_is_size(Formula formula, size_t index);

#endif
