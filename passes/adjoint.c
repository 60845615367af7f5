#include "passes/adjoint.h"

#include <string.h>

typedef struct Splitter {
  ExprPool *pool;
  const Expr *division; // of one index variable, by something that divides its extent
} Splitter;

static void find_division(void *data, const Expr *node) {
  Splitter *splitter = data;
  if (node->kind != EXPR_DIV && node->kind != EXPR_MOD)
    return;
  const Expr *index = node->operands[0], *divisor = node->operands[1];
  if (index->kind != EXPR_INDEX || divisor->indices || divisor->has_load)
    return;
  const Expr *extent = index->operands[0];
  if (expr_mul(splitter->pool, expr_div(splitter->pool, extent, divisor), divisor) == extent)
    splitter->division = node;
}

// Cuts digits in two until the place divides none of them.
static bool split_digits(ExprPool *pool, Adjoint *adjoint, Place *place) {
  for (int fresh = MAX_RANK; fresh + 2 <= EXPR_MAX_INDICES; fresh += 2) {
    Splitter splitter = {pool, NULL};
    for (int axis = 0; axis < adjoint->source->rank; axis++)
      expr_visit(place->index[axis], find_division, &splitter);
    if (!splitter.division)
      return true;
    if (adjoint->count == MAX_RANK)
      break;
    Digit *digit = adjoint->digits;
    while (digit->variable != splitter.division->operands[0]->number)
      digit++;
    const Expr *unit = splitter.division->operands[1], *values[EXPR_MAX_INDICES] = {0};
    const Expr *units = expr_div(pool, digit->extent, unit);
    values[digit->variable] = expr_add(pool, expr_mul(pool, expr_index(pool, fresh, units), unit),
                                       expr_index(pool, fresh + 1, unit));
    for (int axis = 0; axis < adjoint->source->rank; axis++)
      place->index[axis] = expr_substitute(pool, place->index[axis], values, EXPR_MAX_INDICES);
    memmove(digit + 1, digit, (size_t)(adjoint->digits + adjoint->count++ - digit) * sizeof *digit);
    digit[0] = (Digit){fresh, units, -1, NULL};
    digit[1] = (Digit){fresh + 1, unit, -1, NULL};
  }
  return false;
}

static bool find_steps(ExprPool *pool, Adjoint *adjoint, int axis, const Expr *index) {
  for (Digit *digit = adjoint->digits; digit < adjoint->digits + adjoint->count; digit++) {
    if (!expr_reads(index, digit->variable))
      continue;
    if (digit->axis >= 0 || !expr_linear_in(pool, index, digit->variable, &digit->step, &index) ||
        digit->step->indices || digit->step->has_load)
      return false;
    digit->axis = axis;
  }
  adjoint->starts[axis] = index;
  return !index->has_load;
}

// Lists an axis's digits before order[*first], finest last. Each must step over the finer ones.
static bool order_digits(ExprPool *pool, Adjoint *adjoint, int axis, int *first) {
  const Expr *covered = expr_constant(pool, 1);
  for (unsigned listed = 0; *first > 0;) {
    const Digit *next = NULL;
    for (int n = 0; n < adjoint->count; n++) {
      const Digit *digit = &adjoint->digits[n];
      if (digit->axis == axis && !(listed >> n & 1) &&
          (!next || digit->step == covered ||
           (next->step != covered && expr_at_most(pool, digit->step, next->step))))
        next = digit;
    }
    if (!next)
      break;
    if (!expr_at_most(pool, covered, next->step))
      return false;
    adjoint->is_dense &= next->step == covered;
    covered = expr_mul(pool, next->step, next->extent);
    adjoint->order[--*first] = (int)(next - adjoint->digits);
    listed |= 1U << adjoint->order[*first];
  }
  adjoint->is_dense &=
      covered == adjoint->source->dims[axis] && expr_equals(adjoint->starts[axis], 0);
  return true;
}

bool adjoint_find(Module *module, const Type *view, Place place, Adjoint *adjoint) {
  ExprPool *pool = module->exprs;
  *adjoint = (Adjoint){.source = place.tensor->type, .is_dense = true};
  for (int axis = 0; axis < view->rank; axis++)
    if (!expr_equals(view->dims[axis], 1))
      adjoint->digits[adjoint->count++] = (Digit){axis, view->dims[axis], -1, NULL};
  if (!split_digits(pool, adjoint, &place))
    return false;
  int first = adjoint->count;
  for (int axis = MAX_RANK - 1; axis >= 0; axis--)
    if (place.index[axis] && (!find_steps(pool, adjoint, axis, place.index[axis]) ||
                              !order_digits(pool, adjoint, axis, &first)))
      return false;
  for (int n = 0; n < adjoint->count; n++)
    if (adjoint->digits[n].axis < 0)
      adjoint->order[adjoint->broadcast_count++] = n;
  return true;
}

static Value *spread(Builder *b, const Adjoint *adjoint, Value *by_digit) {
  Module *module = b->function->module;
  ExprPool *pool = module->exprs;
  const Type *source = adjoint->source;
  Element element = by_digit->type->element;
  const Expr *zero = expr_constant(pool, 0), *margin = zero; // negative outside the view
  const Expr *digits[MAX_RANK], *rest[MAX_RANK];
  for (int axis = 0; axis < source->rank; axis++)
    rest[axis] = expr_sub(pool, expr_index(pool, axis, source->dims[axis]), adjoint->starts[axis]);
  for (int n = 0; n < adjoint->count; n++) {
    const Digit *digit = &adjoint->digits[adjoint->order[n]];
    const Expr *value = digits[adjoint->order[n]] =
        digit->axis < 0 ? zero : expr_div(pool, rest[digit->axis], digit->step);
    if (digit->axis < 0)
      continue;
    rest[digit->axis] = expr_mod(pool, rest[digit->axis], digit->step);
    const Expr *room = expr_sub(pool, expr_offset(pool, digit->extent, -1), value);
    margin = expr_min(pool, margin, expr_min(pool, value, room));
  }
  for (int axis = 0; axis < source->rank; axis++)
    margin = expr_min(pool, margin, expr_min(pool, rest[axis], expr_scale(pool, rest[axis], -1)));
  Builder inner;
  Op *map = begin_map(b, type_get(module, element, source->rank, source->dims), (Map){0}, &inner);
  Place place = place_behind_views(module, place_of_load(module, by_digit, digits));
  Value *is_inside = build_at_least(&inner, margin, zero);
  Value *loaded = build_load(&inner, place.tensor, place.index);
  Value *value = build_select(&inner, is_inside, loaded, build_float(&inner, element, 0));
  return build_yield(b, map, &value, 1);
}

Value *adjoint_apply(Builder *b, const Adjoint *adjoint, Value *gradient) {
  const Expr *extents[MAX_RANK];
  for (int n = 0; n < adjoint->count; n++)
    extents[n] = adjoint->digits[n].extent;
  gradient = reshape_to(b, gradient, adjoint->count, extents);
  for (int n = 0; n < adjoint->broadcast_count; n++)
    gradient = build_reduce(b, REDUCE_SUM, gradient, adjoint->order[n]);
  if (gradient && !adjoint->is_dense)
    return spread(b, adjoint, gradient);
  gradient = build_transpose(b, gradient, adjoint->order);
  return build_reshape(b, gradient, adjoint->source->rank, adjoint->source->dims);
}
