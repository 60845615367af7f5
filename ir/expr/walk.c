// Rewriting, evaluating and printing expressions.
#include "ir/expr/node.h"

#include <inttypes.h>

static const Expr *rebuild(ExprPool *pool, const Expr *e, const Expr *const *x) {
  switch (e->kind) {
  case EXPR_LOAD:
    return expr_element(pool, e->tensor, e->number, e->min, e->max, x, e->operand_count);
  case EXPR_PRODUCT: return expr_mul(pool, x[0], x[1]);
  case EXPR_DIV: return expr_div(pool, x[0], x[1]);
  case EXPR_MOD: return expr_mod(pool, x[0], x[1]);
  case EXPR_MIN: return expr_min(pool, x[0], x[1]);
  case EXPR_MAX: return expr_max(pool, x[0], x[1]);
  case EXPR_WRAP: return expr_wrap(pool, x[0], (int)e->number);
  case EXPR_SELECT: return expr_select(pool, x[0], x[1], x[2]);
  case EXPR_CONSTANT:
  case EXPR_SIZE:
  case EXPR_INDEX:
  case EXPR_SUM: break;
  }
  UNREACHABLE(arena_context(pool->arena));
}

static const Expr *rewrite_sum(ExprPool *pool, const Expr *e, ExprReplace *replace, void *data) {
  const Expr *change = NULL;
  for (int k = 0; k < e->operand_count; k++) {
    const Expr *term = expr_rewrite(pool, e->operands[k], replace, data);
    if (term == e->operands[k] && !change)
      continue;
    if (!change) {
      change = expr_constant(pool, e->number);
      for (int kept = 0; kept < k; kept++)
        change = expr_add(pool, change, expr_scale(pool, e->operands[kept], e->factors[kept]));
    }
    change = expr_add(pool, change, expr_scale(pool, term, e->factors[k]));
  }
  return change ? change : e;
}

const Expr *expr_rewrite(ExprPool *pool, const Expr *e, ExprReplace *replace, void *data) {
  if (e->kind == EXPR_SUM)
    return rewrite_sum(pool, e, replace, data);
  if (e->kind == EXPR_SIZE || e->kind == EXPR_INDEX) {
    const Expr *replacement = replace(data, e);
    if (replacement)
      return replacement;
    if (e->kind == EXPR_SIZE || !e->operands[0]->has_size)
      return e;
    return expr_index(pool, (int)e->number, expr_rewrite(pool, e->operands[0], replace, data));
  }
  const Expr *operands[MAX_RANK] = {0};
  bool changed = false;
  for (int k = 0; k < e->operand_count; k++) {
    operands[k] = expr_rewrite(pool, e->operands[k], replace, data);
    changed |= operands[k] != e->operands[k];
  }
  const Expr *rebuilt = changed ? rebuild(pool, e, operands) : e;
  const Expr *replacement = e->kind == EXPR_LOAD ? replace(data, rebuilt) : NULL;
  return replacement ? replacement : rebuilt;
}

typedef struct Substitution {
  const Expr *const *values;
  int count;
} Substitution;

static const Expr *substitute_leaf(void *data, const Expr *leaf) {
  const Substitution *substitution = data;
  if (leaf->kind != EXPR_INDEX || leaf->number >= substitution->count)
    return NULL;
  return substitution->values[leaf->number];
}

const Expr *expr_substitute(ExprPool *pool, const Expr *e, const Expr *const *values, int count) {
  return e->indices ? expr_rewrite(pool, e, substitute_leaf, &(Substitution){values, count}) : e;
}

void expr_visit(const Expr *e, void (*visit)(void *data, const Expr *node), void *data) {
  for (int k = 0; e->kind != EXPR_INDEX && k < e->operand_count; k++)
    expr_visit(e->operands[k], visit, data);
  visit(data, e);
}

static int64_t evaluate_sum(const Expr *e, const ExprInputs *inputs) {
  int64_t sum = e->number;
  for (int k = 0; k < e->operand_count; k++)
    sum = wrapping_add(sum, wrapping_mul(e->factors[k], expr_evaluate(e->operands[k], inputs)));
  return sum;
}

