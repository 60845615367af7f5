#include "runtime/formula.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_NESTING = 1000 };

typedef struct Evaluator {
  const char *at;
  const int64_t *sizes;
  size_t size_count;
  int depth;
  FormulaStatus status;
} Evaluator;

static int64_t give_up(Evaluator *e, FormulaStatus status) {
  if (status > e->status)
    e->status = status;
  if (status == FORMULA_MALFORMED)
    e->at = "";
  return 0;
}

static bool accept(Evaluator *e, const char *token) {
  e->at += strspn(e->at, " ");
  if (strncmp(e->at, token, strlen(token)) != 0)
    return false;
  e->at += strlen(token);
  return true;
}

static void expect(Evaluator *e, const char *token) {
  if (!accept(e, token))
    give_up(e, FORMULA_MALFORMED);
}

static bool at_number(const Evaluator *e) {
  char first = e->at[*e->at == '-'];
  return first >= '0' && first <= '9';
}

static int64_t number(Evaluator *e) {
  if (!at_number(e))
    return give_up(e, FORMULA_MALFORMED);
  char *end;
  errno = 0;
  int64_t value = strtoll(e->at, &end, 10);
  e->at = end;
  return errno ? give_up(e, FORMULA_MALFORMED) : value;
}

static int64_t apply(Evaluator *e, char op, int64_t a, int64_t b) {
  int64_t result = 0, divisor = b < 1 ? 1 : b;
  bool overflow = false;
  switch (op) {
  case '+': overflow = __builtin_add_overflow(a, b, &result); break;
  case '-': overflow = __builtin_sub_overflow(a, b, &result); break;
  case '*': overflow = __builtin_mul_overflow(a, b, &result); break;
  case '/': result = a / divisor - (a % divisor < 0); break;
  default: result = a % divisor + (a % divisor < 0 ? divisor : 0); break;
  }
  return overflow ? give_up(e, FORMULA_OVERFLOW) : result;
}

static int64_t sum(Evaluator *e);

static void arguments(Evaluator *e, int64_t *values, int count) {
  for (int i = 0; i < count; i++) {
    expect(e, i ? "," : "(");
    values[i] = sum(e);
  }
  expect(e, ")");
}

static int64_t size(Evaluator *e) {
  int64_t index = number(e);
  if (index < 0 || (uint64_t)index >= e->size_count)
    return give_up(e, FORMULA_MALFORMED);
  return e->sizes && e->sizes[index] != OPEN ? e->sizes[index] : give_up(e, FORMULA_OPEN);
}

static int64_t wrap(Evaluator *e) {
  int64_t bits = number(e), value;
  if (bits < 1 || bits > 64)
    return give_up(e, FORMULA_MALFORMED);
  arguments(e, &value, 1);
  return (int64_t)((uint64_t)value << (64 - bits)) >> (64 - bits);
}

static int64_t primary(Evaluator *e) {
  int64_t v[3];
  if (accept(e, "min")) {
    arguments(e, v, 2);
    return v[0] < v[1] ? v[0] : v[1];
  }
  if (accept(e, "max")) {
    arguments(e, v, 2);
    return v[0] > v[1] ? v[0] : v[1];
  }
  if (accept(e, "select")) {
    arguments(e, v, 3);
    return v[0] >= 0 ? v[1] : v[2];
  }
  if (accept(e, "wrap"))
    return wrap(e);
  if (accept(e, "s"))
    return size(e);
  if (at_number(e))
    return number(e);
  arguments(e, v, 1);
  return v[0];
}

static int64_t factor(Evaluator *e) {
  if (!*e->at || e->depth == MAX_NESTING)
    return give_up(e, FORMULA_MALFORMED);
  e->depth++;
  e->at += strspn(e->at, " ");
  int64_t value = !at_number(e) && accept(e, "-") ? apply(e, '-', 0, factor(e)) : primary(e);
  e->depth--;
  return value;
}

static int64_t product(Evaluator *e) {
  int64_t value = factor(e);
  while (accept(e, "*") || accept(e, "/") || accept(e, "%")) {
    char op = e->at[-1];
    value = apply(e, op, value, factor(e));
  }
  return value;
}

static int64_t sum(Evaluator *e) {
  int64_t value = product(e);
  while (accept(e, "+") || accept(e, "-")) {
    char op = e->at[-1];
    value = apply(e, op, value, product(e));
  }
  return value;
}

FormulaStatus formula_evaluate(Formula formula, const int64_t *sizes, size_t size_count,
                               int64_t *value) {
  Evaluator e = {.at = formula, .sizes = sizes, .size_count = size_count};
  *value = sum(&e);
  return *e.at ? FORMULA_MALFORMED : e.status;
}

bool formula_is_size(Formula formula, size_t index) {
  Evaluator e = {.at = formula};
  return accept(&e, "s") && number(&e) == (int64_t)index && !*e.at;
}
