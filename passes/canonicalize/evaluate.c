// Computes integer tensors that depend on no input, so that they can be raised as tables.
//
// Exporters build masks and gather indices from pads, sums and gathers of constants. Plain
// arithmetic on indices is left as it is, since masks are read from it at any size.
#include "ir/evaluate.h"
#include "passes/canonicalize/rules.h"
#include "passes/place.h"

enum { MAX_SOURCE_OPS = 128, MAX_TERMS = 1 << 20, MAX_STEPS_IN_A_FUNCTION = 1 << 25 };

// Or more than MAX_TERMS.
static int64_t static_count(const Type *type) {
  int64_t count = 1;
  for (int k = 0; k < type->rank; k++) {
    if (!expr_is_constant(type->dims[k]) || type->dims[k]->number > MAX_TERMS || count > MAX_TERMS)
      return MAX_TERMS + 1;
    count *= type->dims[k]->number;
  }
  return count;
}

static bool is_table(const Value *value) {
  return defined_by(value, OP_CONSTANT) && value->op->attr.constant.data;
}

static bool has_static_operands(const Op *op, int *ops_left) {
  for (int k = 0; k < op->operand_count + op->capture_count; k++) {
    const Value *x = op->operands[k];
    if (--*ops_left < 0 || !(is_table(x) || can_inline(x)) || !has_static_operands(x->op, ops_left))
      return false;
  }
  return true;
}

static bool is_worth_computing(const Op *op, int64_t count) {
  if (op->kind == OP_CONCAT || op->kind == OP_REDUCE || op->kind == OP_GATHER || op->capture_count)
    return true;
  for (int k = 0; can_inline(op->results) && k < op->operand_count; k++)
    if (is_table(op->operands[k]) && static_count(op->operands[k]->type) >= count)
      return true;
  return false;
}

static const Expr *note_size(void *reads_size, const Expr *e) {
  *(bool *)reads_size |= e->has_size;
  return e;
}

static bool reads_tables_only(Module *module, const Block *block) {
  bool reads_size = false;
  for (size_t n = 0; n < block->ops.count; n++) {
    Op *op = block->ops.items[n];
    op_map_exprs(module, op, note_size, &reads_size);
    for (int k = 0; k < op->capture_count; k++)
      if (!is_table(op->operands[op->operand_count + k]) ||
          expr_equals(type_element_count(module->exprs, op->operands[op->operand_count + k]->type),
                      0))
        return false;
  }
  return !reads_size;
}

static Scalar table_element(void *data, const Value *table, const int64_t *index) {
  (void)data;
  return load_row_major(table->type, NULL, table->op->attr.constant.data, index);
}

// The ops that compute one term. Their results are numbered from `first_id`.
typedef struct Formula {
  Block block;
  uint32_t first_id;
  Value *result;
  Scalar *values;
} Formula;

static Scalar evaluate_term(const Formula *formula, const int64_t *indices) {
  RegionInputs inputs = {.indices = indices, .load = table_element};
  for (size_t n = 0; n < formula->block.ops.count; n++) {
    const Op *op = formula->block.ops.items[n];
    Scalar operands[MAX_SCALAR_OPERANDS] = {0};
    for (int k = 0; k < op->operand_count; k++)
      operands[k] = formula->values[op->operands[k]->id - formula->first_id];
    formula->values[op->results->id - formula->first_id] =
        evaluate_scalar_op(op, operands, &inputs);
  }
  return formula->values[formula->result->id - formula->first_id];
}

static Scalar evaluate_element(const Formula *formula, const Op *op, int64_t position,
                               int64_t terms) {
  const Type *type = op->results->type;
  int64_t indices[MAX_RANK + 1] = {0};
  for (int k = type->rank - 1; k >= 0; k--) {
    indices[k] = position % type->dims[k]->number;
    position /= type->dims[k]->number;
  }
  Scalar pair[2] = {evaluate_term(formula, indices)};
  while (++indices[MAX_RANK] < terms) {
    pair[1] = evaluate_term(formula, indices);
    pair[0] = scalar_evaluate(reduction_info[op->attr.reduce.reduction].combiner, type->element,
                              type->element, pair);
  }
  return pair[0];
}

static bool never_stops(const Inliner *inliner, const Place *place) {
  (void)inliner;
  (void)place;
  return false;
}

static Formula build_formula(Pass *pass, Op *op, int64_t terms) {
  Module *module = pass->module;
  Formula formula = {.first_id = pass->function->value_count};
  Builder b = pass_builder(pass, &formula.block, op->location);
  Inliner inliner = {.builder = &b, .stops_at = never_stops, .known.arena = pass->scratch};
  Place place = place_of(module, op->results);
  if (op->kind == OP_REDUCE)
    place = place_term(module, &place, 0,
                       expr_index(module->exprs, MAX_RANK, expr_constant(module->exprs, terms)));
  formula.result = inline_place(&inliner, &place);
  formula.values = NEW(pass->scratch, Scalar, pass->function->value_count - formula.first_id);
  return formula;
}

Value *evaluate_constant(Pass *pass, Builder *b, Op *op) {
  const Type *type = op->results->type;
  if (value_is_float(op->results) || !op->operand_count)
    return NULL;
  int64_t count = static_count(type);
  int64_t all_terms = op->kind == OP_REDUCE ? static_count(op->operands[0]->type) : count;
  int ops_left = MAX_SOURCE_OPS;
  if (!count || !all_terms || all_terms > MAX_TERMS || !is_worth_computing(op, count) ||
      !has_static_operands(op, &ops_left))
    return NULL;
  Formula formula = build_formula(pass, op, all_terms / count);
  int64_t steps = all_terms * (int64_t)formula.block.ops.count;
  if (pass->evaluated_steps + steps > MAX_STEPS_IN_A_FUNCTION ||
      !reads_tables_only(pass->module, &formula.block))
    return NULL;
  pass->evaluated_steps += steps;
  void *data =
      arena_alloc(pass->module->arena, (size_t)count, (size_t)element_info[type->element].bytes);
  for (int64_t position = 0; position < count; position++)
    scalar_store(type->element, data, position,
                 evaluate_element(&formula, op, position, all_terms / count));
  return build_constant(b, type, data);
}
