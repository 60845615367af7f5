// Sums, products, quotients and remainders, kept in a normal form.
#include "ir/expr/node.h"

enum { USUAL_TERMS = 16 };

// A sum being gathered, with its terms in order.
typedef struct Sum {
  ExprPool *pool;
  int64_t constant;
  int count, capacity;
  const Expr **terms;
  int64_t *factors;
  const Expr *usual_terms[USUAL_TERMS];
  int64_t usual_factors[USUAL_TERMS];
} Sum;

static void sum_start(Sum *sum, ExprPool *pool) {
  *sum = (Sum){.pool = pool, .capacity = USUAL_TERMS};
  sum->terms = sum->usual_terms;
  sum->factors = sum->usual_factors;
}

static void sum_grow(Sum *sum) {
  sum->capacity *= 2;
  const Expr **terms = NEW(sum->pool->arena, const Expr *, sum->capacity);
  int64_t *factors = NEW(sum->pool->arena, int64_t, sum->capacity);
  for (int k = 0; k < sum->count; k++) {
    terms[k] = sum->terms[k];
    factors[k] = sum->factors[k];
  }
  sum->terms = terms;
  sum->factors = factors;
}

static void sum_add_term(Sum *sum, const Expr *term, int64_t factor) {
  for (int k = 0; k < sum->count; k++)
    if (sum->terms[k] == term) {
      sum->factors[k] = wrapping_add(sum->factors[k], factor);
      return;
    }
  if (sum->count == sum->capacity)
    sum_grow(sum);
  int at = sum->count++;
  for (; at > 0 && expr_compare(sum->terms[at - 1], term) > 0; at--) {
    sum->terms[at] = sum->terms[at - 1];
    sum->factors[at] = sum->factors[at - 1];
  }
  sum->terms[at] = term;
  sum->factors[at] = factor;
}

static void sum_add(Sum *sum, const Expr *e, int64_t factor) {
  sum->constant = wrapping_add(sum->constant, wrapping_mul(expr_constant_term(e), factor));
  for (int k = 0; k < expr_term_count(e); k++)
    sum_add_term(sum, expr_term(e, k), wrapping_mul(expr_factor(e, k), factor));
}

// What `high` * c + x % c comes to, when `high` is x / c or (x / c) % e.
static const Expr *joined_digits(ExprPool *pool, const Expr *remainder, const Expr *high,
                                 int64_t *weight) {
  const Expr *x = remainder->operands[0], *c = remainder->operands[1];
  const Expr *quotient = expr_div(pool, x, c);
  if (!expr_is_constant(c)) {
    const Expr *whole = expr_mul(pool, quotient, c);
    if (expr_term_count(whole) != 1 || expr_constant_term(whole) || expr_term(whole, 0) != high)
      return NULL;
    *weight = expr_factor(whole, 0);
    return x;
  }
  *weight = c->number;
  if (high == quotient)
    return x;
  int64_t modulus;
  if (high->kind == EXPR_MOD && high->operands[0] == quotient &&
      expr_is_constant(high->operands[1]) &&
      !__builtin_mul_overflow(c->number, high->operands[1]->number, &modulus))
    return expr_mod(pool, x, expr_constant(pool, modulus));
  return NULL;
}

// Undoes a reshape's split of an index into digits.
static bool sum_join_digits(Sum *sum) {
  for (int low = 0; low < sum->count; low++) {
    int64_t factor = sum->factors[low];
    if (sum->terms[low]->kind != EXPR_MOD || !factor)
      continue;
    for (int high = 0; high < sum->count; high++) {
      ExprKind kind = sum->terms[high]->kind;
      if (high == low || (kind != EXPR_DIV && kind != EXPR_MOD && kind != EXPR_PRODUCT))
        continue;
      int64_t weight;
      const Expr *joined = joined_digits(sum->pool, sum->terms[low], sum->terms[high], &weight);
      if (joined && sum->factors[high] && sum->factors[high] == wrapping_mul(factor, weight)) {
        sum->factors[low] = sum->factors[high] = 0;
        sum_add(sum, joined, factor);
        return true;
      }
    }
  }
  return false;
}

static const Expr *sum_finish(Sum *sum) {
  while (sum->count <= USUAL_TERMS && sum_join_digits(sum)) {
  }
  int count = 0;
  for (int k = 0; k < sum->count; k++)
    if (sum->factors[k]) {
      sum->terms[count] = sum->terms[k];
      sum->factors[count++] = sum->factors[k];
    }
  if (count == 0)
    return expr_constant(sum->pool, sum->constant);
  if (count == 1 && sum->factors[0] == 1 && sum->constant == 0)
    return sum->terms[0];
  return expr_node(sum->pool, (Expr){.kind = EXPR_SUM,
                                     .number = sum->constant,
                                     .operand_count = count,
                                     .operands = sum->terms,
                                     .factors = sum->factors});
}

