#include "codegen/tile/score.h"

#include "codegen/schedule/fragments.h"

#include <math.h>

typedef struct Analysis {
  Table steps; // by result
  ScoreMode mode;
} Analysis;

static ScoreStep *step_of(const Analysis *analysis, const Value *value) {
  return table_find(&analysis->steps, (const void *)&value, sizeof value);
}

static const Value *resolved(const Analysis *analysis, const Value *value) {
  const ScoreStep *step = step_of(analysis, value);
  return step ? step->same_as : value;
}

static const Scalar *constant_of(const Analysis *analysis, const Value *value) {
  const ScoreStep *step = step_of(analysis, resolved(analysis, value));
  return step && step->is_constant ? &step->constant : NULL;
}

// The operand that the op passes on, when operand n is the constant c. Otherwise NULL.
static const Value *passed_on(const Op *op, int n, Scalar c) {
  Element element = op->results->type->element;
  bool is_float = element_info[element].is_float;
  switch (op->kind) {
  case OP_SELECT: return n == 0 ? op->operands[c.i ? 1 : 2] : NULL;
  case OP_ADD: return is_float && c.f == 0 ? op->operands[1 - n] : NULL;
  case OP_SUB: return is_float && n == 1 && c.f == 0 ? op->operands[0] : NULL;
  case OP_MUL: return is_float && c.f == 1 ? op->operands[1 - n] : NULL;
  case OP_AND: return element == ELEMENT_I1 ? op->operands[c.i ? 1 - n : n] : NULL;
  case OP_OR: return element == ELEMENT_I1 ? op->operands[c.i ? n : 1 - n] : NULL;
  default: return NULL;
  }
}

static void fold(const Analysis *analysis, ScoreStep *step) {
  const Op *op = step->op;
  if (op->kind == OP_MASK && analysis->mode == SCORE_VISIBLE) {
    step->is_constant = true;
    step->constant.i = 1;
  } else if (op->kind == OP_CONSTANT && !op->attr.constant.data) {
    step->is_constant = true;
    step->constant = op->attr.constant.splat;
  }
  int count = op_info[op->kind].operand_count, known = 0;
  Scalar operands[3] = {{0}};
  for (int n = 0; n < count; n++) {
    const Scalar *c = constant_of(analysis, op->operands[n]);
    const Value *same = c ? passed_on(op, n, *c) : NULL;
    if (same) {
      step->same_as = resolved(analysis, same);
      return;
    }
    if (c)
      operands[known++] = *c;
  }
  if (count > 0 && known == count) {
    step->is_constant = true;
    step->constant = scalar_evaluate(op->kind, op->operands[0]->type->element,
                                     op->results->type->element, operands);
  }
}

static int used_operands(const ScoreStep *step) {
  if (step->is_constant || step->same_as != step->op->results)
    return 0;
  return step->op->operand_count;
}

static void note_dependence(const Analysis *analysis, ScoreStep *step, const Value *value) {
  value = resolved(analysis, value);
  const ScoreStep *source = step_of(analysis, value);
  step->reads_key |= source ? source->reads_key : value->position == SCORE_KEY;
  step->reads_score |= source ? source->reads_score : value->position == SCORE_ARGUMENT;
}

static void find_dependences(const Analysis *analysis, ScoreStep *step) {
  const Op *op = step->op;
  if (step->is_constant)
    return;
  if (step->same_as != op->results)
    note_dependence(analysis, step, step->same_as);
  for (int n = 0; n < used_operands(step); n++)
    note_dependence(analysis, step, op->operands[n]);
  step->reads_key |= op->kind == OP_MASK;
  step->reads_key |= op->kind == OP_INDEX && expr_reads(op->attr.expr, SCORE_KEY);
  for (int n = 0; op->kind == OP_LOAD && n < op->attr.load.tensor->type->rank; n++)
    step->reads_key |= expr_reads(op->attr.load.indices[n], SCORE_KEY);
}

// Returns the operand that the op scales by a constant, or NULL.
static const Value *scaled_operand(const Analysis *analysis, const Op *op, double *factor) {
  Element element = op->results->type->element;
  if (!element_info[element].is_float)
    return NULL;
  if (op->kind == OP_CAST && element_info[element].bits >= 32 &&
      element_info[op->operands[0]->type->element].is_float) {
    *factor = 1;
    return op->operands[0];
  }
  for (int n = op->kind == OP_DIV; n < 2 && (op->kind == OP_MUL || op->kind == OP_DIV); n++) {
    const Scalar *c = constant_of(analysis, op->operands[n]);
    if (c) {
      *factor = op->kind == OP_MUL ? c->f : 1 / c->f;
      return op->operands[1 - n];
    }
  }
  return NULL;
}

