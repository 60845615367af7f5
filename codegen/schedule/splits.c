#include "codegen/schedule/forward_budget.h"

enum {
  MIN_PREFILL_SPLIT_KEYS = 512,
  MAX_AUTO_SPLITS = 256,    // past this the merge costs more than the split gains
  MOST_UNLISTED_ROUNDS = 4, // of sequences in a walk, or of workgroups on the chip
  WORD_BYTES = 4,
  MOST_SLOT_ROWS = 1024, // over the parts of one split, which bounds the workspace
};

static int workgroups_per_unit(const Target *target, const Forward *forward) {
  enum { RESERVED_BYTES = 1024 }; // of LDS, by a driver for each workgroup
  const Schedule *s = &forward->schedule;
  int resident = s->waves_per_simd * SIMDS_PER_UNIT / s->waves;
  int most = s->groups ? 1
             : forward->has_lone_waves
                 ? target->unit_lds_bytes / (forward_lds_bytes(forward) + RESERVED_BYTES)
                 : 2;
  return (int)clamp_i64(resident, 1, most);
}

// So many splits of `blocks` fill `workgroups`, as far as the keys last.
static const Expr *splits_to_fill(const Forward *forward, const Expr *blocks, int workgroups,
                                  int keys_each) {
  ExprPool *pool = forward->problem->exprs;
  return expr_min(pool, expr_div(pool, expr_constant(pool, workgroups), blocks),
                  expr_div(pool, forward->problem->keys, expr_constant(pool, keys_each)));
}

// The blocks that the splits are chosen for. One sequence of a deal may have nearly all the keys,
// but if it has as many queries, it has the blocks for them too.
static const Expr *blocks_to_split(const Forward *forward, bool lengths_differ) {
  const Problem *problem = forward->problem;
  ExprPool *pool = problem->exprs;
  const Expr *blocks = forward->row_blocks;
  if (!lengths_differ)
    blocks = expr_mul(pool, blocks, problem->batch);
  else if (problem->query_starts && problem->key_starts != problem->query_starts)
    blocks =
        expr_select(pool, expr_offset(pool, problem->batch, -2), expr_constant(pool, 1), blocks);
  return expr_mul(pool, blocks, forward->head_sets);
}

static const Expr *most_splits(const Program *program, const Forward *forward,
                               bool lengths_differ) {
  const Compilation *compilation = program->compilation;
  const Splitting *splitting = &forward->splitting;
  ExprPool *pool = program->exprs;
  const Expr *one = expr_constant(pool, 1), *blocks = blocks_to_split(forward, lengths_differ);
  if (!problem_may_split(program, forward->problem))
    return one;
  if (compilation->options.split_kv)
    return expr_constant(pool, compilation->options.split_kv);
  int units = forward->is_decode ? splitting->workgroups : compilation->compute_units;
  const Expr *splits = splits_to_fill(forward, blocks, units, splitting->fewest_keys);
  if (units < splitting->workgroups)
    splits =
        expr_max(pool, splits,
                 splits_to_fill(forward, blocks, splitting->workgroups, AMPLE_PREFILL_SPLIT_KEYS));
  return expr_clamp(pool, splits, one, expr_constant(pool, MAX_AUTO_SPLITS));
}

const Expr *block_bound(const Forward *forward) {
  const Problem *problem = forward->problem;
  ExprPool *pool = problem->exprs;
  if (!problem->query_starts)
    return expr_mul(pool, forward->row_blocks, problem->batch);
  return packed_block_count(pool, problem, expr_mul(pool, problem->queries, forward->packed_heads),
                            forward->rows);
}

// The same for the sequences that this kernel takes.
static const Expr *own_block_bound(const Forward *forward) {
  const Problem *problem = forward->problem;
  ExprPool *pool = problem->exprs;
  const Expr *own;
  if (forward->is_decode) {
    const Expr *each =
        expr_ceil_div(pool, expr_constant(pool, DECODE_ROWS), expr_constant(pool, forward->rows));
    own = expr_mul(pool, problem->batch, each);
  } else {
    const Expr *rows = expr_mul(pool, problem->queries, problem->group);
    const Expr *sequences = expr_div(pool, rows, expr_constant(pool, DECODE_ROWS + 1));
    own = expr_add(pool, forward->row_blocks, expr_offset(pool, sequences, 1));
  }
  const Expr *all = block_bound(forward);
  return expr_select(pool, forward->splitting.is_shared, expr_min(pool, own, all), all);
}