static const Expr *combine(ExprPool *pool, const Expr *a, int64_t a_factor, const Expr *b,
                           int64_t b_factor) {
  Sum sum;
  sum_start(&sum, pool);
  sum_add(&sum, a, a_factor);
  if (b)
    sum_add(&sum, b, b_factor);
  return sum_finish(&sum);
}

const Expr *expr_add(ExprPool *pool, const Expr *a, const Expr *b) {
  return combine(pool, a, 1, b, 1);
}

const Expr *expr_sub(ExprPool *pool, const Expr *a, const Expr *b) {
  return combine(pool, a, 1, b, -1);
}

const Expr *expr_offset(ExprPool *pool, const Expr *a, int64_t number) {
  return expr_add(pool, a, expr_constant(pool, number));
}

const Expr *expr_scale(ExprPool *pool, const Expr *a, int64_t factor) {
  return combine(pool, a, factor, NULL, 0);
}

// Products are lists in order, nested to the right.
static const Expr *first_factor(const Expr *term) {
  return term->kind == EXPR_PRODUCT ? term->operands[0] : term;
}

static const Expr *multiply_terms(ExprPool *pool, const Expr *a, const Expr *b) {
  if (expr_compare(first_factor(a), first_factor(b)) > 0)
    return multiply_terms(pool, b, a);
  const Expr *rest = a->kind == EXPR_PRODUCT ? multiply_terms(pool, a->operands[1], b) : b;
  return expr_pair(pool, EXPR_PRODUCT, first_factor(a), rest);
}

const Expr *expr_mul(ExprPool *pool, const Expr *a, const Expr *b) {
  Sum sum;
  sum_start(&sum, pool);
  sum_add(&sum, b, expr_constant_term(a));
  for (int k = 0; k < expr_term_count(a); k++) {
    sum_add_term(&sum, expr_term(a, k), wrapping_mul(expr_factor(a, k), expr_constant_term(b)));
    for (int n = 0; n < expr_term_count(b); n++)
      sum_add_term(&sum, multiply_terms(pool, expr_term(a, k), expr_term(b, n)),
                   wrapping_mul(expr_factor(a, k), expr_factor(b, n)));
  }
  return sum_finish(&sum);
}

// term / divisor when every factor of the one is in the other, or else NULL.
static const Expr *cancel_factors(ExprPool *pool, const Expr *term, const Expr *divisor) {
  if (term == divisor)
    return expr_constant(pool, 1);
  if (term->kind != EXPR_PRODUCT)
    return NULL;
  if (term->operands[0] == divisor)
    return term->operands[1];
  if (term->operands[0] == first_factor(divisor))
    return cancel_factors(pool, term->operands[1], divisor->operands[1]);
  const Expr *rest = cancel_factors(pool, term->operands[1], divisor);
  return rest ? expr_mul(pool, term->operands[0], rest) : NULL;
}

// a = whole * divisor + rest.
typedef struct Split {
  const Expr *whole, *rest;
} Split;

// Takes out the terms that are plainly multiples of factor * symbol. The symbol may be NULL.
static Split split_multiples(ExprPool *pool, const Expr *a, int64_t factor, const Expr *symbol) {
  Sum whole, rest;
  sum_start(&whole, pool);
  sum_start(&rest, pool);
  int64_t constant = expr_constant_term(a);
  whole.constant = symbol ? 0 : floor_div(constant, factor);
  rest.constant = symbol ? constant : floor_mod(constant, factor);
  for (int k = 0; k < expr_term_count(a); k++) {
    const Expr *term = expr_term(a, k);
    const Expr *quotient = symbol ? cancel_factors(pool, term, symbol) : term;
    if (quotient && expr_factor(a, k) % factor == 0)
      sum_add(&whole, quotient, expr_factor(a, k) / factor);
    else
      sum_add_term(&rest, term, expr_factor(a, k));
  }
  Split split = {sum_finish(&whole), sum_finish(&rest)};
  if (expr_is_exact(a) && expr_is_exact(split.whole) && expr_is_exact(split.rest))
    return split;
  return (Split){expr_constant(pool, 0), a};
}

static const Expr *divide_by_constant(ExprPool *pool, ExprKind kind, const Expr *a, int64_t b);

// Divides an `a` that has no plain multiples of b left in it.
static const Expr *divide_rest(ExprPool *pool, ExprKind kind, const Expr *a, int64_t b) {
  int64_t low = floor_div(a->min, b);
  if (low == floor_div(a->max, b))
    return kind == EXPR_DIV ? expr_constant(pool, low)
                            : expr_offset(pool, a, wrapping_mul(low, -b));
  if (kind == EXPR_MOD && a->multiple_of % b == 0)
    return expr_constant(pool, 0);
  // g * x + y, where g divides b and 0 <= y < g: only x takes part.
  for (int k = 0; k < expr_term_count(a); k++) {
    int64_t g = common_divisor(b, expr_factor(a, k));
    if (g == 1)
      continue;
    Split split = split_multiples(pool, a, g, NULL);
    if (split.rest->min < 0 || split.rest->max >= g)
      continue;
    const Expr *x = divide_by_constant(pool, kind, split.whole, b / g);
    return kind == EXPR_DIV ? x : combine(pool, x, g, split.rest, 1);
  }
  if ((a->kind == EXPR_DIV || a->kind == EXPR_MOD) && expr_is_constant(a->operands[1])) {
    int64_t inner = a->operands[1]->number, both;
    if (a->kind == EXPR_DIV && kind == EXPR_DIV && !__builtin_mul_overflow(inner, b, &both))
      return divide_by_constant(pool, EXPR_DIV, a->operands[0], both);
    if (a->kind == EXPR_MOD && inner % b == 0) {
      const Expr *x = divide_by_constant(pool, kind, a->operands[0], b);
      return kind == EXPR_MOD ? x : divide_by_constant(pool, EXPR_MOD, x, inner / b);
    }
  }
  return expr_pair(pool, kind, a, expr_constant(pool, b));
}

