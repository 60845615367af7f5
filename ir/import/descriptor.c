// A standard attention from its descriptor.
#include "ir/build_parts.h"
#include "ir/import/descriptor_scores.h"
#include "ir/import/import.h"

#include <float.h>
#include <math.h>

enum { BATCH, HEADS, TOKENS, CHANNELS, AXIS_COUNT };

static const int swap_heads_and_tokens[] = {BATCH, TOKENS, HEADS, CHANNELS};

// How Q and O, or K and V, lie in memory.
typedef struct Side {
  AttnLayout layout;
  bool is_packed;
} Side;

static bool check_sizes(Builder *b, const AttnAttentionDesc *d) {
  bool is_paged = d->page_size != 0;
  const struct {
    const char *name;
    int64_t value;
    bool is_needed, is_allowed;
  } sizes[] = {
      {"batch", d->batch, true, true},          {"heads", d->heads, true, true},
      {"queries", d->queries, true, true},      {"keys", d->keys, !is_paged, !is_paged},
      {"head_dim", d->head_dim, true, true},    {"kv_heads", d->kv_heads, false, true},
      {"value_dim", d->value_dim, false, true}, {"page_size", d->page_size, false, true},
      {"pages", d->pages, is_paged, is_paged},  {"table_width", d->table_width, is_paged, is_paged},
  };
  for (size_t k = 0; k < COUNT_OF(sizes); k++) {
    if (sizes[k].value && !sizes[k].is_allowed)
      return builder_error(b, "the attention's '%s' cannot be given %s a page size", sizes[k].name,
                           is_paged ? "with" : "without");
    if (sizes[k].value < ATTN_DYNAMIC || sizes[k].value > INT32_MAX ||
        (!sizes[k].value && sizes[k].is_needed))
      return builder_error(b, "the attention's '%s' must be ATTN_DYNAMIC, or from 1 to 2^31 - 1",
                           sizes[k].name);
  }
  return true;
}

static bool check_descriptor(Builder *b, const AttnAttentionDesc *d) {
  if ((unsigned)d->element >= ELEMENT_COUNT || !element_info[d->element].is_float)
    return builder_error(b, "the attention's 'element' must be a float type");
  if ((unsigned)d->q_layout > ATTN_LAYOUT_BSHD || (unsigned)d->kv_layout > ATTN_LAYOUT_BSHD)
    return builder_error(b, "the attention has an unknown layout");
  if (d->packs_keys && d->page_size)
    return builder_error(b, "keys cannot be both packed and paged");
  if (!(fabs(d->scale) <= FLT_MAX) || (d->scale != 0 && d->has_scale_input))
    return builder_error(b, "the attention's 'scale' must be finite, and 0 with a scale input");
  if (d->soft_cap != 0 && !(d->soft_cap >= FLT_MIN && d->soft_cap <= FLT_MAX))
    return builder_error(b,
                         "the attention's 'soft_cap' must be positive and finite, or 0 for none");
  return check_sizes(b, d);
}

// Returns the input with the four axes of an attention, in the order of its layout.
static Value *add_operand(Builder *b, const AttnAttentionDesc *d, Side side, const int64_t *sizes) {
  const Expr *stored[AXIS_COUNT],
      *strides[AXIS_COUNT] = {[CHANNELS] = expr_constant(pool_of(b), 1)};
  for (int k = 0; k < AXIS_COUNT; k++) {
    int64_t size = sizes[side.layout == ATTN_LAYOUT_BSHD ? swap_heads_and_tokens[k] : k];
    stored[k] = size == ATTN_DYNAMIC ? NULL : expr_constant(pool_of(b), size);
  }
  int first = side.is_packed;
  Value *x = build_argument(b, (Element)d->element, AXIS_COUNT - first, stored + first,
                            d->has_strides ? strides + first : NULL);
  if (!x || !side.is_packed)
    return x;
  const Expr *const *dims = x->type->dims;
  return build_reshape(b, x, AXIS_COUNT,
                       (const Expr *[]){expr_constant(pool_of(b), 1), dims[0], dims[1], dims[2]});
}

