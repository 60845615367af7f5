// Run-time sizes while a function is built: what they must satisfy, and which of them are equal.
#include "ir/build_parts.h"
#include "ir/expr/node.h"

enum { MAX_SOLUTION_WEIGHT = 16, MAX_COUNT_TERMS = 256 };

static const Expr *replace_known(void *data, const Expr *leaf) {
  Function *function = data;
  if (leaf->kind == EXPR_INDEX)
    return expr_index(function->module->exprs, (int)leaf->number,
                      known_size(function, leaf->operands[0]));
  if (leaf->kind != EXPR_SIZE || (size_t)leaf->number >= function->sizes.count)
    return NULL;
  return function->sizes.items[leaf->number].equals;
}

const Expr *known_size(Function *function, const Expr *e) {
  if (!function->has_equal_sizes || !(e->has_size || e->indices))
    return e;
  return expr_rewrite(function->module->exprs, e, replace_known, function);
}

static void name_size(void *data, Text *text, const Expr *leaf) {
  const Size *size = &((Function *)data)->sizes.items[leaf->number];
  text_format(text, "%s %d of input %d", size->is_stride ? "stride" : "dim", size->axis,
              size->argument);
}

static const char *size_text(Builder *b, const Expr *e) {
  Text text = {.arena = module_of(b)->arena};
  expr_print(&text, e, name_size, b->function);
  return text.data;
}

static bool is_required(const Function *function, const Expr *zero) {
  return table_find(&function->required, (const void *)&zero, sizeof(const Expr *)) != NULL;
}

bool build_requirement(Builder *b, const Expr *zero, const char *message) {
  Function *function = b->function;
  if (zero->has_load || zero->indices)
    return builder_error(b, "a requirement may read run-time sizes only");
  if (zero->min > 0 || zero->max < 0)
    return builder_error(b, "%s", message);
  if (zero->min == zero->max || is_required(function, zero))
    return true;
  Arena *arena = module_of(b)->arena;
  PUSH(arena, function->requirements,
       (Requirement){.zero = zero, .message = arena_format(arena, "%s", message)});
  *table_slot(&function->required, (const void *)&zero, sizeof(const Expr *)) = function;
  return true;
}

bool build_at_most(Builder *b, const Expr *low, const Expr *high, const char *what) {
  ExprPool *pool = pool_of(b);
  low = known_size(b->function, low);
  high = known_size(b->function, high);
  if (expr_at_most(pool, low, high))
    return true;
  const Expr *excess = expr_max(pool, expr_sub(pool, low, high), expr_constant(pool, 0));
  if (is_required(b->function, excess) || (b->function->is_complete && excess->min == 0))
    return true;
  const char *message = expr_is_constant(low) && !expr_is_constant(high)
                            ? arena_format(module_of(b)->arena, "%s: %s must be at least %s", what,
                                           size_text(b, high), size_text(b, low))
                            : arena_format(module_of(b)->arena, "%s: %s must be at most %s", what,
                                           size_text(b, low), size_text(b, high));
  return build_requirement(b, excess, message);
}

typedef struct SizeSearch {
  const Expr *size;
  bool found;
} SizeSearch;

static void note_size(void *data, const Expr *node) {
  SizeSearch *search = data;
  search->found |= node == search->size;
}

static bool reads_size(const Expr *e, const Expr *size) {
  SizeSearch search = {size, false};
  expr_visit(e, note_size, &search);
  return search.found;
}

static void set_equal(Function *function, const Expr *size, const Expr *value) {
  function->sizes.items[size->number].equals = value;
  function->has_equal_sizes = true;
  for (size_t k = 0; k < function->sizes.count; k++) {
    const Expr **equals = &function->sizes.items[k].equals;
    if (*equals && (*equals == size || (*equals)->operand_count))
      *equals = known_size(function, *equals);
  }
  // Later ops state their bounds in terms of the sizes that remain.
  for (size_t k = 0; k < function->requirements.count; k++) {
    const Expr *zero = function->requirements.items[k].zero;
    if (zero->kind != EXPR_MAX)
      continue;
    zero = known_size(function, zero);
    *table_slot(&function->required, (const void *)&zero, sizeof(const Expr *)) = function;
  }
}

