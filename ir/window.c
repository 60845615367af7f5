#include "ir/window.h"

#include "ir/inspect.h"

static Value *wide_argument(Builder *region, int position) {
  return build_cast(region, region->block->arguments.items[position], ELEMENT_I64);
}

Value *build_bottom_right_offset(Builder *region, Value *key_count) {
  Value *keys = key_count ? build_cast(region, key_count, ELEMENT_I64)
                          : wide_argument(region, SCORE_KEY_COUNT);
  return build_binary(region, OP_SUB, keys, wide_argument(region, SCORE_QUERY_COUNT));
}

Value *build_diagonal(Builder *region, Value *offset) {
  Value *query = wide_argument(region, SCORE_QUERY);
  return offset ? build_binary(region, OP_ADD, query, offset) : query;
}

Value *build_distance(Builder *region, Value *offset) {
  Value *diagonal = build_cast(region, build_diagonal(region, offset), ELEMENT_I32);
  Value *behind = build_binary(region, OP_SUB, diagonal, region->block->arguments.items[SCORE_KEY]);
  return build_unary(region, OP_ABS, build_cast(region, behind, ELEMENT_F32));
}

static Value *build_is_within(Builder *b, Value *key, Value *diagonal, Value *reach, bool is_left) {
  Value *edge = build_binary(b, is_left ? OP_SUB : OP_ADD, diagonal, reach);
  Value *is_within = build_binary(b, is_left ? OP_GE : OP_LE, key, edge);
  if (splat_of(reach) && splat_of(reach)->i >= 0)
    return is_within;
  return build_binary(b, OP_OR, is_within,
                      build_binary(b, OP_LT, reach, build_integer(b, ELEMENT_I64, 0)));
}

Value *build_window(Builder *region, const Window *window, Value *score) {
  if (!window->left && !window->right)
    return score;
  Builder *b = region;
  Value *key = wide_argument(b, SCORE_KEY), *diagonal = build_diagonal(b, window->offset);
  Value *visible = window->left ? build_is_within(b, key, diagonal, window->left, true) : NULL;
  if (visible && window->sink_tokens > 0) {
    Value *is_sink =
        build_binary(b, OP_LT, key, build_integer(b, ELEMENT_I64, window->sink_tokens));
    visible = build_binary(b, OP_OR, visible, is_sink);
  }
  if (window->right) {
    Value *not_ahead = build_is_within(b, key, diagonal, window->right, false);
    visible = visible ? build_binary(b, OP_AND, visible, not_ahead) : not_ahead;
  }
  return build_select(b, visible, score, build_float(b, ELEMENT_F32, -INFINITY));
}
