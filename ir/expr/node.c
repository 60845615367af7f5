// Interning of expressions, and the range and divisibility of each node.
#include "ir/expr/node.h"

#include <string.h>

ExprPool *expr_pool_create(Arena *arena) {
  ExprPool *pool = NEW(arena, ExprPool, 1);
  pool->arena = arena;
  pool->nodes.arena = arena;
  return pool;
}

int64_t common_divisor(int64_t a, int64_t b) {
  uint64_t x = a < 0 ? -(uint64_t)a : (uint64_t)a, y = b < 0 ? -(uint64_t)b : (uint64_t)b;
  while (y) {
    uint64_t rest = x % y;
    x = y;
    y = rest;
  }
  return x > INT64_MAX ? INT64_C(1) << 62 : (int64_t)x;
}

static void set_range(Expr *e, int64_t min, int64_t max) {
  e->min = min;
  e->max = max;
}

static void set_range_of_width(Expr *e, int bits) {
  int64_t max = (int64_t)((UINT64_C(1) << (bits - 1)) - 1);
  set_range(e, -max - 1, max);
}

// Adds the range of [a_min, a_max] * b to e's.
static void add_product_range(Expr *e, int64_t a_min, int64_t a_max, const Expr *b) {
  int64_t low = INT64_MAX, high = INT64_MIN;
  for (int corner = 0; corner < 4; corner++) {
    int64_t value;
    e->may_overflow |=
        __builtin_mul_overflow(corner & 1 ? a_max : a_min, corner & 2 ? b->max : b->min, &value);
    low = min_i64(low, value);
    high = max_i64(high, value);
  }
  e->may_overflow |= __builtin_add_overflow(e->min, low, &e->min);
  e->may_overflow |= __builtin_add_overflow(e->max, high, &e->max);
}

static int64_t product_multiple(int64_t a, int64_t b) {
  int64_t product;
  return __builtin_mul_overflow(a, b, &product) ? common_divisor(a, 0) : common_divisor(product, 0);
}

static int64_t power_of_two_part(int64_t multiple) {
  return multiple & -multiple;
}

static void describe_arithmetic(Expr *e) {
  const Expr *const *x = e->operands;
  bool never_negative = e->number >= 0;
  set_range(e, e->number, e->number);
  if (e->kind == EXPR_PRODUCT) {
    add_product_range(e, x[0]->min, x[0]->max, x[1]);
    e->multiple_of = product_multiple(x[0]->multiple_of, x[1]->multiple_of);
    never_negative = x[0]->min >= 0 && x[1]->min >= 0;
  } else {
    e->multiple_of = e->number;
    for (int k = 0; k < e->operand_count; k++) {
      add_product_range(e, e->factors[k], e->factors[k], x[k]);
      e->multiple_of =
          common_divisor(e->multiple_of, product_multiple(e->factors[k], x[k]->multiple_of));
      never_negative &= e->factors[k] > 0 && x[k]->min >= 0;
    }
  }
  if (e->may_overflow) {
    set_range(e, never_negative && expr_is_exact(e) ? 0 : INT64_MIN, INT64_MAX);
    e->multiple_of = power_of_two_part(e->multiple_of);
  }
}

static void describe_division(Expr *e) {
  const Expr *a = e->operands[0], *b = e->operands[1];
  if (e->kind == EXPR_DIV) {
    set_range(e, min_i64(floor_div(a->min, b->min), floor_div(a->min, b->max)),
              max_i64(floor_div(a->max, b->min), floor_div(a->max, b->max)));
    if (expr_is_constant(b) && a->multiple_of % b->number == 0)
      e->multiple_of = a->multiple_of / b->number;
    return;
  }
  if (expr_is_constant(b))
    e->multiple_of = common_divisor(a->multiple_of, b->number);
  int64_t limit = max_i64(b->max, 1) - e->multiple_of;
  set_range(e, 0, a->min >= 0 ? min_i64(a->max, limit) : limit);
}

static void describe_choice(Expr *e) {
  const Expr *a = e->operands[e->operand_count - 2], *b = e->operands[e->operand_count - 1];
  set_range(e, e->kind == EXPR_MAX ? max_i64(a->min, b->min) : min_i64(a->min, b->min),
            e->kind == EXPR_MIN ? min_i64(a->max, b->max) : max_i64(a->max, b->max));
  e->multiple_of = common_divisor(a->multiple_of, b->multiple_of);
}

