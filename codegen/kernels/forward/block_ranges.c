#include "codegen/kernels/forward/block_ranges.h"

#include "codegen/kernels/forward/parts.h"

Val block_is_split(const RowBlock *block) {
  Kernel *k = block->tiling->k;
  return block->forward->partial_out ? less(k, int32(k, 1), block->place.share.splits)
                                     : LLVMConstNull(k->i1);
}

bool range_varies(const Forward *forward, const KeySet *set, int n) {
  return (set->begin[n]->indices | set->end[n]->indices) &
         row_indices(!expr_equals(forward->packed_heads, 1));
}

// Every wave looks at all the block's rows, a lane to each, and so all agree without a barrier.
static Range block_cover(const RowBlock *block, const KeySet *set, int n) {
  Kernel *k = block->tiling->k;
  bool varies = range_varies(block->forward, set, n);
  int rows = varies ? block->forward->rows : 1, wave_size = k->target->wave_size;
  int lanes = rows < wave_size ? rows : wave_size;
  Range cover = empty_cover(k), ranges[MAX_KEY_RANGES];
  for (int first = 0; first < rows; first += lanes) {
    Val lane = both(k, k->lane, int32(k, lanes - 1));
    Row row = row_at(block, add(k, plus(k, block->first_row, first), lane));
    row_ranges(k, &row.at, set, ranges);
    cover = extend_cover(k, cover, ranges[n]);
  }
  return cover_of_lanes(k, cover, lanes);
}

void block_ranges(const RowBlock *block, const KeySet *set, Range *ranges) {
  Kernel *k = block->tiling->k;
  bool is_invariant = block->forward->problem->is_invariant;
  for (int n = 0; n < set->count; n++)
    ranges[n] = block_cover(block, set, n);
  if (set->count == 2) {
    Val latest_begin = maximum(k, ranges[0].begin, ranges[1].begin);
    if (is_invariant)
      latest_begin = both(k, latest_begin, int32(k, -block->forward->schedule.step_keys));
    Val overlap = less(k, latest_begin, minimum(k, ranges[0].end, ranges[1].end));
    ranges[0] = choose_range(k, overlap, extend_cover(k, ranges[0], ranges[1]), ranges[0]);
    ranges[1].end = choose(k, overlap, ranges[1].begin, ranges[1].end);
  }
  if (set->count == 2 && is_invariant) {
    Val ascend = less(k, ranges[0].end, ranges[1].end);
    Range later = choose_range(k, ascend, ranges[1], ranges[0]);
    ranges[1] = choose_range(k, ascend, ranges[0], ranges[1]);
    ranges[0] = later;
  }
}

static MapRows block_map_rows(const RowBlock *block) {
  Kernel *k = block->tiling->k;
  const Forward *forward = block->forward;
  MapRows rows = {forward->problem, block->sequence, .first_token = block->first_query};
  rows.queries.begin = row_at(block, block->first_row).at.of[SCORE_QUERY];
  Row last = row_at(block, plus(k, block->first_row, forward->rows - 1));
  rows.queries.end = plus(k, last.at.of[SCORE_QUERY], 1);
  Val packed = emit_size32(k, forward->packed_heads);
  rows.heads.begin = mul(k, block->head_set, packed);
  rows.heads.end = add(k, rows.heads.begin, packed);
  return rows;
}

// Spares the loop a load for each hidden strip at either end, and lets splits share the rest.
static Range narrow_to_live(const RangeLoop *ranges, Range keys) {
  Kernel *k = ranges->block->tiling->k;
  const Forward *forward = ranges->block->forward;
  if (maps_in_place(forward) ||
      (!forward->partial_out && forward->problem->keys->max <= 2 * STRIP_KEYS))
    return keys;
  Val shortest =
      choose(k, block_is_split(ranges->block), int32(k, MIN_SPLIT_KEYS), int32(k, 2 * STRIP_KEYS));
  Range slots = range_variables(k, keys);
  Branch is_long = begin_if(k, less(k, shortest, sub(k, keys.end, keys.begin)));
  set_range(k, slots, live_cover(k, &ranges->rows, keys));
  end_if(k, is_long);
  return get_range(k, slots);
}

// It takes several divisions, which most blocks of a prefill can do without. Under a driver, the
// branch would cost registers.
static void take_any_split(const RowBlock *block, Range *ranges, int count) {
  Kernel *k = block->tiling->k;
  if (block->place.part) {
    cut_to_part(k, block, ranges, count);
    return;
  }
  if (k->target->driver_compiles) {
    take_split(k, block, ranges, count);
    return;
  }
  Range slots[MAX_KEY_RANGES];
  for (int n = 0; n < count; n++)
    slots[n] = range_variables(k, ranges[n]);
  Branch split = begin_if(k, block_is_split(block));
  take_split(k, block, ranges, count);
  for (int n = 0; n < count; n++)
    set_range(k, slots[n], ranges[n]);
  end_if(k, split);
  for (int n = 0; n < count; n++)
    ranges[n] = get_range(k, slots[n]);
}

