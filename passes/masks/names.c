// Gives a bound its name, if it has one of these forms for a query i, a sequence length n, and a
// constant or size c:
//
//   causal          key <= i + c, or key <= i + n + c
//   kv_cache        key <= n + c
//   sliding_window  key >= n - c, key >= i - c, or key >= i + n - c
//
// Beside i or n, the c may be an element of an argument too, as a run-time window size is.
#include "ir/bounds.h"
#include "passes/masks/predicate.h"

enum { MAX_NESTED_BOUNDS = 4 };

typedef struct Namer {
  const Predicates *p;
  bool is_upper;
  Mask *mask;
  SequenceLength *lengths;
  const char *objection;
} Namer;

static bool is_far(const Expr *e) {
  return expr_is_constant(e) && (e->number >= FAR / 2 || e->number <= -FAR / 2);
}

// The expression as it reads when nothing wraps or overflows.
static const Expr *plain_form(ExprPool *pool, const Expr *e) {
  if (e->kind == EXPR_WRAP)
    return plain_form(pool, e->operands[0]);
  if ((e->kind == EXPR_MIN || e->kind == EXPR_MAX) && is_far(e->operands[1]))
    return plain_form(pool, e->operands[0]);
  if (e->kind != EXPR_SUM)
    return e;
  const Expr *sum = expr_constant(pool, e->number);
  for (int k = 0; k < e->operand_count; k++)
    sum = expr_add(pool, sum, expr_scale(pool, plain_form(pool, e->operands[k]), e->factors[k]));
  return sum;
}

static void add_length(Namer *namer, SequenceLength length) {
  for (int k = 0; k < namer->mask->length_count; k++)
    if (length_equals(&namer->lengths[k], &length))
      return;
  if (namer->mask->length_count < MAX_MASK_LENGTHS)
    namer->lengths[namer->mask->length_count++] = length;
}

static const char *objection_to(const Expr *term) {
  if (term->kind != EXPR_LOAD)
    return "it is computed, by more than a clip and an offset";
  return term->tensor->op ? "it is no element of an argument" : "its type is not i32 or i64";
}

// With one query, i is 0 and has vanished, so what is left may be an ordinary causal mask or
// window.
static bool might_hold_query(const Namer *namer, const Expr *e) {
  return expr_is_constant(namer->p->indices[SCORE_QUERY]) && (namer->is_upper || e->has_size);
}

static void name_sum(Namer *namer, const Expr *e) {
  const Expr *const *terms = e->kind == EXPR_SUM ? e->operands : &e;
  int queries = 0, added = 0, subtracted = 0;
  SequenceLength length = {0};
  for (int k = 0; k < (e->kind == EXPR_SUM ? e->operand_count : 1); k++) {
    int64_t factor = e->kind == EXPR_SUM ? e->factors[k] : 1;
    SequenceLength found;
    if (as_length(namer->p, terms[k], &found) && (factor == 1 || factor == -1)) {
      length = factor == 1 ? found : length;
      ++*(factor == 1 ? &added : &subtracted);
    } else if (terms[k]->has_load) {
      namer->objection =
          as_length(namer->p, terms[k], &found) ? "it is scaled" : objection_to(terms[k]);
      return;
    } else if (terms[k] == namer->p->indices[SCORE_QUERY] && factor == 1) {
      queries += terms[k]->kind == EXPR_INDEX;
    } else if (expr_reads(terms[k], SCORE_QUERY)) {
      return;
    }
  }
  bool is_cache = namer->is_upper && !queries;
  if (added > 1 || subtracted > (is_cache ? 0 : 2) || (subtracted && !queries && !added)) {
    namer->objection = objection_to(e);
  } else if (added || queries) {
    namer->mask->names |= is_cache          ? MASK_KV_CACHE
                          : namer->is_upper ? MASK_CAUSAL
                                            : MASK_SLIDING_WINDOW;
    if (added)
      add_length(namer, length);
  } else if (!namer->objection && !might_hold_query(namer, e)) {
    namer->objection = "it is a constant or a size";
  }
}

// key < min(a, b) is two bounds, and so is key >= max(a, b).
static void name_parts(Namer *namer, const Expr *e, int depth_left) {
  ExprPool *pool = namer->p->pool;
  e = plain_form(pool, e);
  const Expr *const *terms = e->kind == EXPR_SUM ? e->operands : &e;
  for (int k = 0; depth_left && k < (e->kind == EXPR_SUM ? e->operand_count : 1); k++) {
    int64_t factor = e->kind == EXPR_SUM ? e->factors[k] : 1;
    if (terms[k]->kind != (namer->is_upper == (factor > 0) ? EXPR_MIN : EXPR_MAX))
      continue;
    for (int part = 0; part < 2; part++) {
      const Expr *change = expr_sub(pool, terms[k]->operands[part], terms[k]);
      name_parts(namer, expr_add(pool, e, expr_scale(pool, change, factor)), depth_left - 1);
    }
    return;
  }
  name_sum(namer, e);
}

void name_bound(const Predicates *p, const Atom *atom, bool is_upper, Mask *mask,
                SequenceLength *lengths) {
  Namer namer = {.p = p, .is_upper = is_upper, .mask = mask, .lengths = lengths};
  name_parts(&namer, atom->threshold, MAX_NESTED_BOUNDS);
  if (namer.objection && !mask->names)
    report_remark(p->pass->module->context, atom->location,
                  "this bound is no sequence length, and so no %s: %s",
                  mask_name(is_upper ? MASK_KV_CACHE : MASK_SLIDING_WINDOW), namer.objection);
}
