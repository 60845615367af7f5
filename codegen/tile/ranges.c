#include "codegen/tile/ranges.h"

void row_ranges(Kernel *k, const Indices *row, const KeySet *set, Range *ranges) {
  for (int n = 0; n < set->count; n++) {
    ranges[n].begin = emit_expr32(k, row, set->begin[n]);
    ranges[n].end = emit_expr32(k, row, set->end[n]);
  }
}

Val has_tokens(Kernel *k, Range range) {
  return less(k, range.begin, range.end);
}

Range choose_range(Kernel *k, Val condition, Range if_true, Range if_false) {
  Val begin = choose(k, condition, if_true.begin, if_false.begin);
  return (Range){begin, choose(k, condition, if_true.end, if_false.end)};
}

Range empty_cover(Kernel *k) {
  return (Range){int32(k, INT32_MAX), int32(k, 0)};
}

Range extend_cover(Kernel *k, Range cover, Range range) {
  range = choose_range(k, has_tokens(k, range), range, empty_cover(k));
  Val begin = minimum(k, cover.begin, range.begin);
  return (Range){begin, maximum(k, cover.end, range.end)};
}

// The first 16 lanes are reached by permuting, which is quicker than going through LDS.
static Val across_wave(Kernel *k, Val value, Combine *combine, int lanes) {
  value = across_lanes(k, value, combine, 1, lanes < 16 ? lanes : 16);
  Val result = from_first_lane(k, value);
  for (int lane = 16; lane < lanes; lane += 16)
    result = combine(k, result, from_lane(k, value, lane));
  return result;
}

Range cover_of_lanes(Kernel *k, Range own, int lanes) {
  Val begin = across_wave(k, own.begin, minimum, lanes);
  Val end = across_wave(k, own.end, maximum, lanes);
  return (Range){minimum(k, begin, end), end};
}

uint32_t row_indices(bool spans_heads) {
  return 1U << SCORE_QUERY | (spans_heads ? 1U << SCORE_HEAD : 0);
}

// Whether a bound moves on by at most one key from one query to the next. Where it wraps, it is far
// outside the keys on both sides.
static bool creeps(const Expr *bound) {
  if (!expr_reads(bound, SCORE_QUERY) || bound->kind == EXPR_INDEX)
    return true;
  bool is_sum = bound->kind == EXPR_SUM;
  if (!is_sum && bound->kind != EXPR_MIN && bound->kind != EXPR_MAX &&
      !(bound->kind == EXPR_WRAP && bound->number == 32))
    return false;
  int moving = 0;
  for (int n = 0; n < bound->operand_count; n++)
    if (expr_reads(bound->operands[n], SCORE_QUERY) &&
        (!creeps(bound->operands[n]) || (is_sum && (bound->factors[n] != 1 || moving++))))
      return false;
  return true;
}

bool keys_may_have_holes(const Problem *problem, const KeySet *set, bool spans_heads) {
  const Block *region = problem->op->region;
  for (size_t n = 0; n < region->ops.count; n++) {
    const Op *op = region->ops.items[n];
    if (op->kind == OP_MASK && op->operand_count > 0 && op->attr.mask->names)
      return true;
  }
  uint32_t rows = row_indices(spans_heads), heads = rows & 1U << SCORE_HEAD;
  for (int n = 0; n < set->count; n++) {
    const Expr *begin = set->begin[n], *end = set->end[n];
    bool shares_an_end = !(begin->indices & rows) || !(end->indices & rows);
    if (!shares_an_end &&
        ((begin->indices | end->indices) & heads || !creeps(begin) || !creeps(end)))
      return true;
  }
  return false;
}