static void peel_scale(const Analysis *analysis, ScoreFunction *function) {
  while (function->result->op) {
    double factor = 1;
    const Value *operand = scaled_operand(analysis, function->result->op, &factor);
    double unit = function->unit * factor;
    if (!operand || !(unit > 1e-12 && unit < 1e12))
      return;
    function->result = resolved(analysis, operand);
    function->unit = unit;
  }
}

static void need(const Analysis *analysis, const Value *value, bool precisely) {
  ScoreStep *step = step_of(analysis, value);
  if (step) {
    step->is_needed = true;
    step->needs_precision |= precisely;
  }
}

// A logit matters only to an absolute error, and so do its summands and modest multiples.
static void need_operands(const Analysis *analysis, const ScoreStep *step) {
  const Op *op = step->op;
  double factor = 1;
  bool is_forgiving = op->kind == OP_ADD || op->kind == OP_SUB || op->kind == OP_SELECT ||
                      (scaled_operand(analysis, op, &factor) && fabs(factor) <= 128);
  if (step->same_as != op->results)
    need(analysis, step->same_as, step->needs_precision);
  for (int n = 0; n < used_operands(step); n++)
    need(analysis, op->operands[n], step->needs_precision || !is_forgiving);
}

static int run_along_keys(Kernel *k, const Op *attention, const Op *load) {
  const Expr *indices[SCORE_INDEX_COUNT];
  attention_indices(k->program->function->module, attention, indices);
  const Storage *storage = k->program->storage[load->attr.load.tensor->id];
  if (type_element_count(k->exprs, storage->type)->min < 1)
    return 1;
  int most = CHUNK_BYTES / element_info[attention->operands[ATTENTION_Q]->type->element].bytes;
  return offset_run(k->exprs, storage_offset(k->exprs, storage, load->attr.load.indices), SCORE_KEY,
                    indices[SCORE_KEY_COUNT], most);
}

int score_step_cost(const ScoreStep *step) {
  if (step->is_constant || step->same_as != step->op->results)
    return 0;
  return scalar_op_cost(step->op);
}

ScoreFunction score_function(Kernel *k, const Op *op, const Value *value, ScoreMode mode) {
  Analysis analysis = {.steps.arena = k->arena, .mode = mode};
  size_t count = op->region->ops.count;
  ScoreStep *steps = NEW(k->arena, ScoreStep, count);
  for (size_t n = 0; n < count; n++) {
    const Value *result = op->region->ops.items[n]->results;
    steps[n] = (ScoreStep){.op = result->op, .same_as = result};
    fold(&analysis, &steps[n]);
    find_dependences(&analysis, &steps[n]);
    *table_slot(&analysis.steps, (const void *)&result, sizeof result) = &steps[n];
  }
  ScoreFunction function = {.op = op, .result = resolved(&analysis, value), .unit = 1};
  if (mode == SCORE_VISIBLE)
    peel_scale(&analysis, &function);
  need(&analysis, function.result, function.unit > 128);
  for (size_t n = count; n-- > 0;)
    if (steps[n].is_needed)
      need_operands(&analysis, &steps[n]);
  for (size_t n = 0; n < count; n++)
    if (steps[n].is_needed && (steps[n].reads_key || steps[n].reads_score)) {
      PUSH(k->arena, function.per_key, &steps[n]);
      function.key_cost += score_step_cost(&steps[n]);
    } else if (steps[n].is_needed) {
      PUSH(k->arena, function.per_row, &steps[n]);
      function.row_cost += score_step_cost(&steps[n]);
    }
  function.key_alignment = 1;
  for (ScoreStep *step = steps; step < steps + count; step++)
    if (step->is_needed && step->reads_key && step->op->kind == OP_LOAD) {
      step->run = run_along_keys(k, op, step->op);
      function.key_alignment =
          step->run > function.key_alignment ? step->run : function.key_alignment;
    }
  return function;
}

Predicates score_predicates(Kernel *k, const Op *op) {
  Predicates predicates = {0};
  for (size_t n = 0; n < op->region->ops.count; n++) {
    const Op *mask = op->region->ops.items[n];
    if (mask->kind == OP_MASK && mask->operand_count)
      PUSH(k->arena, predicates, score_function(k, op, mask->results, SCORE_AS_WRITTEN));
  }
  return predicates;
}

int64_t predicates_cost(const Predicates *predicates) {
  int64_t cost = 0;
  for (size_t n = 0; n < predicates->count; n++)
    cost += predicates->items[n].row_cost + predicates->items[n].key_cost;
  return cost;
}

static Val key_is_in(Kernel *k, const KeySet *set) {
  Val key = k->indices[SCORE_KEY], is_in = LLVMConstNull(k->i1);
  for (int n = 0; n < set->count; n++) {
    Val has_begun = negation(k, less(k, key, emit_expr(k, set->begin[n])));
    is_in = either(k, is_in, both(k, has_begun, less(k, key, emit_expr(k, set->end[n]))));
  }
  return is_in;
}