static void describe(Expr *e) {
  uint64_t weight = 1;
  for (int k = 0; e->kind != EXPR_INDEX && k < e->operand_count; k++) {
    weight += e->operands[k]->weight;
    e->indices |= e->operands[k]->indices;
    e->has_load |= e->operands[k]->has_load;
    e->has_size |= e->operands[k]->has_size;
  }
  e->weight = weight > INT32_MAX ? INT32_MAX : (uint32_t)weight;
  if (e->kind != EXPR_SIZE)
    e->multiple_of = 1;
  switch (e->kind) {
  case EXPR_CONSTANT:
    set_range(e, e->number, e->number);
    e->multiple_of = common_divisor(e->number, 0);
    break;
  case EXPR_SIZE: e->has_size = true; break;
  case EXPR_INDEX:
    set_range(e, 0, max_i64(e->operands[0]->max, 1) - 1);
    e->indices = UINT32_C(1) << e->number;
    break;
  case EXPR_LOAD: e->has_load = true; break;
  case EXPR_SUM:
  case EXPR_PRODUCT: describe_arithmetic(e); break;
  case EXPR_DIV:
  case EXPR_MOD: describe_division(e); break;
  case EXPR_MIN:
  case EXPR_MAX:
  case EXPR_SELECT: describe_choice(e); break;
  case EXPR_WRAP:
    set_range_of_width(e, (int)e->number);
    e->multiple_of = power_of_two_part(e->operands[0]->multiple_of);
    break;
  }
}

const Expr *expr_node(ExprPool *pool, Expr node) {
  enum { HEADER = 5, USUAL_OPERANDS = 32 };
  int64_t usual[HEADER + 2 * USUAL_OPERANDS];
  size_t count = (size_t)node.operand_count, words = HEADER;
  int64_t *key = count <= USUAL_OPERANDS ? usual : NEW(pool->arena, int64_t, HEADER + 2 * count);
  const int64_t header[HEADER] = {node.kind, node.number, (intptr_t)node.tensor, node.max,
                                  node.multiple_of};
  memcpy(key, header, sizeof header);
  for (size_t k = 0; k < count; k++) {
    key[words++] = (intptr_t)node.operands[k];
    if (node.factors)
      key[words++] = node.factors[k];
  }
  Expr *e = table_find(&pool->nodes, key, words * sizeof *key);
  if (e)
    return e;
  e = arena_copy(pool->arena, &node, 1, sizeof node);
  if (count)
    e->operands = (const Expr *const *)arena_copy(pool->arena, (const void *)node.operands, count,
                                                  sizeof(const Expr *));
  if (node.factors)
    e->factors = arena_copy(pool->arena, node.factors, count, sizeof *node.factors);
  describe(e);
  *table_slot(&pool->nodes, key, words * sizeof *key) = e;
  return e;
}

const Expr *expr_pair(ExprPool *pool, ExprKind kind, const Expr *a, const Expr *b) {
  const Expr *operands[] = {a, b};
  return expr_node(pool, (Expr){.kind = kind, .operand_count = 2, .operands = operands});
}

const Expr *expr_constant(ExprPool *pool, int64_t number) {
  return expr_node(pool, (Expr){.kind = EXPR_CONSTANT, .number = number});
}

const Expr *expr_size(ExprPool *pool, int number, int64_t max, int64_t multiple_of) {
  return expr_node(
      pool, (Expr){.kind = EXPR_SIZE, .number = number, .max = max, .multiple_of = multiple_of});
}

const Expr *expr_index(ExprPool *pool, int number, const Expr *extent) {
  INVARIANT(arena_context(pool->arena), number >= 0 && number < EXPR_MAX_INDICES);
  if (extent->max <= 1)
    return expr_constant(pool, 0);
  return expr_node(
      pool, (Expr){.kind = EXPR_INDEX, .number = number, .operand_count = 1, .operands = &extent});
}

const Expr *expr_element(ExprPool *pool, Value *tensor, int64_t id, int64_t min, int64_t max,
                         const Expr *const *indices, int rank) {
  INVARIANT(arena_context(pool->arena), rank <= MAX_RANK);
  return expr_node(pool, (Expr){.kind = EXPR_LOAD,
                                .tensor = tensor,
                                .number = id,
                                .min = min,
                                .max = max,
                                .operand_count = rank,
                                .operands = indices});
}

static int compare_numbers(int64_t a, int64_t b) {
  return (a > b) - (a < b);
}

static int64_t kind_order(ExprKind kind) {
  if (kind == EXPR_CONSTANT)
    return EXPR_SELECT + 2;
  return kind == EXPR_SIZE ? EXPR_SELECT + 1 : kind;
}

int expr_compare(const Expr *a, const Expr *b) {
  if (a == b)
    return 0;
  int order = compare_numbers(kind_order(a->kind), kind_order(b->kind));
  if (!order)
    order = compare_numbers(a->number, b->number);
  if (!order)
    order = compare_numbers(a->operand_count, b->operand_count);
  for (int k = 0; !order && k < a->operand_count; k++) {
    order = expr_compare(a->operands[k], b->operands[k]);
    if (!order && a->factors)
      order = compare_numbers(a->factors[k], b->factors[k]);
  }
  return order ? order : compare_numbers(a->max, b->max);
}
