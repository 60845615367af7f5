#include "codegen/layout.h"

enum { MAX_LANES = 64, MAX_ACCESSES = 4 };

Fragments fragments_of(const Target *target, const Matrix *matrix) {
  int bytes = element_info[matrix->element].bytes, groups = target->wave_size / matrix->size;
  return (Fragments){.matrix = matrix,
                     .element_bytes = bytes,
                     .chunk = CHUNK_BYTES / bytes,
                     .groups = groups,
                     .operand_groups = matrix->is_replicated ? 1 : groups,
                     .accumulated = matrix->size / groups};
}

static int round_up(int length, int unit, int other_unit) {
  unit = unit > other_unit ? unit : other_unit;
  return (length + unit - 1) / unit * unit;
}

int padded_depth(const Fragments *fragments, int length) {
  return round_up(length, fragments->operand_groups * fragments->chunk,
                  fragments->operand_groups * fragments->matrix->depth);
}

int padded_rows(const Fragments *fragments, int length) {
  return round_up(length, fragments->groups * fragments->chunk, fragments->matrix->size);
}

int result_position(const Fragments *fragments, int n) {
  return n / fragments->chunk * fragments->chunk * fragments->groups + n % fragments->chunk;
}

static const Expr *digit(ExprPool *pool, const Expr *number, int unit, int count) {
  return expr_mod(pool, expr_div(pool, number, expr_constant(pool, unit)),
                  expr_constant(pool, count));
}

const Expr *group_position(ExprPool *pool, const Fragments *fragments, const Expr *thread) {
  return expr_scale(pool, digit(pool, thread, fragments->matrix->size, fragments->groups),
                    fragments->chunk);
}

const Expr *operand_row(ExprPool *pool, const Fragments *fragments, const Expr *m) {
  // Each bit of m belongs either to the group that receives the row, or to its place in that group.
  const Expr *row = expr_constant(pool, 0);
  int run = fragments->matrix->run, groups = fragments->groups;
  for (int bit = 1; bit < fragments->matrix->size; bit *= 2) {
    int weight = bit < run            ? result_position(fragments, bit)
                 : bit < run * groups ? bit / run * fragments->chunk
                                      : result_position(fragments, bit / groups);
    row = expr_add(pool, row, expr_scale(pool, digit(pool, m, bit, 2), weight));
  }
  return row;
}

int lds_swizzle(const LdsLayout *layout, int row) {
  int mask = 0;
  for (int bit = 0; bit < SWIZZLED_ROW_BITS; bit++)
    mask ^= (row >> bit) & 1 ? layout->masks[bit] : 0;
  return mask * CHUNK_BYTES;
}

// An access of the first wave, lane by lane.
typedef struct Pattern {
  int lanes, bytes, bank_bytes;
  int row[MAX_LANES], offset[MAX_LANES], phase[MAX_LANES];
} Pattern;

static void trace(const Target *target, const LdsLayout *layout, LdsAccess access,
                  Pattern *pattern) {
  pattern->lanes = target->wave_size;
  pattern->bytes = access.bytes;
  pattern->bank_bytes = access.is_write ? target->banks->write_bytes : target->banks->read_bytes;
  for (int lane = 0; lane < pattern->lanes; lane++) {
    int64_t indices[EXPR_MAX_INDICES];
    for (int n = 0; n < EXPR_MAX_INDICES; n++)
      indices[n] = lane;
    const ExprInputs inputs = {.indices = indices};
    pattern->row[lane] = (int)expr_evaluate(access.row, &inputs);
    pattern->offset[lane] = pattern->row[lane] * layout->pitch +
                            (int)expr_evaluate(access.column, &inputs) * layout->element_bytes;
    pattern->phase[lane] = target->banks->phase(lane, access.bytes, access.is_write);
  }
}