// Its own inverse.
static Value *swap_layout(Builder *b, Value *x, AttnLayout layout) {
  return layout == ATTN_LAYOUT_BSHD ? build_transpose(b, x, swap_heads_and_tokens) : x;
}

// From [pages, heads, page size, dim] to [batch, heads, keys, dim].
static Value *follow_table(Builder *b, Value *pages, Value *table) {
  Value *x = build_transpose(b, build_gather(b, pages, table, 0), (const int[]){0, 2, 1, 3, 4});
  if (!x)
    return NULL;
  const Expr *const *dims = x->type->dims;
  const Expr *keys = expr_mul(pool_of(b), dims[2], dims[3]);
  return build_reshape(b, x, AXIS_COUNT, (const Expr *[]){dims[0], dims[1], keys, dims[4]});
}

static bool add_operands(Builder *b, const AttnAttentionDesc *d, AttentionParts *parts) {
  Side queries = {d->q_layout, d->packs_queries}, keys = {d->kv_layout, d->packs_keys};
  int64_t sizes[] = {d->batch, d->heads, d->queries, d->head_dim};
  parts->q = swap_layout(b, add_operand(b, d, queries, sizes), d->q_layout);
  sizes[BATCH] = d->page_size ? d->pages : d->batch;
  sizes[HEADS] = d->kv_heads ? d->kv_heads : d->heads;
  sizes[TOKENS] = d->page_size ? d->page_size : d->keys;
  parts->k = parts->q ? swap_layout(b, add_operand(b, d, keys, sizes), d->kv_layout) : NULL;
  sizes[CHANNELS] = d->value_dim ? d->value_dim : d->head_dim;
  parts->v = parts->k ? swap_layout(b, add_operand(b, d, keys, sizes), d->kv_layout) : NULL;
  if (!parts->v)
    return false;
  const Expr *const *q = parts->q->type->dims, *const *v = parts->v->type->dims;
  if ((!d->kv_heads && !build_same_size(b, q[HEADS], v[HEADS], "Q and V have as many heads")) ||
      (!d->value_dim && !build_same_size(b, q[CHANNELS], v[CHANNELS], "Q and V have one head dim")))
    return false;
  if (d->page_size) {
    Value *table = add_descriptor_input(b, ATTN_I32, 2, (int64_t[]){d->batch, d->table_width});
    const Expr *const *k = parts->k->type->dims;
    if (!build_same_size(b, k[BATCH], v[BATCH], "K and V have as many pages") ||
        !build_same_size(b, k[TOKENS], v[TOKENS], "K and V have one page size") ||
        !(parts->k = follow_table(b, parts->k, table)))
      return false;
    parts->v = follow_table(b, parts->v, table);
  }
  int64_t start_count = d->batch == ATTN_DYNAMIC ? ATTN_DYNAMIC : d->batch + 1;
  parts->query_starts =
      d->packs_queries ? add_descriptor_input(b, ATTN_I32, 1, &start_count) : NULL;
  parts->key_starts = d->packs_keys ? add_descriptor_input(b, ATTN_I32, 1, &start_count) : NULL;
  return true;
}

int import_descriptor(Builder *b, const AttnAttentionDesc *d, Value *results[2]) {
  AttentionParts parts = {
      .element = (Element)d->element, .has_lse = d->returns_lse, .lse_element = ELEMENT_F32};
  ScoreInputs inputs = {0};
  if (!check_descriptor(b, d) || !add_operands(b, d, &parts) ||
      !add_score_inputs(b, d, &parts, &inputs))
    return 0;

  Builder region;
  Op *op = begin_attention(b, &parts, &region);
  Value *yields[2];
  if (!op || !build_descriptor_scores(&region, d, &inputs, yields) ||
      !build_yield(b, op, yields, d->has_sinks ? 2 : 1))
    return 0;

  int dropped = d->packs_queries; // the batch axis
  results[0] = swap_layout(b, &op->results[0], d->q_layout);
  if (dropped)
    results[0] = build_reshape(b, results[0], AXIS_COUNT - 1, results[0]->type->dims + 1);
  if (d->returns_lse)
    results[1] =
        build_reshape(b, &op->results[1], CHANNELS - dropped, op->results[1].type->dims + dropped);
  return op->result_count;
}
