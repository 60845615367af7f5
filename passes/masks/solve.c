// Solves a comparison for the key.
//
// The side that does not read the key is evaluated as the graph does, wrapping and all. On the
// other side, a wrap is dropped where ranges prove it needless, and otherwise under a guard that
// holds when no key of the row wraps.
#include "passes/masks/predicate.h"

#include <string.h>

enum { MAX_BOUND_WEIGHT = EXPR_MAX_WEIGHT / 4 };

typedef struct Solver {
  Predicates *p;
  ExprPool *pool;
  Location location;
  const Expr *guard; // or NULL
  int first_atom;    // that a guarded comparison may share
} Solver;

static bool reads_key(const Expr *e) {
  return expr_reads(e, SCORE_KEY);
}

// The terms of e that read the key.
static const Expr *key_part(ExprPool *pool, const Expr *e) {
  if (e->kind != EXPR_SUM)
    return e;
  const Expr *part = expr_constant(pool, 0);
  for (int k = 0; k < e->operand_count; k++)
    if (reads_key(e->operands[k]))
      part = expr_add(pool, part, expr_scale(pool, e->operands[k], e->factors[k]));
  return part;
}

static void require_at_most(Solver *s, const Expr *low, const Expr *high) {
  low = with_clips(s->p, low);
  high = with_clips(s->p, high);
  if (expr_at_most(s->pool, low, high))
    return;
  const Expr *margin = expr_sub(s->pool, high, low);
  s->guard = s->guard ? expr_min(s->pool, s->guard, margin) : margin;
}

// Something equal to e wrapped to this width, for as long as the guard holds.
static const Expr *guard_sum(Solver *s, const Expr *e, int bits) {
  ExprPool *pool = s->pool;
  const Expr *moving = key_part(pool, e), *slope, *unused;
  if (!is_within(moving, FAR >> 8))
    return NULL;
  const Expr *lowest = expr_constant(pool, moving->min),
             *highest = expr_constant(pool, moving->max);
  if (expr_linear_in(pool, moving, SCORE_KEY, &slope, &unused) && expr_is_constant(slope)) {
    const Expr *last = expr_offset(pool, s->p->indices[SCORE_KEY_COUNT], -1);
    *(slope->number > 0 ? &highest : &lowest) = expr_mul(pool, slope, last);
  }
  const Expr *rest = expr_sub(pool, e, moving);
  // A guard on the plain sum is the easier one to prove, and the wrapped sum passes more often.
  if (rest->has_load || !is_within(rest, FAR / 2))
    rest = held_within(pool, expr_wrap(pool, rest, bits), FAR / 2);
  int64_t max = bits < 64 ? (INT64_C(1) << (bits - 1)) - 1 : FAR / 4;
  require_at_most(s, expr_constant(pool, -max - 1), expr_add(pool, rest, lowest));
  require_at_most(s, expr_add(pool, rest, highest), expr_constant(pool, max));
  return expr_add(pool, moving, rest);
}

// e with no wrap around the key, or NULL.
static const Expr *unwrap(Solver *s, const Expr *e) {
  ExprPool *pool = s->pool;
  if (!reads_key(e) || e->kind == EXPR_INDEX)
    return e;
  if (e->kind == EXPR_SUM) {
    const Expr *sum = expr_constant(pool, e->number);
    for (int k = 0; k < e->operand_count; k++) {
      const Expr *term = unwrap(s, e->operands[k]);
      if (!term)
        return NULL;
      sum = expr_add(pool, sum, expr_scale(pool, term, e->factors[k]));
    }
    return is_within(sum, FAR - 1) ? sum : guard_sum(s, sum, 64);
  }
  const Expr *x[MAX_RANK] = {e, e, e};
  for (int k = 0; k < e->operand_count; k++)
    if (!(x[k] = unwrap(s, e->operands[k])))
      return NULL;
  switch (e->kind) {
  case EXPR_MIN: return expr_min(pool, x[0], x[1]);
  case EXPR_MAX: return expr_max(pool, x[0], x[1]);
  case EXPR_DIV: return expr_div(pool, x[0], x[1]);
  case EXPR_SELECT: return expr_select(pool, x[0], x[1], x[2]);
  case EXPR_WRAP: {
    const Expr *actual = with_clips(s->p, x[0]);
    return expr_wrap(pool, actual, (int)e->number) == actual ? x[0]
                                                             : guard_sum(s, x[0], (int)e->number);
  }
  default: return NULL;
  }
}

Truth truth_of_bit(int bit) {
  uint64_t pattern = 0;
  for (int assignment = 0; assignment < 64; assignment++)
    pattern |= (uint64_t)(assignment >> bit & 1) << assignment;
  Truth truth;
  for (size_t word = 0; word < COUNT_OF(truth.bits); word++)
    truth.bits[word] = (word * 64 >> bit & 1) ? UINT64_MAX : pattern;
  return truth;
}

static void negate(Truth *truth) {
  for (size_t k = 0; k < COUNT_OF(truth->bits); k++)
    truth->bits[k] = ~truth->bits[k];
}

