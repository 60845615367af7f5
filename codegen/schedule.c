// Chooses the forward kernels of an attention.
#include "codegen/schedule.h"

#include "passes/bounds.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

enum {
  DECODE_ROWS = 64,    // up to here, memory is the limit
  TILE_BYTES = 32768,  // of K and V together
  MAX_COUNT = 1 << 30, // of rows or keys, so that sums of them fit 32 bits
  MIN_PREFILL_SPLIT_KEYS = 1024,
  MAX_AUTO_SPLITS = 256, // past this the merge costs more than the split gains
};

static const struct {
  const char *name;
  size_t offset;
  int min, max;
  bool is_power_of_two;
} schedule_fields[] = {
    {"matrix", offsetof(Schedule, matrix_size), 16, 32, true},
    {"waves", offsetof(Schedule, waves), 1, 16, true},
    {"tile", offsetof(Schedule, tile_keys), 16, MAX_TILE_KEYS, true},
    {"step", offsetof(Schedule, step_keys), 16, MAX_TILE_KEYS, true},
    {"stages", offsetof(Schedule, stages), 1, 2, false},
    {"skew", offsetof(Schedule, skew), 0, 1, false},
    {"direct", offsetof(Schedule, direct), 0, 1, false},
    {"occupancy", offsetof(Schedule, waves_per_simd), 1, 16, false},
    {"lead", offsetof(Schedule, read_lead), 0, 32, false},
};

bool schedule_override(Context *context, const char *text, Schedule *schedule) {
  while (text && *text) {
    size_t length = strcspn(text, "=,"), n = 0;
    while (n < COUNT_OF(schedule_fields) && (strlen(schedule_fields[n].name) != length ||
                                             strncmp(text, schedule_fields[n].name, length) != 0))
      n++;
    if (n == COUNT_OF(schedule_fields) || text[length] != '=')
      return report_error(context, (Location){0},
                          "bad schedule '%s': expected NAME=NUMBER, where NAME is matrix, waves, "
                          "tile, step, stages, skew, direct, occupancy or lead",
                          text);
    char *end;
    long value = strtol(text + length + 1, &end, 10);
    if (end == text + length + 1 || (*end && *end != ',') || value < schedule_fields[n].min ||
        value > schedule_fields[n].max ||
        (schedule_fields[n].is_power_of_two && (value & (value - 1))))
      return report_error(context, (Location){0}, "bad schedule: %s must be %s from %d to %d",
                          schedule_fields[n].name,
                          schedule_fields[n].is_power_of_two ? "a power of two" : "a number",
                          schedule_fields[n].min, schedule_fields[n].max);
    *(int *)((char *)schedule + schedule_fields[n].offset) = (int)value;
    text = end + (*end == ',');
  }
  return true;
}

void schedule_print(Text *text, const Schedule *schedule) {
  for (size_t n = 0; n < COUNT_OF(schedule_fields); n++)
    text_format(text, "%s%s=%d", n ? "," : "", schedule_fields[n].name,
                *(const int *)((const char *)schedule + schedule_fields[n].offset));
}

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

static int bytes_per_key(const Forward *forward) {
  const Fragments *fragments = &forward->fragments;
  return (padded_depth(fragments, forward->problem->head_dim) +
          padded_rows(fragments, forward->problem->value_dim)) *
         fragments->element_bytes;
}

int forward_lds_bytes(const Forward *forward) {
  return forward->schedule.stages * forward->schedule.tile_keys * bytes_per_key(forward);
}

static void use_matrix(const Target *target, Forward *forward) {
  const Problem *problem = forward->problem;
  int size = problem->matrix_size ? problem->matrix_size : forward->schedule.matrix_size;
  const Matrix *matrix = target_matrix(target, problem->element, size);
  forward->schedule.matrix_size = matrix->size;
  forward->fragments = fragments_of(target, matrix);
}

