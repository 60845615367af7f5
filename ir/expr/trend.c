// Monotonicity: how an expression moves as one index variable counts up.
#include "ir/expr/node.h"

enum { LARGEST_COUNT = 1 << 30 };

// The ways in which an expression departs from a straight line, and what is known of its value
// there.
typedef enum Event {
  // A wrap or a 64-bit sum overflows. The floor holds in the run that leads up to that step, and
  // the ceiling in the run after it.
  EVENT_OVERFLOW,
  // The slope changes. The floor holds from a bend downward on, and the ceiling up to a bend
  // upward.
  EVENT_BEND,
  EVENT_COUNT
} Event;

// Zero means that the event cannot occur.
typedef struct Limit {
  bool may_occur;
  int64_t value;
} Limit;

// What may happen from one value of the index to the next. Zero is an expression that stays.
typedef struct Trend {
  bool may_rise, may_fall, may_jump; // where nothing overflows; a jump is a move by more than 1
  Limit floors[EVENT_COUNT], ceilings[EVENT_COUNT];
} Trend;

static const Trend unknown = {.may_rise = true,
                              .may_fall = true,
                              .may_jump = true,
                              .floors = {{true, INT64_MIN}, {true, INT64_MIN}},
                              .ceilings = {{true, INT64_MAX}, {true, INT64_MAX}}};

// By 0 or 1 at each step.
static bool moves_gently(const Trend *trend) {
  return !trend->may_fall && !trend->may_jump;
}

static bool may_overflow(const Trend *trend) {
  return trend->floors[EVENT_OVERFLOW].may_occur;
}

static void add_floor(Limit *low, int64_t value) {
  *low = (Limit){true, low->may_occur ? min_i64(low->value, value) : value};
}

static void add_ceiling(Limit *high, int64_t value) {
  *high = (Limit){true, high->may_occur ? max_i64(high->value, value) : value};
}

// Allows for all that `other` may do.
static void include(Trend *trend, Trend other) {
  trend->may_rise |= other.may_rise;
  trend->may_fall |= other.may_fall;
  trend->may_jump |= other.may_jump;
  for (Event event = 0; event < EVENT_COUNT; event++) {
    if (other.floors[event].may_occur)
      add_floor(&trend->floors[event], other.floors[event].value);
    if (other.ceilings[event].may_occur)
      add_ceiling(&trend->ceilings[event], other.ceilings[event].value);
  }
}

static Trend trend_of(const Expr *e, int index);

// A value that moves gently is near the top of its type before it overflows, and near the bottom
// after. Wrapping can lower it only if it may pass the top, and raise it only if it may pass the
// bottom.
static Trend wrapped(Trend trend, int bits, bool may_pass_top, bool may_pass_bottom) {
  if (!moves_gently(&trend))
    return unknown;
  for (Event event = 0; event < EVENT_COUNT; event++) {
    if (may_pass_top)
      trend.floors[event].value = INT64_MIN;
    if (may_pass_bottom)
      trend.ceilings[event].value = INT64_MAX;
  }
  int64_t top = INT64_MAX >> (64 - bits);
  add_floor(&trend.floors[EVENT_OVERFLOW], top - EXPR_LONGEST_RUN);
  add_ceiling(&trend.ceilings[EVENT_OVERFLOW], -top + EXPR_LONGEST_RUN);
  return trend;
}

static Trend trend_of_wrap(const Expr *e, int index) {
  const Expr *x = e->operands[0];
  return wrapped(trend_of(x, index), (int)e->number, x->max > e->max, x->min < e->min);
}

static Trend trend_of_sum(const Expr *e, int index) {
  Trend sum = {0};
  int moving = 0;
  for (int k = 0; k < e->operand_count; k++) {
    const Expr *term = e->operands[k];
    int64_t factor = e->factors[k];
    if (!expr_reads(term, index))
      continue;
    Trend trend = trend_of(term, index);
    if (may_overflow(&trend) && factor != 1)
      return unknown;
    // The other terms may be anywhere in their ranges.
    for (Event event = 0; event < EVENT_COUNT; event++) {
      int64_t *low = &trend.floors[event].value, *high = &trend.ceilings[event].value;
      *low = wrapping_add(e->min, wrapping_sub(*low, term->min));
      *high = wrapping_add(e->max, wrapping_sub(*high, term->max));
    }
    include(&sum,
            factor > 0 ? trend : (Trend){.may_rise = trend.may_fall, .may_fall = trend.may_rise});
    sum.may_jump |= moving++ > 0 || factor != 1;
  }
  return e->may_overflow ? wrapped(sum, 64, true, true) : sum;
}

