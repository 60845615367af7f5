// Sets up the rings, and gives each group its role and its blocks.
#include "codegen/kernels/kernels.h"

#include "codegen/kernels/forward/filled_rows.h"
#include "codegen/kernels/forward/group_loop.h"
#include "codegen/kernels/forward/parts.h"
#include "codegen/kernels/forward/results.h"
#include "ir/bounds.h"

#include <math.h>

enum { SIGNAL_BYTES = 8 };

// Of 512 registers a lane on a SIMD, as multiples of 8.
static int loader_registers(const Launch *launch) {
  const Forward *forward = launch->forward;
  if (forward->schedule.groups > 2)
    return 32;
  return launch->map_count && forward->schedule.tile_keys + forward->output_width > 192 ? 40 : 56;
}

static int computing_registers(const Launch *launch) {
  return (512 - loader_registers(launch)) / launch->forward->schedule.groups / 8 * 8;
}

// So many waves are its `readers`.
static Ring create_ring(Kernel *k, int readers, int tiles, int stages, int tile_bytes,
                        int *signals) {
  const GroupHooks *hooks = k->vendor->groups;
  Ring ring = {.stages = stages, .tile_bytes = tile_bytes, .count = variable(k, int32(k, 0))};
  ring.tiles = lds_at(k, tiles);
  ring.signals = lds_at(k, *signals);
  Branch first = begin_if(k, equal(k, k->thread, int32(k, 0)));
  for (int n = 0; n < 2 * stages; n++, *signals += SIGNAL_BYTES)
    hooks->create_signal(k, lds_at(k, *signals),
                         n % 2 ? readers : GROUP_WAVES * k->target->wave_size);
  end_if(k, first);
  return ring;
}

// Each of a row's four lanes gets the same sum, and so they take a quarter each.
static void fill_sum_columns(Kernel *k, const Forward *forward, const Ring *turned) {
  enum { QUARTERS = 0x28282828, WORD_BYTES = 4, WORDS = SUM_COLUMNS * PANEL_PITCH / WORD_BYTES };
  Val offset = plus(k, times(k, modulo(k, k->thread, int32(k, WORDS)), WORD_BYTES),
                    forward->output_width * PANEL_PITCH);
  for (int stage = 0; stage < turned->stages; stage++)
    store(k, int32(k, QUARTERS),
          byte_address(k, turned->tiles, plus(k, offset, stage * turned->tile_bytes)), WORD_BYTES);
}

static Rings create_rings(Kernel *k, const Forward *forward) {
  GroupLds at = group_lds(forward);
  int stages = forward->schedule.stages, signals = at.signals;
  int waves = forward->schedule.waves;
  Rings rings = {0};
  rings.queries = create_ring(k, waves, at.queries, 1, 0, &signals);
  rings.keys = create_ring(k, waves, at.keys, stages, at.key_bytes, &signals);
  rings.values = create_ring(k, turns_values(forward) ? GROUP_WAVES : waves, at.values, stages,
                             at.value_bytes, &signals);
  if (turns_values(forward)) {
    rings.turned = create_ring(k, waves, at.turned, stages, at.turned_bytes, &signals);
    fill_sum_columns(k, forward, &rings.turned);
  }
  KERNEL_INVARIANT(k, signals <= at.bytes);
  k->vendor->groups->show_lds(k);
  barrier(k); // the signals exist
  return rings;
}

Slot ring_slot(Kernel *k, const Ring *ring, Val count) {
  Val stages = int32(k, ring->stages), stage = modulo(k, count, stages);
  Slot slot = {.lds = byte_address(k, ring->tiles, times(k, stage, ring->tile_bytes))};
  slot.full = byte_address(k, ring->signals, times(k, stage, 2 * SIGNAL_BYTES));
  slot.free = byte_address(k, slot.full, int32(k, SIGNAL_BYTES));
  slot.phase = quotient(k, count, stages);
  return slot;
}

Slot ring_next(Kernel *k, const Ring *ring) {
  Val count = get(k, ring->count);
  Slot slot = ring_slot(k, ring, count);
  set(k, ring->count, plus(k, count, 1));
  return slot;
}

static Val count_bits(Kernel *k, Val bits) {
  return resize(k, call_overloaded(k, "llvm.ctpop", VALS(bits)), k->i32);
}

static TileRun live_tiles(Kernel *k, const RangeLoop *ranges, Range keys, int size) {
  KERNEL_INVARIANT(k, size == CELL_KEYS || size == 2 * CELL_KEYS);
  int wave_size = k->target->wave_size;
  Val starts = ranges->strip.live;
  if (size > CELL_KEYS)
    starts = both(k, either(k, starts, quotient(k, starts, int_like(starts, 2))),
                  int_like(starts, INT64_C(0x5555555555555555)));
  TileRun run = {keys, ranges->strip_start, count_bits(k, starts), true,
                 NEW(k->arena, Val, STRIP_CELLS / wave_size)};
  for (int n = 0; n < STRIP_CELLS / wave_size; n++) {
    Val later_cells = sub(k, int32(k, STRIP_CELLS - 1 - n * wave_size), k->lane);
    run.tiles_so_far[n] =
        count_bits(k, LLVMBuildShl(k->builder, starts, resize(k, later_cells, k->i64), ""));
  }
  return run;
}

TileRun each_tile_run(const KeyPass *pass, RangeLoop *ranges, int alignment) {
  Kernel *k = pass->block->tiling->k;
  int size = pass->block->forward->schedule.tile_keys;
  Range keys = each_block_strip(k, ranges, tiles_descend(pass));
  if (pass_uses_map(pass))
    return live_tiles(k, ranges, keys, size);
  if (pass->block->forward->problem->is_invariant)
    alignment = size;
  TileRun run = {.keys = keys, .start = both(k, keys.begin, int32(k, -alignment))};
  run.starts_early =
      alignment > 1 && (pass->visible.count > 1 || pass->visible.begin[0]->multiple_of % alignment);
  run.count = tiles_in_range(k, (Range){run.start, keys.end}, size);
  return run;
}