static const Expr *divide_by_constant(ExprPool *pool, ExprKind kind, const Expr *a, int64_t b) {
  if (b <= 1)
    return kind == EXPR_DIV ? a : expr_constant(pool, 0);
  Split split = split_multiples(pool, a, b, NULL);
  const Expr *rest = divide_rest(pool, kind, split.rest, b);
  return kind == EXPR_DIV ? expr_add(pool, split.whole, rest) : rest;
}

static const Expr *divide(ExprPool *pool, ExprKind kind, const Expr *a, const Expr *b) {
  if (expr_is_constant(b) || b->max <= 1)
    return divide_by_constant(pool, kind, a, b->max);
  // A divisor made of sizes is 0 only where a tensor is empty, and any answer serves there.
  if (!b->has_load && !b->indices && b->min >= 0 && expr_term_count(b) == 1 &&
      !expr_constant_term(b) && expr_factor(b, 0) > 0) {
    Split split = split_multiples(pool, a, expr_factor(b, 0), expr_term(b, 0));
    if (split.rest->min >= 0 &&
        (split.rest->max == 0 || expr_at_most(pool, expr_offset(pool, split.rest, 1), b)))
      return kind == EXPR_DIV ? split.whole : split.rest;
    if (a->kind != EXPR_SUM || split.rest != a)
      return kind == EXPR_DIV ? expr_add(pool, split.whole, expr_pair(pool, kind, split.rest, b))
                              : expr_pair(pool, kind, split.rest, b);
  }
  return expr_equals(a, 0) ? a : expr_pair(pool, kind, a, b);
}

const Expr *expr_div(ExprPool *pool, const Expr *a, const Expr *b) {
  return divide(pool, EXPR_DIV, a, b);
}

const Expr *expr_mod(ExprPool *pool, const Expr *a, const Expr *b) {
  return divide(pool, EXPR_MOD, a, b);
}

const Expr *expr_ceil_div(ExprPool *pool, const Expr *a, const Expr *b) {
  const Expr *divisor = expr_max(pool, b, expr_constant(pool, 1));
  return expr_div(pool, expr_add(pool, a, expr_offset(pool, divisor, -1)), divisor);
}

const Expr *expr_wrap(ExprPool *pool, const Expr *a, int bits) {
  INVARIANT(arena_context(pool->arena), bits >= 1);
  if (bits >= 64 || (wrap_to_bits(a->min, bits) == a->min && wrap_to_bits(a->max, bits) == a->max))
    return a;
  Sum sum;
  sum_start(&sum, pool);
  sum.constant = wrap_to_bits(expr_constant_term(a), bits);
  for (int k = 0; k < expr_term_count(a); k++) {
    const Expr *term = expr_term(a, k);
    bool is_absorbed = term->kind == EXPR_WRAP && term->number >= bits;
    sum_add(&sum, is_absorbed ? term->operands[0] : term, wrap_to_bits(expr_factor(a, k), bits));
  }
  const Expr *reduced = sum_finish(&sum);
  if (reduced != a)
    return expr_wrap(pool, reduced, bits);
  return expr_node(pool,
                   (Expr){.kind = EXPR_WRAP, .number = bits, .operand_count = 1, .operands = &a});
}

bool expr_linear_in(ExprPool *pool, const Expr *e, int index, const Expr **slope,
                    const Expr **rest) {
  Sum with, without;
  sum_start(&with, pool);
  sum_start(&without, pool);
  without.constant = expr_constant_term(e);
  for (int k = 0; k < expr_term_count(e); k++) {
    const Expr *term = expr_term(e, k), *list = term;
    if (!expr_reads(term, index)) {
      sum_add_term(&without, term, expr_factor(e, k));
      continue;
    }
    while (!expr_reads(first_factor(list), index))
      list = list->operands[1];
    if (first_factor(list)->kind != EXPR_INDEX)
      return false;
    const Expr *coefficient = cancel_factors(pool, term, first_factor(list));
    if (!coefficient || expr_reads(coefficient, index))
      return false;
    sum_add(&with, coefficient, expr_factor(e, k));
  }
  *slope = sum_finish(&with);
  *rest = sum_finish(&without);
  return true;
}