int64_t expr_evaluate(const Expr *e, const ExprInputs *inputs) {
  int64_t x[MAX_RANK] = {0};
  for (int k = 0; e->kind != EXPR_SUM && e->kind != EXPR_INDEX && k < e->operand_count; k++)
    x[k] = expr_evaluate(e->operands[k], inputs);
  switch (e->kind) {
  case EXPR_CONSTANT: break;
  case EXPR_SIZE: return inputs->sizes[e->number];
  case EXPR_INDEX: return inputs->indices[e->number];
  case EXPR_LOAD: return inputs->load(inputs->data, e->tensor, x);
  case EXPR_SUM: return evaluate_sum(e, inputs);
  case EXPR_PRODUCT: return wrapping_mul(x[0], x[1]);
  case EXPR_DIV: return floor_div(x[0], x[1]);
  case EXPR_MOD: return floor_mod(x[0], x[1]);
  case EXPR_MIN: return min_i64(x[0], x[1]);
  case EXPR_MAX: return max_i64(x[0], x[1]);
  case EXPR_WRAP: return wrap_to_bits(x[0], (int)e->number);
  case EXPR_SELECT: return x[0] >= 0 ? x[1] : x[2];
  }
  return e->number;
}

typedef struct ExprPrinter {
  Text *text;
  ExprName *name;
  void *data;
} ExprPrinter;

static void print(const ExprPrinter *printer, const Expr *e);

// Only names and calls go without parentheses, so no reader has to know how `-a / b * c` binds.
static void print_operand(const ExprPrinter *printer, const Expr *e, bool product_is_bare) {
  bool is_infix = e->kind == EXPR_SUM || e->kind == EXPR_DIV || e->kind == EXPR_MOD ||
                  (e->kind == EXPR_PRODUCT && !product_is_bare) ||
                  (e->kind == EXPR_CONSTANT && e->number < 0);
  text_format(printer->text, "%s", is_infix ? "(" : "");
  print(printer, e);
  text_format(printer->text, "%s", is_infix ? ")" : "");
}

// Writes the sign of a summand, and returns what is left to write of it.
static int64_t print_sign(const ExprPrinter *printer, int64_t number, bool is_first) {
  bool is_subtracted = number < 0 && number != INT64_MIN;
  if (is_first)
    text_format(printer->text, "%s", is_subtracted ? "-" : "");
  else
    text_format(printer->text, "%s", is_subtracted ? " - " : " + ");
  return is_subtracted ? -number : number;
}

static void print_sum(const ExprPrinter *printer, const Expr *e) {
  bool is_first = true;
  for (int subtracted = 0; subtracted < 2; subtracted++)
    for (int k = 0; k < e->operand_count; k++) {
      if ((e->factors[k] < 0) != subtracted)
        continue;
      bool is_negated = is_first && subtracted;
      int64_t factor = print_sign(printer, e->factors[k], is_first);
      if (factor == 1 && !is_negated)
        print(printer, e->operands[k]);
      else
        print_operand(printer, e->operands[k], true);
      if (factor != 1)
        text_format(printer->text, " * %" PRId64, factor);
      is_first = false;
    }
  if (e->number) {
    int64_t number = print_sign(printer, e->number, false);
    text_format(printer->text, "%" PRId64, number);
  }
}

static void print_list(const ExprPrinter *printer, const Expr *e, const char *open,
                       const char *close) {
  text_format(printer->text, "%s", open);
  for (int k = 0; k < e->operand_count; k++) {
    text_format(printer->text, "%s", k ? ", " : "");
    print(printer, e->operands[k]);
  }
  text_format(printer->text, "%s", close);
}

static void print_infix(const ExprPrinter *printer, const Expr *e, char symbol) {
  print_operand(printer, e->operands[0], true);
  text_format(printer->text, " %c ", symbol);
  print_operand(printer, e->operands[1], e->kind == EXPR_PRODUCT);
}

static void print(const ExprPrinter *printer, const Expr *e) {
  switch (e->kind) {
  case EXPR_CONSTANT: text_format(printer->text, "%" PRId64, e->number); break;
  case EXPR_SIZE:
  case EXPR_INDEX: printer->name(printer->data, printer->text, e); break;
  case EXPR_LOAD:
    printer->name(printer->data, printer->text, e);
    print_list(printer, e, "[", "]");
    break;
  case EXPR_SUM: print_sum(printer, e); break;
  case EXPR_PRODUCT: print_infix(printer, e, '*'); break;
  case EXPR_DIV: print_infix(printer, e, '/'); break;
  case EXPR_MOD: print_infix(printer, e, '%'); break;
  case EXPR_MIN: print_list(printer, e, "min(", ")"); break;
  case EXPR_MAX: print_list(printer, e, "max(", ")"); break;
  case EXPR_WRAP:
    text_format(printer->text, "wrap%" PRId64, e->number);
    print_list(printer, e, "(", ")");
    break;
  case EXPR_SELECT: print_list(printer, e, "select(", ")"); break;
  }
}

void expr_print(Text *text, const Expr *e, ExprName *name, void *data) {
  print(&(ExprPrinter){text, name, data}, e);
}