// Each workgroup deals for itself as long as that takes less than a launch would. In prefill,
// another one's products hide that time. But a driver's prefill kernel has no registers to keep the
// outcome in.
static const Expr *wants_list(const Program *program, const Forward *forward) {
  ExprPool *pool = program->exprs;
  const Expr *batch = forward->problem->batch;
  if (!forward->is_decode && program->compilation->target->driver_compiles)
    return expr_constant(pool, 0);
  int sequences = MOST_UNLISTED_ROUNDS * program->compilation->target->wave_size;
  const Expr *is_long = expr_offset(pool, batch, -sequences - 1);
  if (!forward->is_decode)
    return is_long;
  return expr_max(pool, is_long,
                  expr_offset(pool, expr_mul(pool, batch, forward->head_sets),
                              -MOST_UNLISTED_ROUNDS * forward->splitting.workgroups));
}

// The deal rounds to the nearest number of splits at worst, which makes two of one and a half.
static const Expr *most_slots(const Forward *forward) {
  int workgroups = forward->splitting.workgroups;
  return expr_constant(forward->problem->exprs,
                       forward->splitting.is_dealt ? workgroups * 4 / 3 : workgroups);
}

static const Expr *count_slots_each(const Forward *forward) {
  ExprPool *pool = forward->problem->exprs;
  const Expr *one = expr_constant(pool, 1);
  if (!forward->problem->is_invariant)
    return one;
  const Expr *segments =
      expr_ceil_div(pool, forward->problem->keys, expr_constant(pool, SEGMENT_KEYS));
  if (!forward->splitting.is_dealt && expr_is_constant(forward->splits))
    segments = expr_ceil_div(pool, segments, forward->splits);
  return expr_clamp(pool, segments, one, expr_constant(pool, MOST_SLOT_ROWS / forward->rows));
}

void choose_splits(const Program *program, Forward *forward) {
  const Compilation *compilation = program->compilation;
  const Problem *problem = forward->problem;
  Splitting *splitting = &forward->splitting;
  ExprPool *pool = program->exprs;
  splitting->workgroups =
      compilation->compute_units * workgroups_per_unit(compilation->target, forward);
  splitting->fewest_keys = forward->is_decode ? MIN_SPLIT_KEYS : MIN_PREFILL_SPLIT_KEYS;
  if (problem->is_invariant)
    splitting->fewest_keys = SEGMENT_KEYS;
  bool lengths_differ = !compilation->options.split_kv &&
                        (problem->query_starts || bounds_read(&problem->visible, SCORE_BATCH));
  forward->splits = most_splits(program, forward, lengths_differ);
  const Expr *is_split = expr_offset(pool, forward->splits, -2), *zero = expr_constant(pool, 0);
  splitting->deals = !lengths_differ ? expr_constant(pool, -1)
                     : problem->query_starts
                         ? zero
                         : expr_min(pool, is_split, expr_offset(pool, problem->batch, -2));
  splitting->is_dealt = splitting->deals->max >= 0;
  splitting->slots_each = count_slots_each(forward);
  splitting->blocks = own_block_bound(forward);
  splitting->is_listed = wants_list(program, forward);
  const Expr *slots =
      expr_mul(pool, expr_mul(pool, splitting->blocks, forward->head_sets), forward->splits);
  if (splitting->is_dealt)
    slots = expr_min(pool, slots, most_slots(forward));
  splitting->slots = expr_select(pool, is_split, slots, zero);
}

const Expr *piece_bound(const Forward *forward) {
  const Splitting *splitting = &forward->splitting;
  ExprPool *pool = forward->problem->exprs;
  const Expr *pieces = expr_mul(pool, splitting->blocks, forward->splits);
  if (!splitting->is_dealt)
    return pieces;
  const Expr *added =
      expr_div(pool, expr_constant(pool, splitting->workgroups), forward->head_sets);
  return expr_min(pool, pieces, expr_add(pool, splitting->blocks, added));
}

