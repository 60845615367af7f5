// Proofs that one expression is at most another, and the choices that they simplify.
#include "ir/expr/node.h"

// A proof gives up after this many steps, so that its cost does not depend on the input.
enum { PROOF_STEPS = 48 };

static bool prove(ExprPool *pool, const Expr *a, const Expr *b, int *steps);

// Something that a term never exceeds, in terms of sizes, or NULL.
static const Expr *symbolic_limit(ExprPool *pool, const Expr *term) {
  if (term->kind == EXPR_INDEX)
    return expr_offset(pool, term->operands[0], -1);
  if (term->kind == EXPR_MOD && !term->operands[1]->has_load && term->operands[1]->min >= 0 &&
      term->operands[0]->indices && !term->operands[1]->indices)
    return expr_offset(pool, term->operands[1], -1);
  if (term->kind == EXPR_DIV && expr_is_constant(term->operands[1])) {
    const Expr *limit = symbolic_limit(pool, term->operands[0]);
    return limit ? expr_div(pool, limit, term->operands[1]) : NULL;
  }
  if (term->kind == EXPR_PRODUCT && term->operands[0]->min >= 0 && term->operands[1]->min >= 0) {
    const Expr *limit = symbolic_limit(pool, term->operands[0]);
    return limit ? expr_mul(pool, limit, term->operands[1]) : NULL;
  }
  return NULL;
}

// Tries the sum with its term k replaced.
static bool prove_with(ExprPool *pool, const Expr *sum, int k, const Expr *replacement,
                       int *steps) {
  const Expr *change = expr_sub(pool, replacement, expr_term(sum, k));
  const Expr *changed = expr_add(pool, sum, expr_scale(pool, change, expr_factor(sum, k)));
  return expr_is_exact(change) && prove(pool, expr_constant(pool, 0), changed, steps);
}

static bool prove_not_negative(ExprPool *pool, const Expr *sum, int *steps) {
  if (sum->min >= 0)
    return true;
  for (int k = 0; k < expr_term_count(sum); k++) {
    const Expr *term = expr_term(sum, k);
    bool is_subtracted = expr_factor(sum, k) < 0;
    if (term->kind == EXPR_MIN || term->kind == EXPR_MAX) {
      bool either_will_do = (term->kind == EXPR_MIN) == is_subtracted;
      bool first = prove_with(pool, sum, k, term->operands[0], steps);
      if (either_will_do ? first || prove_with(pool, sum, k, term->operands[1], steps)
                         : first && prove_with(pool, sum, k, term->operands[1], steps))
        return true;
      continue;
    }
    const Expr *limit = is_subtracted && sum->has_size ? symbolic_limit(pool, term) : NULL;
    if (limit && limit->has_size && prove_with(pool, sum, k, limit, steps))
      return true;
  }
  return false;
}

static bool prove(ExprPool *pool, const Expr *a, const Expr *b, int *steps) {
  if (!expr_is_exact(b) || !expr_is_exact(a))
    return a == b;
  if (a == b || a->max <= b->min)
    return true;
  if (a->min > b->max || --*steps < 0)
    return false;
  if (a->kind == EXPR_MAX)
    return prove(pool, a->operands[0], b, steps) && prove(pool, a->operands[1], b, steps);
  if (b->kind == EXPR_MIN)
    return prove(pool, a, b->operands[0], steps) && prove(pool, a, b->operands[1], steps);
  for (int k = 0; k < 2; k++)
    if ((a->kind == EXPR_MIN && prove(pool, a->operands[k], b, steps)) ||
        (b->kind == EXPR_MAX && prove(pool, a, b->operands[k], steps)))
      return true;
  int64_t unused;
  if (__builtin_sub_overflow(expr_constant_term(b), expr_constant_term(a), &unused))
    return false;
  const Expr *difference = expr_sub(pool, b, a);
  return expr_is_exact(difference) && prove_not_negative(pool, difference, steps);
}

bool expr_at_most(ExprPool *pool, const Expr *a, const Expr *b) {
  int steps = PROOF_STEPS;
  return a->max <= b->min || prove(pool, a, b, &steps);
}

static bool prevails(ExprPool *pool, ExprKind kind, const Expr *a, const Expr *b) {
  return kind == EXPR_MIN ? expr_at_most(pool, a, b) : expr_at_most(pool, b, a);
}

static const Expr *extreme(ExprPool *pool, ExprKind kind, const Expr *a, const Expr *b) {
  if (expr_compare(a, b) > 0)
    return extreme(pool, kind, b, a);
  if (prevails(pool, kind, b, a))
    return b;
  if (prevails(pool, kind, a, b))
    return a;
  for (int k = 0; k < 2; k++) {
    if (a->kind == kind && prevails(pool, kind, b, a->operands[k]))
      return extreme(pool, kind, a->operands[1 - k], b);
    if (b->kind == kind && prevails(pool, kind, a, b->operands[k]))
      return extreme(pool, kind, a, b->operands[1 - k]);
  }
  return expr_pair(pool, kind, a, b);
}

const Expr *expr_min(ExprPool *pool, const Expr *a, const Expr *b) {
  return extreme(pool, EXPR_MIN, a, b);
}

const Expr *expr_max(ExprPool *pool, const Expr *a, const Expr *b) {
  return extreme(pool, EXPR_MAX, a, b);
}

const Expr *expr_clamp(ExprPool *pool, const Expr *a, const Expr *low, const Expr *high) {
  // A clamp is not repeated, even where its ends may cross.
  if (a->kind == EXPR_MAX && a->operands[1] == low && expr_at_most(pool, a->operands[0], high))
    return a;
  return expr_max(pool, expr_min(pool, a, high), low);
}

const Expr *expr_select(ExprPool *pool, const Expr *test, const Expr *not_negative,
                        const Expr *negative) {
  if (not_negative == negative || expr_at_most(pool, expr_constant(pool, 0), test))
    return not_negative;
  if (expr_at_most(pool, test, expr_constant(pool, -1)))
    return negative;
  const Expr *operands[] = {test, not_negative, negative};
  return expr_node(pool, (Expr){.kind = EXPR_SELECT, .operand_count = 3, .operands = operands});
}