static void choose_tile(Forward *forward, int most_keys, int most_bytes) {
  Schedule *s = &forward->schedule;
  s->tile_keys = most_keys;
  while (s->tile_keys > 16 && (s->tile_keys * bytes_per_key(forward) > most_bytes ||
                               s->tile_keys / 2 >= forward->problem->keys->max))
    s->tile_keys /= 2;
  s->step_keys = forward->problem->element == ELEMENT_F32 ? 16 : 32;
}

// Nothing runs beside an f32 product. Elsewhere, a short lead saves registers where waves are many.
int usual_read_lead(const Target *target, const Problem *problem) {
  return problem->element == ELEMENT_F32 ? 0 : target->overlaps_matrix ? 4 : 2;
}

// Small tiles keep memory evenly busy to the end, and few threads keep the loads wide.
static void choose_for_decode(const Target *target, Forward *forward) {
  const Problem *problem = forward->problem;
  Schedule *s = &forward->schedule;
  s->matrix_size = 16;
  use_matrix(target, forward);
  choose_tile(forward, problem->head_dim < 64 ? 64 : 32, TILE_BYTES / 2);
  s->stages = 2;
  s->waves = 128 / target->wave_size;
  // Replicated operands leave few registers to load with, or to read ahead with.
  bool is_tight = forward->fragments.operand_groups == 1 && problem->head_dim > 64;
  s->waves *= is_tight ? 2 : 1;
  if (problem->queries->min * problem->group->min > s->waves * s->matrix_size &&
      !problem->query_starts)
    s->waves = DECODE_ROWS / s->matrix_size;
  s->waves_per_simd = target_waves_per_simd(target, 256, 0, s->waves);
  s->direct = target->direct_load_bytes >= CHUNK_BYTES;
  s->read_lead = is_tight ? 0 : usual_read_lead(target, problem);
}

// Several small workgroups on a unit cover one another's barriers, first loads and last stores, so
// a second stage must not crowd them out.
static void choose_for_prefill(const Target *target, ExprPool *pool, Forward *forward) {
  const Problem *problem = forward->problem;
  Schedule *s = &forward->schedule;
  int widest = problem->head_dim > problem->value_dim ? problem->head_dim : problem->value_dim;
  s->matrix_size = widest > 128 ? 16 : 32;
  use_matrix(target, forward);
  choose_tile(forward, 64, TILE_BYTES);
  s->stages = 1;
  s->waves = 256 / target->wave_size;
  int row_bytes = widest * forward->fragments.element_bytes;
  bool is_replicated = forward->fragments.operand_groups == 1;
  // Without a constant stride, each load has an address of its own.
  bool has_addresses = storage_stride(pool, problem->k, AXIS_TOKEN)->min < 1 ||
                       storage_stride(pool, problem->v, AXIS_TOKEN)->min < 1;
  bool is_tight = is_replicated && row_bytes > 128;
  int registers = row_bytes > 256 || is_tight                         ? 256
                  : row_bytes > 128 || is_replicated || has_addresses ? 240
                                                                      : 168;
  s->waves_per_simd = target_waves_per_simd(target, registers, 0, s->waves);
  int room = target->unit_lds_bytes / (s->waves_per_simd * SIMDS_PER_UNIT / s->waves);
  // Without a skew to feed, a smaller tile costs little and frees registers.
  if (!target->overlaps_matrix && s->tile_keys > 32 &&
      (is_tight || 2 * forward_lds_bytes(forward) > room))
    s->tile_keys /= 2;
  if (2 * forward_lds_bytes(forward) <= room)
    s->stages = 2;
  s->direct = target->direct_load_bytes >= CHUNK_BYTES;
  s->skew = target->overlaps_matrix && problem->element != ELEMENT_F32;
  s->read_lead = is_tight && has_addresses ? 0 : usual_read_lead(target, problem);
}