// It bends where the operands cross, which is inside both their ranges.
static Trend trend_of_extreme(const Expr *e, int index) {
  Trend both = {0};
  const Expr *const *x = e->operands;
  if (e->kind == EXPR_MIN)
    add_floor(&both.floors[EVENT_BEND], max_i64(x[0]->min, x[1]->min));
  else
    add_ceiling(&both.ceilings[EVENT_BEND], min_i64(x[0]->max, x[1]->max));
  for (int k = 0; k < 2; k++) {
    Trend trend = trend_of(x[k], index);
    int64_t *low = &trend.floors[EVENT_OVERFLOW].value,
            *high = &trend.ceilings[EVENT_OVERFLOW].value;
    if (e->kind == EXPR_MIN)
      *low = min_i64(*low, x[1 - k]->min);
    else
      *high = max_i64(*high, x[1 - k]->max);
    include(&both, trend);
  }
  return both;
}

static Trend trend_of_quotient(const Expr *e, int index) {
  Trend trend = trend_of(e->operands[0], index);
  if (may_overflow(&trend) || expr_reads(e->operands[1], index))
    return unknown;
  trend.floors[EVENT_BEND] = unknown.floors[EVENT_BEND];
  trend.ceilings[EVENT_BEND] = unknown.ceilings[EVENT_BEND];
  return trend;
}

static Trend trend_of_select(const Expr *e, int index) {
  if (expr_reads(e->operands[0], index))
    return unknown;
  Trend trend = trend_of(e->operands[1], index);
  include(&trend, trend_of(e->operands[2], index));
  return trend;
}

static Trend trend_of_reader(const Expr *e, int index) {
  switch (e->kind) {
  case EXPR_INDEX: return (Trend){.may_rise = true};
  case EXPR_SUM: return trend_of_sum(e, index);
  case EXPR_MIN:
  case EXPR_MAX: return trend_of_extreme(e, index);
  case EXPR_DIV: return trend_of_quotient(e, index);
  case EXPR_SELECT: return trend_of_select(e, index);
  case EXPR_WRAP: return trend_of_wrap(e, index);
  case EXPR_CONSTANT:
  case EXPR_SIZE:
  case EXPR_LOAD:
  case EXPR_PRODUCT:
  case EXPR_MOD: break;
  }
  return unknown;
}

static Trend trend_of(const Expr *e, int index) {
  if (!expr_reads(e, index))
    return (Trend){0};
  Trend trend = trend_of_reader(e, index);
  for (Event event = 0; event < EVENT_COUNT; event++) {
    trend.floors[event].value = clamp_i64(trend.floors[event].value, e->min, e->max);
    trend.ceilings[event].value = clamp_i64(trend.ceilings[event].value, e->min, e->max);
  }
  return trend;
}

bool expr_never_falls(const Expr *e, int index) {
  Trend trend = trend_of(e, index);
  return !trend.may_fall && !may_overflow(&trend);
}

// A begin that is held down to `limit`, or an end that is held up to it, gives the same range
// without that.
static const Expr *without_clamp(ExprPool *pool, const Expr *e, ExprKind kind, const Expr *limit) {
  for (int k = 0; e->kind == kind && k < 2; k++)
    if (kind == EXPR_MIN ? expr_at_most(pool, limit, e->operands[k])
                         : expr_at_most(pool, e->operands[k], limit))
      return without_clamp(pool, e->operands[1 - k], kind, limit);
  return e;
}

// Whether the ranges are empty wherever the event occurs in a begin, or in an end.
static bool is_past_count(Limit low, const Expr *count) {
  return !low.may_occur || low.value >= count->max;
}

static bool is_before_zero(Limit high) {
  return !high.may_occur || high.value <= 0;
}

// With ends that move gently, neighbouring ranges that are not empty touch. So a gap needs empty
// ranges between others, as [min(i, 10), max(5, i - 20)) has. That takes both a begin that bends
// downward and an end that bends upward.
bool expr_ranges_leave_no_gap(ExprPool *pool, const Expr *begin, const Expr *end, const Expr *count,
                              int index) {
  if (!expr_reads(begin, index) || !expr_reads(end, index))
    return true;
  count = expr_min(pool, count, expr_constant(pool, LARGEST_COUNT));
  Trend first = trend_of(without_clamp(pool, begin, EXPR_MIN, count), index);
  Trend last = trend_of(without_clamp(pool, end, EXPR_MAX, expr_constant(pool, 0)), index);
  return moves_gently(&first) && moves_gently(&last) &&
         is_past_count(first.floors[EVENT_OVERFLOW], count) &&
         is_before_zero(last.ceilings[EVENT_OVERFLOW]) &&
         (is_past_count(first.floors[EVENT_BEND], count) ||
          is_before_zero(last.ceilings[EVENT_BEND]));
}
