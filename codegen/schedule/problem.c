#include "codegen/schedule/problem.h"

#include "ir/bounds.h"

#include <math.h>

enum { MAX_COUNT = 1 << 30 }; // of rows or keys, so that sums of them fit 32 bits

static bool require_count(Program *program, const Op *op, const Expr *count) {
  static const char message[] =
      "an attention may have at most 2^30 keys, and 2^30 queries over the heads of a group";
  ExprPool *pool = program->exprs;
  const Expr *excess = expr_max(pool, expr_offset(pool, count, -MAX_COUNT), expr_constant(pool, 0));
  if (excess->min > 0)
    return report_error(program->function->module->context, op->location, "%s", message);
  if (excess->max > 0)
    PUSH(program->arena, program->requirements, (Requirement){.zero = excess, .message = message});
  return true;
}

static double weakest_fill(const Problem *problem, ExprPool *pool) {
  for (int n = 0; problem->is_exact && n < problem->visible.count; n++)
    if (expr_at_most(pool, expr_offset(pool, problem->visible.begin[n], 1),
                     problem->visible.end[n]))
      return -INFINITY;
  double fill = -INFINITY;
  const Block *region = problem->op->region;
  for (size_t n = 0; n < region->ops.count; n++)
    if (region->ops.items[n]->kind == OP_MASK)
      fill = fmax(fill, region->ops.items[n]->attr.mask->fill);
  return fill;
}

bool problem_describe(Program *program, const Op *op, Problem *problem) {
  Module *module = program->function->module;
  const Type *q = op->operands[ATTENTION_Q]->type, *v = op->operands[ATTENTION_V]->type;
  if (q->element == ELEMENT_F64 || q->dims[3]->max > MAX_HEAD_DIM ||
      v->dims[3]->max > MAX_HEAD_DIM || q->dims[3]->min < 1 || v->dims[3]->min < 1)
    return report_error(module->context, op->location,
                        "a fused attention takes f16, bf16 or f32, and static head dims from 1 to "
                        "%d; write this one with attn.matmul and attn.softmax",
                        MAX_HEAD_DIM);
  Attention packing = op->attr.attention;
  const Storage *const *storage = program->storage;
  *problem = (Problem){
      .op = op,
      .element = q->element,
      .head_dim = (int)q->dims[3]->number,
      .value_dim = (int)v->dims[3]->number,
      .batch =
          packing.query_starts
              ? expr_offset(module->exprs, op->operands[packing.query_starts]->type->dims[0], -1)
              : q->dims[0],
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
      .is_exact = attention_masks_are_exact(op),
  };
  attention_indices(module, op, problem->indices);
  problem->weak_fill = weakest_fill(problem, module->exprs);
  return require_count(program, op, problem->keys) &&
         require_count(program, op, expr_mul(module->exprs, problem->queries, problem->group));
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