// Makes the latest size that `zero` determines a name for the others.
static void solve(Function *function, const Expr *zero) {
  ExprPool *pool = function->module->exprs;
  for (int k = expr_term_count(zero) - 1; k >= 0; k--) {
    const Expr *size = expr_term(zero, k);
    int64_t factor = expr_factor(zero, k);
    if (size->kind != EXPR_SIZE || function->sizes.items[size->number].is_stride)
      continue;
    const Expr *rest = expr_sub(pool, expr_scale(pool, size, factor), zero);
    if (rest->weight > MAX_SOLUTION_WEIGHT || factor == INT64_MIN ||
        rest->multiple_of % factor != 0 || reads_size(rest, size))
      continue;
    const Expr *value = expr_div(pool, expr_scale(pool, rest, factor < 0 ? -1 : 1),
                                 expr_constant(pool, factor < 0 ? -factor : factor));
    set_equal(function, size, value);
    return;
  }
}

static bool can_be_equal(ExprPool *pool, const Expr *first, const Expr *second) {
  const Expr *difference = expr_sub(pool, first, second);
  return difference->min <= 0 && difference->max >= 0;
}

bool sizes_agree(Function *function, const Expr *first, const Expr *second) {
  ExprPool *pool = function->module->exprs;
  if (first == second)
    return true;
  const Expr *difference = expr_sub(pool, first, second);
  const Expr *opposite = expr_scale(pool, difference, -1);
  for (size_t k = 0; k < function->requirements.count; k++) {
    const Expr *zero = known_size(function, function->requirements.items[k].zero);
    if (zero == difference || zero == opposite)
      return true;
  }
  return false;
}

const Expr *build_same_size(Builder *b, const Expr *first, const Expr *second, const char *what) {
  if (!first || !second)
    return NULL;
  Function *function = b->function;
  first = known_size(function, first);
  second = known_size(function, second);
  if (first == second)
    return first;
  const char *message = arena_format(module_of(b)->arena, "%s: %s must equal %s", what,
                                     size_text(b, second), size_text(b, first));
  const Expr *zero = expr_sub(pool_of(b), second, first);
  if (!is_required(function, expr_scale(pool_of(b), zero, -1)) &&
      !build_requirement(b, zero, message))
    return NULL;
  if (!function->is_complete)
    solve(function, zero);
  return known_size(function, expr_is_constant(second) ? second : first);
}

const Expr *same_dim(Builder *b, OpKind kind, const Value *x, const Expr *x_dim, const Value *y,
                     const Expr *y_dim, const char *what) {
  x_dim = known_size(b->function, x_dim);
  y_dim = known_size(b->function, y_dim);
  if (x_dim == y_dim)
    return x_dim;
  if (!can_be_equal(pool_of(b), x_dim, y_dim))
    return builder_error(b, "'%s' needs %s to agree, but got %s in %s and %s in %s",
                         op_info[kind].name, what, size_text(b, x_dim), type_text(b, x),
                         size_text(b, y_dim), type_text(b, y));
  return build_same_size(
      b, x_dim, y_dim,
      arena_format(module_of(b)->arena, "'%s' needs %s to agree", op_info[kind].name, what));
}

