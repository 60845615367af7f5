// What the files that implement expr.h share.
#ifndef ATTN_IR_EXPR_NODE_H
#define ATTN_IR_EXPR_NODE_H

#include "ir/expr/expr.h"

struct ExprPool {
  Arena *arena;
  Table nodes;
};

// Interns a node as it stands, with no simplification, and works out what is known of it.
const Expr *expr_node(ExprPool *pool, Expr node);
const Expr *expr_pair(ExprPool *pool, ExprKind kind, const Expr *a, const Expr *b);
// A total order by structure, so that a sum reads the same however it was built.
int expr_compare(const Expr *a, const Expr *b);

// Every expression is a constant plus terms: one that is no sum is its own only term.
static inline int expr_term_count(const Expr *e) {
  return e->kind == EXPR_SUM ? e->operand_count : e->kind != EXPR_CONSTANT;
}
static inline const Expr *expr_term(const Expr *e, int k) {
  return e->kind == EXPR_SUM ? e->operands[k] : e;
}
static inline int64_t expr_factor(const Expr *e, int k) {
  return e->kind == EXPR_SUM ? e->factors[k] : 1;
}
static inline int64_t expr_constant_term(const Expr *e) {
  return e->kind == EXPR_SUM || e->kind == EXPR_CONSTANT ? e->number : 0;
}

// Whether the rules of ordinary arithmetic hold. Positions in tensors of run-time size have no
// useful range, but they fit because the tensors do.
static inline bool expr_is_exact(const Expr *e) {
  return !e->may_overflow || (e->has_size && !e->has_load);
}

static inline int64_t wrapping_add(int64_t a, int64_t b) {
  return (int64_t)((uint64_t)a + (uint64_t)b);
}
static inline int64_t wrapping_sub(int64_t a, int64_t b) {
  return (int64_t)((uint64_t)a - (uint64_t)b);
}
static inline int64_t wrapping_mul(int64_t a, int64_t b) {
  return (int64_t)((uint64_t)a * (uint64_t)b);
}
static inline int64_t wrap_to_bits(int64_t a, int bits) {
  return (int64_t)((uint64_t)a << (64 - bits)) >> (64 - bits);
}
static inline int64_t floor_div(int64_t a, int64_t b) {
  return b < 1 ? a : a / b - (a % b < 0);
}
static inline int64_t floor_mod(int64_t a, int64_t b) {
  return b < 1 ? 0 : a % b + (a % b < 0 ? b : 0);
}
int64_t common_divisor(int64_t a, int64_t b);

#endif