static Val emit_mask(Kernel *k, const Op *op) {
  Val is_visible = key_is_in(k, &op->attr.mask->visible);
  if (op->operand_count == 0)
    return is_visible;
  return both(k, is_visible,
              either(k, key_is_in(k, &op->attr.mask->certain), k->values[op->operands[0]->id]));
}

static Val emit_step(Kernel *k, const ScoreStep *step) {
  const Op *op = step->op;
  Element element = op->results->type->element;
  if (step->same_as != op->results)
    return k->values[step->same_as->id];
  if (step->is_constant)
    return scalar_constant(k, element, step->constant);
  if (op->kind == OP_MASK)
    return emit_mask(k, op);
  if (op->kind == OP_TANH && element != ELEMENT_F64 && !step->needs_precision)
    return coarse_tanh(k, k->values[op->operands[0]->id]);
  Val value = emit_scalar_op(k, op);
  // What comes from the score is inexact already, so it may take fused and reciprocal forms.
  if (step->reads_score && LLVMIsABinaryOperator(value) && element_info[element].is_float &&
      op->kind != OP_CAST)
    LLVMSetFastMathFlags(
        value, LLVMFastMathAllowContract | LLVMFastMathAllowReciprocal |
                   (op->kind == OP_MUL || op->kind == OP_DIV ? LLVMFastMathAllowReassoc : 0));
  return value;
}

void score_begin_row(Kernel *k, const ScoreFunction *function) {
  const Expr *indices[SCORE_INDEX_COUNT];
  attention_indices(k->program->function->module, function->op, indices);
  for (int n = 0; n < SCORE_INDEX_COUNT; n++)
    if (n != SCORE_KEY)
      k->values[function->op->region->arguments.items[n]->id] = emit_expr32(k, indices[n]);
  int counted = 0;
  for (size_t n = 0; n < function->per_row.count; n++) {
    const ScoreStep *step = function->per_row.items[n];
    limit_block(k, &counted, score_step_cost(step));
    k->values[step->op->results->id] = emit_step(k, step);
  }
}

// The element for key `first + position`. Each key of a run asks for the same load, and LLVM keeps
// one.
static Val load_from_run(Kernel *k, const ScoreStep *step, Val first, int position, Val key_count) {
  const Op *op = step->op;
  const Storage *storage = k->program->storage[op->attr.load.tensor->id];
  Val key = k->indices[SCORE_KEY];
  k->indices[SCORE_KEY] =
      minimum(k, plus(k, first, position - position % step->run), plus(k, key_count, -step->run));
  Val address =
      element_address(k, storage, storage_offset(k->exprs, storage, op->attr.load.indices));
  k->indices[SCORE_KEY] = key;
  int bytes = element_info[storage->type->element].bytes;
  LLVMTypeRef type = LLVMVectorType(LLVMIntTypeInContext(k->context, 8 * bytes), step->run);
  Val run = load_invariant(k, type, address,
                           bytes * step->run < CHUNK_BYTES ? bytes * step->run : CHUNK_BYTES);
  return from_bits(k, storage->type->element, extract(k, run, position % step->run));
}

// `first` is NULL, or the start of the run of keys in which this one has that position.
static Val evaluate(Kernel *k, const ScoreFunction *function, Val score, Val key, Val first,
                    int position) {
  Val key_count = k->values[function->op->region->arguments.items[SCORE_KEY_COUNT]->id];
  Value *const *arguments = function->op->region->arguments.items;
  k->values[arguments[SCORE_ARGUMENT]->id] = score;
  k->values[arguments[SCORE_KEY]->id] = key;
  // Index expressions have been simplified on the promise that the key exists.
  if (key)
    k->indices[SCORE_KEY] = minimum(k, key, plus(k, key_count, -1));
  int counted = 0;
  for (size_t n = 0; n < function->per_key.count; n++) {
    const ScoreStep *step = function->per_key.items[n];
    limit_block(k, &counted, score_step_cost(step));
    k->values[step->op->results->id] = first && step->run > 1
                                           ? load_from_run(k, step, first, position, key_count)
                                           : emit_step(k, step);
  }
  Val value = k->values[function->result->id];
  return LLVMTypeOf(value) == k->f64 ? LLVMBuildFPTrunc(k->builder, value, k->f32, "") : value;
}

Val score_evaluate(Kernel *k, const ScoreFunction *function, Val score, Val key) {
  return evaluate(k, function, score, key, NULL, 0);
}

Val score_evaluate_in_run(Kernel *k, const ScoreFunction *function, Val score, Val first_key,
                          int n) {
  return evaluate(k, function, score, plus(k, first_key, n), first_key, n);
}