bool require_readable(Builder *b, OpKind kind, const Value *tensor, const Expr *const *indices,
                      const Expr *const *extents, int extent_count) {
  ExprPool *pool = pool_of(b);
  for (int axis = 0; axis < tensor->type->rank; axis++) {
    const Expr *dim = tensor->type->dims[axis], *index = indices[axis];
    if (dim->min > 0 || !index || (index->kind == EXPR_INDEX && index->operands[0] == dim))
      continue;
    const Expr *needed = expr_constant(pool, 1);
    for (int k = 0; k < extent_count; k++)
      needed = expr_min(pool, needed, extents[k]);
    const char *what = arena_format(module_of(b)->arena, "'%s' cannot read from an empty axis",
                                    op_info[kind].name);
    size_t next = b->function->requirements.count;
    if (!build_at_most(b, needed, dim, what))
      return false;
    if (next < b->function->requirements.count)
      b->function->requirements.items[next].is_implied = true;
  }
  return true;
}

const Type *build_type(Builder *b, Element element, int rank, const Expr *const *dims) {
  if (!check_rank(b, rank))
    return NULL;
  const Expr *known[MAX_RANK];
  int64_t bytes = element_info[element].bytes, terms = 1;
  for (int k = 0; k < rank; k++) {
    if (!dims[k])
      return builder_error(b, "dim %d cannot be inferred here", k);
    const Expr *dim = known[k] = known_size(b->function, dims[k]);
    if (dim->has_load || dim->indices)
      return builder_error(b, "dim %d may read run-time sizes only", k);
    if (dim->max < 0)
      return builder_error(b, "dim %d is negative", k);
    if (dim->min < 0 && !build_at_most(b, expr_constant(pool_of(b), 0), dim, "a dim is negative"))
      return NULL;
    if (dim->min > 1 && (__builtin_mul_overflow(bytes, dim->min, &bytes) || bytes > MAX_BYTES))
      return builder_error(b, "a tensor may have at most 2^62 bytes");
    terms *= dim->kind == EXPR_SUM ? dim->operand_count + (dim->number != 0) : 1;
    if (dim->weight > EXPR_MAX_WEIGHT || terms > MAX_COUNT_TERMS)
      return builder_error(b, "the formula for a tensor's size may have at most %d terms",
                           MAX_COUNT_TERMS);
  }
  return type_get(module_of(b), element, rank, known);
}

static const Expr *map_known(void *function, const Expr *e) {
  return known_size(function, e);
}

// A size that has become a number can take a tensor past the limits.
static bool apply_to_value(Builder *b, Value *value) {
  const Type *type = build_type(b, value->type->element, value->type->rank, value->type->dims);
  if (type)
    value->type = type;
  return type != NULL;
}

static bool apply_to_block(Builder *b, Block *block) {
  for (size_t k = 0; k < block->arguments.count; k++)
    if (!apply_to_value(b, block->arguments.items[k]))
      return false;
  for (size_t n = 0; n < block->ops.count; n++) {
    Op *op = block->ops.items[n];
    for (int k = 0; k < op->result_count; k++)
      if (!apply_to_value(b, &op->results[k]))
        return false;
    op_map_exprs(module_of(b), op, map_known, b->function);
    if (op->region && !apply_to_block(b, op->region))
      return false;
    op_list_captures(module_of(b), op);
  }
  return true;
}

static void apply_to_layouts(Function *function, Layout *layouts, Value *const *values,
                             size_t count) {
  for (size_t n = 0; n < count; n++) {
    if (!layouts[n].strides)
      continue;
    const Expr *strides[MAX_RANK];
    for (int k = 0; k < values[n]->type->rank; k++)
      strides[k] = known_size(function, layouts[n].strides[k]);
    layouts[n].strides = exprs_copy(function->module->arena, strides, values[n]->type->rank);
  }
}

bool apply_known_sizes(Builder *b) {
  Function *function = b->function;
  Block *body = &function->body;
  if (!function->has_equal_sizes)
    return true;
  if (!apply_to_block(b, body))
    return false;
  apply_to_layouts(function, function->argument_layouts.items, body->arguments.items,
                   body->arguments.count);
  apply_to_layouts(function, function->result_layouts.items, body->results.items,
                   body->results.count);
  return true;
}