// A host sizes the workspace once, so unlike what a launch uses, this room never falls as a size
// grows.
static const Expr *room_for(const Program *program, const Forward *forward, const Expr *blocks) {
  const Splitting *splitting = &forward->splitting;
  ExprPool *pool = forward->problem->exprs;
  if (program->compilation->options.split_kv)
    return expr_mul(pool, blocks, forward->splits);
  const Expr *splits =
      expr_div(pool, forward->problem->keys, expr_constant(pool, splitting->fewest_keys));
  splits = expr_min(pool, splits, expr_constant(pool, MAX_AUTO_SPLITS));
  return expr_select(pool, expr_offset(pool, splits, -2),
                     expr_min(pool, expr_mul(pool, blocks, splits), most_slots(forward)),
                     expr_constant(pool, 0));
}

// Hands out tensors one after another, from `place`, or with none, only counts their words.
typedef struct Carver {
  Program *program;
  const Storage *place;
  const Expr *words;
} Carver;

// The tensor is [1, count, rows, width], as the tile operations take it.
static const Storage *carve(Carver *carver, Element element, const Expr *count, const Expr *rows,
                            int width) {
  Program *program = carver->program;
  ExprPool *pool = program->exprs;
  const Expr *start = expr_scale(pool, carver->words, WORD_BYTES);
  carver->words =
      expr_add(pool, carver->words, expr_scale(pool, expr_mul(pool, count, rows), width));
  if (!carver->place)
    return NULL;
  const Expr *dims[] = {expr_constant(pool, 1), count, rows, expr_constant(pool, width)};
  Storage *storage = arena_copy(program->arena, carver->place, 1, sizeof *storage);
  storage->type = type_get(program->function->module, element, AXIS_COUNT, dims);
  storage->start = expr_add(pool, storage->start, start);
  storage->offset = expr_constant(pool, 0);
  for (int axis = 0; axis < AXIS_COUNT; axis++)
    storage->offset = expr_add(pool, expr_mul(pool, storage->offset, dims[axis]),
                               expr_index(pool, axis, dims[axis]));
  return storage;
}

// Every tensor but the last is a multiple of 16 bytes. Returns the words of them all.
static const Expr *lay_out(Program *program, Forward *forward, const Storage *place) {
  const Problem *problem = forward->problem;
  Splitting *splitting = &forward->splitting;
  ExprPool *pool = program->exprs;
  const Expr *one = expr_constant(pool, 1), *blocks = block_bound(forward);
  Carver carver = {program, place, expr_constant(pool, 0)};
  if (splitting->is_dealt)
    splitting->piece_counts = carve(&carver, ELEMENT_I32, one, one, PIECE_FIELDS);
  if (splitting->is_dealt && splitting->is_listed->max >= 0) {
    const Expr *pieces = expr_offset(pool, blocks, splitting->workgroups);
    splitting->piece_fields = carve(&carver, ELEMENT_I32, one, pieces, PIECE_FIELDS);
  }
  if (forward->splits->max < 2)
    return carver.words;
  const Expr *rows = expr_min(pool, expr_mul(pool, problem->queries, forward->packed_heads),
                              expr_constant(pool, forward->rows));
  const Expr *slots = expr_is_constant(splitting->slots)
                          ? splitting->slots
                          : room_for(program, forward, expr_mul(pool, blocks, forward->head_sets));
  splitting->slot_fields = carve(&carver, ELEMENT_I32, one, slots, SLOT_FIELDS);
  slots = expr_mul(pool, slots, splitting->slots_each);
  forward->partial_out = carve(&carver, ELEMENT_F32, slots, rows, forward->output_width);
  forward->partial_sum = carve(&carver, ELEMENT_F32, slots, rows, 2);
  return carver.words;
}

void allocate_splits(Program *program, Forward *const *kernels, int count) {
  const Expr *words = expr_constant(program->exprs, 0);
  for (int n = 0; n < count; n++)
    words = expr_max(program->exprs, words, lay_out(program, kernels[n], NULL));
  if (expr_equals(words, 0))
    return;
  const Storage *place = program_allocate(
      program, "splits", type_get(program->function->module, ELEMENT_F32, 1, &words));
  for (int n = 0; n < count; n++)
    lay_out(program, kernels[n], place);
}
