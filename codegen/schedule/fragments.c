#include "codegen/schedule/fragments.h"

Fragments fragments_of(const Target *target, const Matrix *matrix, int stacked) {
  int bytes = element_info[matrix->element].bytes, groups = target->wave_size / matrix->size;
  return (Fragments){.matrix = matrix,
                     .element_bytes = bytes,
                     .chunk = CHUNK_BYTES / bytes,
                     .groups = groups,
                     .operand_groups = matrix->is_replicated ? 1 : groups,
                     .accumulated = matrix->size / groups,
                     .rows = stacked * matrix->lane_rows,
                     .wave_rows = stacked * matrix_rows(matrix),
                     .shares = 1};
}

Fragments group_fragments(const Target *target, Element element) {
  const Matrix *matrix =
      element_is_f8(element) ? target->group_f8_matrix : target_matrix(target, element, 0);
  Fragments fragments = fragments_of(target, matrix, 1);
  fragments.chunk = fragments.matrix->run;
  fragments.in_panels = true;
  return fragments;
}

Fragments as_loaded(const Fragments *fragments) {
  Fragments loaded = *fragments;
  loaded.chunk = CHUNK_BYTES / loaded.element_bytes;
  return loaded;
}

static int round_up(int length, int unit, int other_unit) {
  unit = unit > other_unit ? unit : other_unit;
  return (length + unit - 1) / unit * unit;
}

int padded_depth(const Fragments *fragments, int length) {
  if (fragments->in_panels)
    return padded_rows(fragments, length);
  return round_up(length, fragments->operand_groups * as_loaded(fragments).chunk,
                  fragments->operand_groups * fragments->matrix->depth);
}

int padded_rows(const Fragments *fragments, int length) {
  return round_up(length, fragments->groups * as_loaded(fragments).chunk,
                  fragments->in_panels ? PANEL_COLUMNS : fragments->matrix->size);
}

// Shares are the same for both products, so that one tile can serve them.
int share_depth(const Fragments *fragments, int width) {
  int depth = padded_depth(fragments, (width + fragments->shares - 1) / fragments->shares);
  return fragments->shares > 1 ? padded_rows(fragments, depth) : depth;
}

int share_rows(const Fragments *fragments, int width) {
  return fragments->shares > 1 ? share_depth(fragments, width) : padded_rows(fragments, width);
}

int result_position(const Fragments *fragments, int n) {
  return n / fragments->chunk * fragments->chunk * fragments->groups + n % fragments->chunk;
}

static const Expr *digit(ExprPool *pool, const Expr *number, int unit, int count) {
  return expr_mod(pool, expr_div(pool, number, expr_constant(pool, unit)),
                  expr_constant(pool, count));
}

const Expr *group_position(ExprPool *pool, const Fragments *fragments, const Expr *thread) {
  return expr_scale(pool, digit(pool, thread, fragments->matrix->group_stride, fragments->groups),
                    fragments->chunk);
}

const Expr *share_start(ExprPool *pool, const Fragments *fragments, const Expr *thread,
                        int length) {
  int wave_size = fragments->matrix->size * fragments->groups;
  return expr_scale(pool, digit(pool, thread, wave_size, fragments->shares), length);
}

const Expr *own_row(ExprPool *pool, const Fragments *fragments, const Expr *thread, int row) {
  const Matrix *matrix = fragments->matrix;
  const Expr *wave = expr_div(
      pool, thread, expr_constant(pool, matrix->size * fragments->groups * fragments->shares));
  const Expr *first = expr_add(pool, expr_scale(pool, wave, fragments->wave_rows),
                               digit(pool, thread, matrix->row_stride, matrix->size));
  return expr_offset(pool, first, row * matrix->size);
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
