// The graph's integer ops as expressions.
#ifndef ATTN_PASSES_INTEGER_H
#define ATTN_PASSES_INTEGER_H

#include "ir/ir.h"

// Integers are held within this on their way to a bound. It is far beyond any key, and leaves room
// to add a few of them.
#define FAR (INT64_C(1) << 60)

static inline bool is_within(const Expr *e, int64_t limit) {
  return e->min >= -limit && e->max <= limit;
}
const Expr *held_within(ExprPool *pool, const Expr *e, int64_t limit);
// x - y, or something of the same sign that cannot overflow; NULL if there is none.
const Expr *signed_distance(ExprPool *pool, const Expr *x, const Expr *y);

// e as a value of this integer type, or NULL.
const Expr *wrapped_to(ExprPool *pool, const Expr *e, Element element);
// The op's result before it wraps to its type, or NULL if no expression gives that.
const Expr *integer_op_expr(ExprPool *pool, const Op *op, const Expr *const *x);

#endif