static bool solve_atom(Solver *s, bool is_on_key, const Expr *threshold, Truth *truth) {
  Predicates *p = s->p;
  const Expr *actual = with_clips(p, threshold);
  if (!is_within(threshold, 4 * FAR) || actual->weight > MAX_BOUND_WEIGHT)
    return false;
  if (!is_on_key && (threshold->min >= 0 || threshold->max < 0)) {
    memset(truth, threshold->min >= 0 ? 0xff : 0, sizeof *truth);
    return true;
  }
  int k = s->guard ? s->first_atom : 0;
  while (k < p->atom_count && (p->atoms[k].threshold != threshold ||
                               p->atoms[k].reads_key != is_on_key || p->atoms[k].guard))
    k++;
  if (k == p->atom_limit)
    return false;
  if (k == p->atom_count)
    p->atoms[p->atom_count++] =
        (Atom){.reads_key = is_on_key, .threshold = threshold, .location = s->location};
  *truth = truth_of_bit(k);
  return true;
}

static bool solve(Solver *s, const Expr *e, const Expr *least, Truth *truth);

static bool solve_sum(Solver *s, const Expr *e, const Expr *least, Truth *truth) {
  ExprPool *pool = s->pool;
  const Expr *moving = key_part(pool, e);
  if (moving->kind == EXPR_SUM && moving->operand_count > 1)
    return false;
  const Expr *term = moving->kind == EXPR_SUM ? moving->operands[0] : moving;
  int64_t factor = moving->kind == EXPR_SUM ? moving->factors[0] : 1;
  const Expr *rest = expr_sub(pool, e, moving);
  if (factor < -INT32_MAX || factor > INT32_MAX || !is_within(rest, 3 * FAR))
    return false;
  if (factor > 0)
    return solve(s, term,
                 expr_ceil_div(pool, expr_sub(pool, least, rest), expr_constant(pool, factor)),
                 truth);
  const Expr *most = expr_div(pool, expr_sub(pool, rest, least), expr_constant(pool, -factor));
  bool is_solved = solve(s, term, expr_offset(pool, most, 1), truth);
  negate(truth);
  return is_solved;
}

static bool solve_quotient(Solver *s, const Expr *e, const Expr *least, Truth *truth) {
  ExprPool *pool = s->pool;
  const Expr *divisor = expr_max(pool, e->operands[1], expr_constant(pool, 1));
  if (reads_key(divisor) || !is_within(e, FAR))
    return false;
  if (least->max <= e->min || least->min > e->max)
    return solve_atom(s, false, expr_constant(pool, least->min > e->max ? -1 : 0), truth);
  if (!is_within(expr_mul(pool, least, divisor), FAR))
    least = expr_clamp(pool, least, expr_constant(pool, e->min), expr_constant(pool, e->max + 1));
  return solve(s, e->operands[0], expr_mul(pool, least, divisor), truth);
}

static bool solve_choice(Solver *s, const Expr *e, const Expr *least, Truth *truth) {
  const Expr *const *x = e->operands + e->operand_count - 2;
  Truth test = {0}, other;
  if (e->kind == EXPR_SELECT && !solve(s, e->operands[0], expr_constant(s->pool, 0), &test))
    return false;
  if (!solve(s, x[0], least, truth) || !solve(s, x[1], least, &other))
    return false;
  for (size_t k = 0; k < COUNT_OF(truth->bits); k++) {
    uint64_t a = truth->bits[k], b = other.bits[k], chooses_a = test.bits[k];
    truth->bits[k] = e->kind == EXPR_MIN   ? a & b
                     : e->kind == EXPR_MAX ? a | b
                                           : (chooses_a & a) | (~chooses_a & b);
  }
  return true;
}

// e >= least, which does not read the key.
static bool solve(Solver *s, const Expr *e, const Expr *least, Truth *truth) {
  if (!is_within(least, 3 * FAR) || least->weight > MAX_BOUND_WEIGHT)
    return false;
  if (!reads_key(e)) {
    const Expr *distance =
        is_within(e, 3 * FAR) ? expr_sub(s->pool, e, least) : signed_distance(s->pool, e, least);
    return distance && solve_atom(s, false, distance, truth);
  }
  switch (e->kind) {
  case EXPR_INDEX: return solve_atom(s, true, least, truth);
  case EXPR_SUM: return solve_sum(s, e, least, truth);
  case EXPR_DIV: return solve_quotient(s, e, least, truth);
  case EXPR_MIN:
  case EXPR_MAX:
  case EXPR_SELECT: return solve_choice(s, e, least, truth);
  default: return false;
  }
}

// Where the guard fails only the comparison itself is known, so it has to be one atom.
static bool attach_guard(Solver *s, Comparison comparison, const Truth *truth) {
  Predicates *p = s->p;
  if (p->atom_count != s->first_atom + 1 || !comparison.left || s->guard->weight > MAX_BOUND_WEIGHT)
    return false;
  Atom *atom = &p->atoms[s->first_atom];
  atom->guard = s->guard;
  atom->comparison = comparison;
  atom->is_opposite = truth_at(truth, 0);
  return atom->reads_key && truth_at(truth, 1U << s->first_atom) != atom->is_opposite;
}

bool solve_comparison(Predicates *p, Comparison comparison, const Expr *x, const Expr *y,
                      Location location, Truth *truth) {
  Solver s = {.p = p, .pool = p->pool, .location = location, .first_atom = p->atom_count};
  x = unwrap(&s, x);
  y = unwrap(&s, y);
  const Expr *distance = x && y ? signed_distance(s.pool, x, y) : NULL;
  *truth = (Truth){0};
  if (distance && solve(&s, distance, expr_constant(s.pool, comparison.is_strict), truth) &&
      (!s.guard || attach_guard(&s, comparison, truth)))
    return true;
  p->atom_count = s.first_atom;
  return false;
}