RangeLoop begin_block_ranges(const RowBlock *block, const KeySet *set, bool uses_map) {
  Kernel *k = block->tiling->k;
  RangeLoop ranges = {.count = set->count};
  block_ranges(block, set, ranges.ranges);
  if (uses_map) {
    ranges.block = block;
    ranges.rows = block_map_rows(block);
    for (int n = 0; n < set->count; n++)
      ranges.ranges[n] = narrow_to_live(&ranges, ranges.ranges[n]);
  }
  take_any_split(block, ranges.ranges, set->count);
  Val first_has_keys = has_tokens(k, ranges.ranges[0]);
  Range last = ranges.ranges[set->count > 1];
  ranges.has_keys = begin_if(k, either(k, first_has_keys, has_tokens(k, last)));
  return ranges;
}

static Range each_bounded_range(Kernel *k, RangeLoop *ranges) {
  Range first = ranges->ranges[0], last = ranges->ranges[ranges->count - 1];
  if (ranges->count == 1)
    return first;
  Val begin = resize(k, negation(k, has_tokens(k, first)), k->i32);
  ranges->loop =
      begin_loop(k, begin, plus(k, resize(k, has_tokens(k, last), k->i32), 1), int32(k, 1));
  return choose_range(k, equal(k, ranges->loop.counter, int32(k, 0)), first, last);
}

Range each_block_strip(Kernel *k, RangeLoop *ranges, bool descends) {
  Range keys = each_bounded_range(k, ranges);
  if (!ranges->block)
    return keys;
  Val first = both(k, keys.begin, int32(k, -STRIP_KEYS));
  ranges->strips = begin_loop(k, first, keys.end, int32(k, STRIP_KEYS));
  ranges->strips.stays_rolled = true;
  Val last = both(k, plus(k, keys.end, -1), int32(k, -STRIP_KEYS)), start = ranges->strips.counter;
  start = ranges->strip_start = descends ? sub(k, last, sub(k, start, first)) : start;
  keys = keys_in_strip(k, keys, start);
  ranges->strip =
      maps_in_place(ranges->block->forward)
          ? strip_classify(k, &ranges->rows, keys, seeks_open_cells(ranges->block->forward))
          : strip_load(k, &ranges->rows, start);
  Val live = ranges->strip.live = both(k, ranges->strip.live, strip_cells(k, keys));
  ranges->has_live = begin_if(k, negation(k, equal(k, live, int_like(live, 0))));
  return keys;
}

Range each_block_range(Kernel *k, RangeLoop *ranges) {
  Range keys = each_block_strip(k, ranges, true);
  if (!ranges->block)
    return keys;
  ranges->cells_left = variable(k, ranges->strip.live);
  ranges->each_run = begin_repeat(k);
  Val cells = get(k, ranges->cells_left), end = bit_length(k, cells);
  Val begin = bit_length(k, both(k, negation(k, cells), bits_below(k, plus(k, end, -1))));
  set(k, ranges->cells_left, both(k, cells, bits_below(k, begin)));
  keys.begin = maximum(k, keys.begin, add(k, ranges->strip_start, times(k, begin, CELL_KEYS)));
  keys.end = minimum(k, keys.end, add(k, ranges->strip_start, times(k, end, CELL_KEYS)));
  return keys;
}

Val is_last_block_range(Kernel *k, const RangeLoop *ranges) {
  Val is_last = LLVMConstAllOnes(k->i1);
  if (ranges->count > 1)
    is_last = equal(k, plus(k, ranges->loop.counter, 1), ranges->loop.end);
  if (!ranges->block)
    return is_last;
  Val left = sub(k, ranges->strips.end, ranges->strips.counter);
  return both(k, is_last, less(k, left, int32(k, STRIP_KEYS + 1)));
}

void end_each_range(Kernel *k, const RangeLoop *ranges) {
  if (ranges->each_run) {
    Val cells = get(k, ranges->cells_left);
    forbid_unrolling(
        k, repeat_if(k, ranges->each_run, negation(k, equal(k, cells, int_like(cells, 0)))));
  }
  if (ranges->block) {
    end_if(k, ranges->has_live);
    end_loop(k, ranges->strips);
  }
  if (ranges->count > 1)
    end_loop(k, ranges->loop);
}

void end_block_ranges(Kernel *k, const RangeLoop *ranges) {
  end_each_range(k, ranges);
  end_if(k, ranges->has_keys);
}