// Brings the choices in line with one another.
static bool settle(const Compilation *compilation, Forward *forward) {
  const Target *target = compilation->target;
  Schedule *s = &forward->schedule;
  const Problem *problem = forward->problem;
  if (problem->matrix_size && s->matrix_size != problem->matrix_size)
    report_warning(compilation->module->context, problem->op->location,
                   "the schedule's matrix=%d is ignored: a gradient's kernels all use matrix=%d",
                   s->matrix_size, problem->matrix_size);
  use_matrix(target, forward);
  int fewest = padded_depth(&forward->fragments, padded_rows(&forward->fragments, 1));
  // A skewed loop addresses steps at run time, which the swizzle allows only for whole periods.
  if (s->skew && fewest < 1 << SWIZZLED_ROW_BITS)
    fewest = 1 << SWIZZLED_ROW_BITS;
  s->tile_keys = s->tile_keys > fewest ? s->tile_keys : fewest;
  s->step_keys = s->step_keys > fewest ? s->step_keys : fewest;
  s->step_keys = s->step_keys < s->tile_keys ? s->step_keys : s->tile_keys;
  int needed = (s->waves + SIMDS_PER_UNIT - 1) / SIMDS_PER_UNIT;
  s->waves_per_simd = s->waves_per_simd > needed ? s->waves_per_simd : needed;
  forward->rows = s->waves * s->matrix_size;
  if (forward_lds_bytes(forward) > target->lds_bytes)
    return report_error(compilation->module->context, forward->problem->op->location,
                        "this schedule needs %d bytes of LDS, and %s has %d",
                        forward_lds_bytes(forward), target->name, target->lds_bytes);
  return true;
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

static void divide_rows(ExprPool *pool, Forward *forward) {
  const Problem *problem = forward->problem;
  // Heads with bounds of their own would keep each other from skipping tiles, and dropout's draws
  // are shared only within a head.
  bool packs = forward->is_decode || (!bounds_read(&problem->visible, SCORE_HEAD) &&
                                      !problem->op->attr.attention.dropout);
  forward->packed_heads = packs ? problem->group : expr_constant(pool, 1);
  forward->head_sets = packs ? problem->k->type->dims[1] : problem->heads;
  const Expr *rows = expr_mul(pool, problem->queries, forward->packed_heads);
  const Expr *block = expr_constant(pool, forward->rows);
  if (problem->query_starts) {
    forward->row_blocks = packed_block_count(pool, problem, rows, forward->rows);
  } else {
    forward->row_blocks = expr_ceil_div(pool, rows, block);
    forward->head_sets = expr_mul(pool, forward->head_sets, problem->batch);
  }
}

// The kernel uses as many of the splits as its run-time range of keys deserves.
static const Expr *choose_splits(const Program *program, const Forward *forward) {
  const Compilation *compilation = program->compilation;
  const Problem *problem = forward->problem;
  ExprPool *pool = program->exprs;
  const Expr *one = expr_constant(pool, 1);
  // A split sees only its own keys, so it cannot tell that a row has nothing but a finite fill.
  if (isfinite(problem->weak_fill) && !problem->is_exact) {
    if (compilation->options.split_kv > 1)
      report_remark(compilation->module->context, problem->op->location,
                    "the keys are not split, since a finite fill may hide a whole row");
    return one;
  }
  if (compilation->options.split_kv)
    return expr_constant(pool, compilation->options.split_kv);
  const Expr *busy = problem->query_starts ? problem->batch : forward->row_blocks;
  const Expr *wanted = expr_div(pool, expr_constant(pool, 2LL * compilation->compute_units),
                                expr_mul(pool, forward->head_sets, busy));
  int keys_each = forward->is_decode ? MIN_SPLIT_KEYS : MIN_PREFILL_SPLIT_KEYS;
  const Expr *most = expr_div(pool, problem->keys, expr_constant(pool, keys_each));
  const Expr *splits =
      expr_clamp(pool, wanted, one, expr_min(pool, most, expr_constant(pool, MAX_AUTO_SPLITS)));
  // A prefill's partial results are large, so it pays only for a short chunk against a long cache.
  bool pays =
      forward->is_decode || (splits->min >= 3 && problem->queries->max <= problem->keys->min / 8);
  return pays ? splits : one;
}

static const Storage *allocate_partial(Program *program, const Forward *forward, const char *name,
                                       const Expr *splits, int width) {
  const Expr *const *rows = forward->out->type->dims;
  const Expr *dims[] = {rows[0], rows[1], rows[2], expr_scale(program->exprs, splits, width)};
  return program_allocate(program, name, type_get(program->function->module, ELEMENT_F32, 4, dims));
}

// The kernel is launched where `use` is not negative.
static bool add_forward(Program *program, Forward start, bool is_decode, const Expr *use) {
  const Problem *problem = start.problem;
  const Compilation *compilation = program->compilation;
  ExprPool *pool = program->exprs;
  const Op *op = problem->op;
  if (use->max < 0)
    return true;
  Forward *forward = NEW(program->arena, Forward, 1);
  *forward = start;
  forward->is_decode = is_decode;
  if (is_decode)
    choose_for_decode(compilation->target, forward);
  else
    choose_for_prefill(compilation->target, pool, forward);
  if (!schedule_override(compilation->module->context, compilation->options.schedule,
                         &forward->schedule) ||
      !settle(compilation, forward))
    return false;
  divide_rows(pool, forward);
  forward->splits = choose_splits(program, forward);
  const Expr *none = expr_constant(pool, 0);
  const Expr *splits = expr_select(pool, use, forward->splits, none);
  const Expr *blocks = expr_mul(pool, forward->head_sets, forward->row_blocks);
  program_add_launch(program,
                     (Launch){.op = op,
                              .grid = expr_mul(pool, blocks, splits),
                              .threads = forward->schedule.waves * compilation->target->wave_size,
                              .waves_per_simd = forward->schedule.waves_per_simd,
                              .read_lead = forward->schedule.read_lead,
                              .emit = emit_forward,
                              .details = forward});
  if (expr_equals(forward->splits, 1))
    return true;
  forward->partial_width = padded_rows(&forward->fragments, problem->value_dim);
  forward->partial_out =
      allocate_partial(program, forward, "split results", splits, forward->partial_width);
  forward->partial_sum = allocate_partial(program, forward, "split maxima and sums", splits, 2);
  const Expr *const *dims = forward->out->type->dims;
  const Expr *waves = expr_scale(pool, expr_mul(pool, expr_mul(pool, dims[0], dims[1]), dims[2]),
                                 (problem->value_dim + MERGE_COLUMNS - 1) / MERGE_COLUMNS);
  program_add_launch(program, (Launch){.op = op,
                                       .grid = expr_select(pool, use, waves, none),
                                       .threads = compilation->target->wave_size,
                                       .emit = emit_merge,
                                       .details = forward});
  return true;
}

// With a run-time number of queries both kernels are built, and the plan launches one.
bool lower_forward(Program *program, const Problem *problem, const Storage *out,
                   const Storage *lse) {
  ExprPool *pool = program->exprs;
  const Forward start = {.problem = problem, .out = out, .lse = lse};
  const Expr *rows = expr_mul(pool, problem->queries, problem->group);
  if (problem->query_starts)
    rows = expr_div(pool, rows, problem->batch);
  const Expr *room = expr_sub(pool, expr_constant(pool, DECODE_ROWS), rows);
  return add_forward(program, start, false, expr_sub(pool, expr_constant(pool, -1), room)) &&
         add_forward(program, start, true, room);
}

bool lower_attention(Program *program, const Op *op) {
  Problem *problem = NEW(program->arena, Problem, 1);
  return problem_describe(program, op, problem) &&
         lower_forward(program, problem, program->storage[op->results[0].id],
                       op->result_count > 1 ? program->storage[op->results[1].id] : NULL);
}
