#include "codegen/schedule/problem.h"

#include "ir/bounds.h"
#include "ir/fusable.h"

#include <math.h>

enum { MAX_COUNT = 1 << 30 }; // of rows or keys, so that sums of them fit 32 bits

static bool require_count(Program *program, const Op *op, const Expr *count) {
  static const char message[] =
      "an attention may have at most 2^30 keys, and 2^30 queries over the heads of a group";
  return program_limit_size(program, count, MAX_COUNT, message) ||
         report_error(program->function->module->context, op->location, "%s", message);
}

static double weakest_fill(const Problem *problem, ExprPool *pool) {
  for (int n = 0; problem->is_exact && n < problem->visible.count; n++)
    if (expr_at_most(pool, expr_offset(pool, problem->visible.begin[n], 1),
                     problem->visible.end[n]))
      return -INFINITY;
  return attention_weakest_fill(problem->op);
}

static bool has_sizes_for_wave_groups(const Program *program, const Problem *problem) {
  enum { NARROW_DIM = 32 }; // would leave half of each panel empty
  return program->compilation->target->has_wave_groups && problem->element != ELEMENT_F32 &&
         problem_widest_dim(problem) > NARROW_DIM && !problem_is_wide(problem);
}

bool problem_describe(Program *program, const Op *op, Problem *problem) {
  Module *module = program->function->module;
  const Type *q = op->operands[ATTENTION_Q]->type, *v = op->operands[ATTENTION_V]->type;
  // The passes have expanded any forward attention that has such a fault.
  const char *fault = attention_fusion_fault(program->arena, op);
  if (fault)
    return report_error(module->context, op->location, "this attention has no gradient kernel: %s",
                        fault);
  Attention packing = op->attr.attention;
  const Storage *const *storage = program->storage;
  *problem = (Problem){
      .op = op,
      .exprs = module->exprs,
      .element = q->element,
      .head_dim = (int)q->dims[3]->number,
      .value_dim = (int)v->dims[3]->number,
      .batch = attention_sequence_count(module->exprs, op),
      .heads = q->dims[1],
      .group = expr_div(module->exprs, q->dims[1], v->dims[1]),
      .queries = q->dims[2],
      .keys = v->dims[2],
      .q = storage[op->operands[ATTENTION_Q]->id],
      .k = storage[op->operands[ATTENTION_K]->id],
      .v = storage[op->operands[ATTENTION_V]->id],
      .query_starts = packing.query_starts ? storage[op->operands[packing.query_starts]->id] : NULL,
      .key_starts = packing.key_starts ? storage[op->operands[packing.key_starts]->id] : NULL,
      .visible = attention_visible(module, op, false),
      .certain = attention_certain(module, op),
      // Dropout draws by a row's place in the batch.
      .is_invariant = program->compilation->options.batch_invariant && op->kind == OP_ATTENTION &&
                      !op->attr.attention.dropout,
      .is_exact = attention_masks_are_exact(op),
  };
  problem->rounds_as_groups = problem->is_invariant && !element_is_f8(problem->element) &&
                              has_sizes_for_wave_groups(program, problem);
  attention_indices(module, op, problem->indices);
  problem->weak_fill = weakest_fill(problem, module->exprs);
  return require_count(program, op, problem->keys) &&
         require_count(program, op, expr_mul(module->exprs, problem->queries, problem->group));
}

// Splits must agree on which rows finite fills hide altogether, and each has only its own scores.
bool problem_may_split(const Program *program, const Problem *problem) {
  const Compilation *compilation = program->compilation;
  if (problem->is_repair)
    return false;
  if (!isfinite(problem->weak_fill) || problem->is_exact ||
      !attention_hides_by_score(program->arena, problem->op))
    return true;
  if (compilation->options.split_kv > 1)
    report_remark(compilation->module->context, problem->op->location,
                  "the keys are not split, since the scores may decide that finite fills hide a "
                  "whole row");
  return false;
}

bool problem_values_lie_in_keys(const Problem *problem) {
  const Storage *k = problem->k, *v = problem->v;
  const Expr *column[AXIS_COUNT] = {
      [AXIS_COLUMN] = expr_index(problem->exprs, AXIS_COLUMN, v->type->dims[AXIS_COLUMN])};
  if (problem->value_dim > problem->head_dim || k->home != v->home || k->map != v->map)
    return false;
  return k->map ||
         (k->position == v->position && k->start == v->start && k->constant == v->constant &&
          expr_substitute(problem->exprs, k->offset, column, AXIS_COUNT) == v->offset);
}

bool bounds_read(const KeySet *set, int index) {
  for (int n = 0; n < set->count; n++)
    if (expr_reads(set->begin[n], index) || expr_reads(set->end[n], index))
      return true;
  return false;
}

// A sequence may start a new block, as may the tokens before the first and after the last.
const Expr *packed_block_count(ExprPool *pool, const Problem *problem, const Expr *rows,
                               int block_rows) {
  return expr_add(pool, expr_div(pool, rows, expr_constant(pool, block_rows)),
                  expr_offset(pool, problem->batch, 2));
}

uint32_t row_indices(bool spans_heads) {
  return 1U << SCORE_QUERY | (spans_heads ? 1U << SCORE_HEAD : 0);
}

bool keys_may_have_holes(const Problem *problem, const KeySet *set, bool spans_heads) {
  const Block *region = problem->op->region;
  for (size_t n = 0; n < region->ops.count; n++) {
    const Op *op = region->ops.items[n];
    if (op->kind == OP_MASK && op->operand_count > 0 && op->attr.mask->names)
      return true;
  }
  // Two ranges that meet in one step are taken as one.
  if (problem->is_invariant && set->count > 1)
    return true;
  uint32_t rows = row_indices(spans_heads), heads = rows & 1U << SCORE_HEAD;
  for (int n = 0; n < set->count; n++) {
    const Expr *begin = set->begin[n], *end = set->end[n];
    bool shares_an_end = !(begin->indices & rows) || !(end->indices & rows);
    if (!shares_an_end &&
        ((begin->indices | end->indices) & heads ||
         !expr_ranges_leave_no_gap(problem->exprs, begin, end, problem->indices[SCORE_KEY_COUNT],
                                   SCORE_QUERY)))
      return true;
  }
  return false;
}

bool reach_may_be_dirty(const Problem *problem) {
  return problem->visible.count > 1 || attention_lengths(problem->op, &(SequenceLength){0}, 1) ||
         keys_may_have_holes(problem, &problem->visible, false) ||
         attention_hides_outside_bounds(problem->op);
}

bool bounds_read_tensors(const KeySet *set) {
  bool reads = false;
  for (int n = 0; n < set->count; n++)
    reads |= set->begin[n]->has_load || set->end[n]->has_load;
  return reads;
}

bool problem_fits_wave_groups(const Program *program, const Problem *problem) {
  return (problem->is_invariant ? problem->rounds_as_groups
                                : has_sizes_for_wave_groups(program, problem)) &&
         rows_are_chunks(program->exprs, problem->q) &&
         rows_are_chunks(program->exprs, problem->k) && rows_are_chunks(program->exprs, problem->v);
}

bool rows_are_chunks(ExprPool *pool, const Storage *storage) {
  int chunk = CHUNK_BYTES / element_info[storage->type->element].bytes;
  return !storage->formula && storage_run(pool, storage, AXIS_COLUMN, chunk) == chunk;
}