Val tile_first_key(const KeyPass *pass, const TileRun *run, Val tile) {
  Kernel *k = pass->block->tiling->k;
  if (tiles_descend(pass))
    tile = sub(k, plus(k, run->count, -1), tile);
  if (!run->tiles_so_far)
    return add(k, run->start, times(k, tile, pass->block->forward->schedule.tile_keys));
  Val cells = int32(k, 0);
  for (int n = 0; n < STRIP_CELLS / k->target->wave_size; n++) {
    Val is_before = negation(k, less(k, tile, run->tiles_so_far[n]));
    cells = add(k, cells, count_bits(k, lanes_where(k, is_before)));
  }
  return add(k, run->start, times(k, cells, CELL_KEYS));
}

Val tile_sticks_out(const KeyPass *pass, const TileRun *run, Val tile) {
  Kernel *k = pass->block->tiling->k;
  Val first = tile_first_key(pass, run, tile);
  Val sticks_out = less(k, run->keys.end, plus(k, first, pass->block->forward->schedule.tile_keys));
  return run->starts_early ? either(k, sticks_out, less(k, first, run->keys.begin)) : sticks_out;
}

// A sum of NaN makes all of the row's output NaN, also through a merge.
static void spoil_unfinished_rows(const KeyPass *pass, const Softmax *softmax) {
  const Tiling *t = pass->block->tiling;
  Kernel *k = t->k;
  Val is_unfinished[MAX_LANE_ROWS];
  find_filled_rows(pass, softmax, is_unfinished);
  for (int row = 0; row < t->fragments.rows; row++) {
    if (attention_hides_outside_bounds(pass->block->forward->problem->op))
      is_unfinished[row] = either(k, is_unfinished[row], output_has_nan(softmax, row));
    Val sum = softmax->rows[row].sum;
    set(k, sum, choose(k, is_unfinished[row], float32(k, NAN), get(k, sum)));
  }
}

static void do_keys(const RowBlock *block, const Launch *launch, const Rings *rings, bool loads) {
  const Problem *problem = launch->forward->problem;
  const KeyPass pass = {block, SCORE_VISIBLE, problem->visible, problem->certain, false};
  if (loads) {
    load_block(launch, &pass, rings);
    return;
  }
  Softmax softmax = compute_block(launch, &pass, rings);
  if (needs_repair(problem))
    spoil_unfinished_rows(&pass, &softmax);
  for (int row = 0; row < block->tiling->fragments.rows; row++)
    store_row(block, &softmax, row, LLVMConstAllOnes(block->tiling->k->i1));
}

static void do_block(const Tiling *t, const Launch *launch, const Rings *rings, Val number,
                     bool loads) {
  RowBlock block = locate_rows(t, launch, number);
  leave_if_outside(&block, !loads);
  if (!has_parts(launch->forward)) {
    do_keys(&block, launch, rings, loads);
    return;
  }
  Loop parts = begin_parts(&block);
  const RowBlock part = rows_at_part(&block, launch);
  do_keys(&part, launch, rings, loads);
  end_loop(t->k, parts);
}

// Each round deals a block to every workgroup. Every other round is dealt backwards, which evens
// out work that falls or rises steadily.
static void do_blocks(const Tiling *t, const Launch *launch, const Rings *rings, bool loads) {
  Kernel *k = t->k;
  if (!launch->is_persistent) {
    do_block(t, launch, rings, k->workgroup, loads);
    return;
  }
  Val count = emit_size32(k, launch->grid), workgroups = k->vendor->groups->workgroup_count(k);
  Val place = variable(k, k->workgroup);
  Loop rounds = begin_loop(k, int32(k, 0), count, workgroups);
  Val own = get(k, place);
  set(k, place, sub(k, plus(k, workgroups, -1), own));
  Branch has_block = begin_if(k, less(k, own, sub(k, count, rounds.counter)));
  do_block(t, launch, rings, add(k, rounds.counter, own), loads);
  end_if(k, has_block);
  end_loop(k, rounds);
}

void emit_group_forward(Kernel *k, const Launch *launch) {
  const Forward *forward = launch->forward;
  const GroupHooks *hooks = k->vendor->groups;
  int groups = forward->schedule.groups, threads = forward->schedule.waves * k->target->wave_size;
  Rings rings = create_rings(k, forward);
  Tiling tiling = tiling_create(k, forward->fragments, threads);
  Val group = wave_group_number(k);
  Val loads = equal(k, group, int32(k, groups));

  Branch loader = begin_if(k, loads);
  if (groups > 1)
    hooks->set_registers(k, loader_registers(launch), false);
  Tiling own = tiling_create(k, forward->fragments, launch->threads - threads);
  own.at.of[INDEX_THREAD] = both(k, k->thread, int32(k, own.threads - 1));
  do_blocks(&own, launch, &rings, true);
  k->vendor->await_copies(k);
  return_from(k, loader);

  if (groups > 1)
    hooks->set_registers(k, computing_registers(launch), true);
  // Each group gets its turn from the one before, so the last gives the first its first turn.
  Branch last = begin_if(k, equal(k, group, int32(k, groups - 1)));
  if (groups > 1 && forward->schedule.skew)
    hooks->pass_turn(k, int32(k, 0));
  end_if(k, last);
  do_blocks(&tiling, launch, &rings, false);
}
