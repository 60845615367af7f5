// The public calls that ask about a function's attentions.
#include "ir/bounds.h"
#include "ir/evaluate.h"
#include "ir/interpreter/interpret.h"
#include <attn/passes.h>

#include <string.h>

_Static_assert(+ATTN_MASK_SLIDING_WINDOW == +MASK_SLIDING_WINDOW &&
                   +ATTN_MASK_KV_CACHE == +MASK_KV_CACHE,
               "the public enum mirrors the internal one");

size_t attn_function_attention_count(const AttnFunction *function) {
  size_t count = 0;
  for (size_t n = 0; function && n < function->body.ops.count; n++)
    count += op_has_scores(function->body.ops.items[n]);
  return count;
}

static const Op *find_attention(const Function *function, size_t index) {
  for (size_t n = 0, seen = 0; n < function->body.ops.count; n++)
    if (op_has_scores(function->body.ops.items[n]) && seen++ == index)
      return function->body.ops.items[n];
  report_error(function->module->context, (Location){0}, "function '%s' has no attention %zu",
               function->name, index);
  return NULL;
}

// Fills in as much of a public struct as the caller's header knows.
static void write_fields(void *given, const void *full, size_t size) {
  size_t given_size = *(size_t *)given;
  memcpy(given, full, given_size < size ? given_size : size);
  *(size_t *)given = given_size;
}

typedef struct Query {
  const Function *function;
  const Op *attention;
  AttnAttentionInfo info;
  AttnRow row;
  const AttnType *input_types;
  const void *const *inputs;
} Query;

static bool describe(Arena *scratch, void *data) {
  (void)scratch;
  Query *query = data;
  SequenceLength found[MAX_SEQUENCE_LENGTHS];
  int count = attention_lengths(query->attention, found, MAX_SEQUENCE_LENGTHS);
  AttnSequenceLength *lengths = NEW(query->function->module->arena, AttnSequenceLength, count);
  for (int k = 0; k < count; k++)
    lengths[k] = (AttnSequenceLength){(size_t)found[k].element->tensor->position,
                                      length_is_clipped(&found[k]), found[k].min, found[k].max};
  AttnType q = public_type(query->attention->operands[ATTENTION_Q]->type);
  AttnType k = public_type(query->attention->operands[ATTENTION_K]->type);
  query->info = (AttnAttentionInfo){.masks = attention_mask_names(query->attention),
                                    .length_count = (size_t)count,
                                    .lengths = lengths,
                                    .batch = q.dims[0],
                                    .heads = q.dims[1],
                                    .kv_heads = k.dims[1],
                                    .queries = q.dims[2],
                                    .keys = k.dims[2]};
  return true;
}

bool attn_function_attention_info(const AttnFunction *function, size_t attention,
                                  AttnAttentionInfo *info) {
  Query query = {.function = function,
                 .attention = function ? find_attention(function, attention) : NULL};
  if (!query.attention ||
      !read_options(function->module->context, "AttnAttentionInfo", &query.info, sizeof *info,
                    info) ||
      !context_guard(function->module->context, describe, &query))
    return false;
  write_fields(info, &query.info, sizeof *info);
  return true;
}

typedef struct Evaluator {
  const Query *query;
  RegionInputs inputs;
  bool reads_computed;
} Evaluator;

static Scalar load_element(void *data, const Value *tensor, const int64_t *index) {
  Evaluator *evaluator = data;
  const Op *op = tensor->op;
  if (op && op->kind != OP_CONSTANT) {
    evaluator->reads_computed = true;
    return (Scalar){0};
  }
  if (op && !op->attr.constant.data)
    return op->attr.constant.splat;
  return load_row_major(tensor->type, evaluator->inputs.sizes,
                        op ? op->attr.constant.data : evaluator->query->inputs[tensor->position],
                        index);
}

// The tokens that the row's sequence has in this operand.
static int64_t token_count(Evaluator *evaluator, int operand, int starts) {
  const Op *attention = evaluator->query->attention;
  int64_t total = evaluate_expr(attention->operands[operand]->type->dims[2], &evaluator->inputs);
  if (!starts)
    return total;
  int64_t ends[2];
  for (int k = 0; k < 2; k++) {
    int64_t index[MAX_RANK] = {clamp_i64(evaluator->query->row.batch, 0, INT32_MAX) + k};
    ends[k] = clamp_i64(load_element(evaluator, attention->operands[starts], index).i, 0, total);
  }
  return clamp_i64(ends[1] - ends[0], 0, total);
}

static AttnKeyRanges evaluate_keys(const Evaluator *evaluator, KeySet keys) {
  AttnKeyRanges ranges = {0};
  for (int k = 0; k < keys.count; k++) {
    ranges.begin[k] = evaluate_expr(keys.begin[k], &evaluator->inputs);
    ranges.end[k] = evaluate_expr(keys.end[k], &evaluator->inputs);
  }
  return ranges;
}

static bool evaluate_row(Arena *scratch, void *data) {
  Query *query = data;
  Module *module = query->function->module;
  AttnRow *row = &query->row;
  int64_t indices[SCORE_INDEX_COUNT] = {row->batch, row->head, row->query};
  Evaluator evaluator = {.query = query};
  evaluator.inputs =
      (RegionInputs){function_bind_sizes(scratch, query->function, query->input_types), indices,
                     load_element, &evaluator};
  if (!evaluator.inputs.sizes)
    return false;
  Attention packing = query->attention->attr.attention;
  const Expr *const *dims = query->attention->operands[ATTENTION_Q]->type->dims;
  const Expr *sequences = attention_sequence_count(module->exprs, query->attention);
  indices[SCORE_QUERY_COUNT] = token_count(&evaluator, ATTENTION_Q, packing.query_starts);
  indices[SCORE_KEY_COUNT] = token_count(&evaluator, ATTENTION_K, packing.key_starts);
  const int64_t extents[] = {evaluate_expr(sequences, &evaluator.inputs),
                             evaluate_expr(dims[1], &evaluator.inputs), indices[SCORE_QUERY_COUNT]};
  for (size_t k = 0; k < COUNT_OF(extents); k++)
    if (indices[k] < 0 || indices[k] >= extents[k])
      return report_error(module->context, (Location){0}, "the attention has no such row");
  row->visible = evaluate_keys(&evaluator, attention_visible(module, query->attention, false));
  row->certain = evaluate_keys(&evaluator, attention_certain(module, query->attention));
  return !evaluator.reads_computed ||
         report_error(module->context, (Location){0}, "a bound reads a tensor that '%s' computes",
                      query->function->name);
}

bool attn_function_row_keys(const AttnFunction *function, size_t attention,
                            const AttnType *input_types, const void *const *inputs, AttnRow *row) {
  Query query = {.function = function,
                 .attention = function ? find_attention(function, attention) : NULL,
                 .input_types = input_types,
                 .inputs = inputs};
  if (!query.attention ||
      !read_options(function->module->context, "AttnRow", &query.row, sizeof *row, row) ||
      !context_guard(function->module->context, evaluate_row, &query))
    return false;
  write_fields(row, &query.row, sizeof *row);
  return true;
}