// Counts the pairs of lanes that meet in a bank.
static int collisions(const LdsLayout *layout, const Pattern *pattern) {
  enum { MAX_PHASES = 8, MAX_UNITS = 64 };
  uint8_t users[MAX_PHASES][MAX_UNITS] = {{0}};
  int pairs = 0;
  for (int lane = 0; lane < pattern->lanes; lane++) {
    int address = pattern->offset[lane] ^ lds_swizzle(layout, pattern->row[lane]);
    pairs += users[pattern->phase[lane]][address % pattern->bank_bytes / pattern->bytes]++;
  }
  return pairs;
}

// Reads outnumber writes, and each mask in use may cost address registers.
static int layout_cost(const LdsLayout *layout, const Pattern *patterns, const LdsAccess *accesses,
                       int count) {
  int cost = 0;
  for (int n = 0; n < count; n++)
    cost += collisions(layout, &patterns[n]) * (accesses[n].is_write ? 8 : 16);
  for (int bit = 0; bit < SWIZZLED_ROW_BITS; bit++)
    cost += layout->masks[bit] != 0;
  return cost;
}

LdsLayout lds_layout(const Target *target, int columns, int element_bytes,
                     const LdsAccess *accesses, int count) {
  LdsLayout best = {.element_bytes = element_bytes, .pitch = columns * element_bytes};
  int aligned = best.pitch & -best.pitch, banks = target->banks->read_bytes;
  // Narrow writes to short rows would all fall in one part of the banks, unless rows can trade
  // places.
  bool rows_trade = aligned == best.pitch && accesses[count - 1].bytes < CHUNK_BYTES;
  best.span = (aligned < banks && !rows_trade ? aligned : banks) / CHUNK_BYTES;
  Pattern patterns[MAX_ACCESSES];
  count = count < MAX_ACCESSES ? count : MAX_ACCESSES;
  for (int n = 0; n < count; n++)
    trace(target, &best, accesses[n], &patterns[n]);
  // Steepest descent, one mask at a time.
  for (int best_cost = layout_cost(&best, patterns, accesses, count), before = 0;
       best_cost != before;) {
    const LdsLayout from = best;
    before = best_cost;
    for (int change = 0; change < SWIZZLED_ROW_BITS * from.span; change++) {
      LdsLayout candidate = from;
      candidate.masks[change / from.span] = change % from.span;
      // A row's bit that the swizzle may flip must not itself move the row, or two rows could meet.
      if ((best.pitch << change / from.span) < from.span * CHUNK_BYTES &&
          change % from.span * CHUNK_BYTES >= best.pitch)
        continue;
      int cost = layout_cost(&candidate, patterns, accesses, count);
      if (cost < best_cost) {
        best = candidate;
        best_cost = cost;
      }
    }
  }
  return best;
}

int offset_run(ExprPool *pool, const Expr *offset, int index, const Expr *extent, int most) {
  enum { WHICH_RUN = MAX_RANK, WITHIN_RUN };
  for (int run = most; run > 1; run /= 2) {
    if (extent->multiple_of % run)
      continue;
    const Expr *length = expr_constant(pool, run), *indices[MAX_RANK] = {0}, *slope, *start;
    const Expr *which = expr_index(pool, WHICH_RUN, expr_div(pool, extent, length));
    indices[index] =
        expr_add(pool, expr_scale(pool, which, run), expr_index(pool, WITHIN_RUN, length));
    if (expr_linear_in(pool, expr_substitute(pool, offset, indices, MAX_RANK), WITHIN_RUN, &slope,
                       &start) &&
        expr_equals(slope, 1) && start->multiple_of % run == 0)
      return run;
  }
  return 1;
}

int storage_run(ExprPool *pool, const Storage *storage, int axis, int most) {
  return offset_run(pool, storage->offset, axis, storage->type->dims[axis], most);
}

const Expr *storage_stride(ExprPool *pool, const Storage *storage, int axis) {
  const Expr *slope, *rest;
  bool is_linear = expr_linear_in(pool, storage->offset, axis, &slope, &rest);
  return is_linear && !slope->indices && !slope->has_load ? slope : expr_constant(pool, 0);
}
