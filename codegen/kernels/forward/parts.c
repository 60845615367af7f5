#include "codegen/kernels/forward/parts.h"

#include "codegen/kernels/forward/block_ranges.h"

// The numbers of the segments that the ranges touch, which have the later keys first. One that has
// keys of both is the first's.
typedef struct Touched {
  Range of[MAX_KEY_RANGES];
  Val in_first, in_all;
} Touched;

static Touched touched_segments(Kernel *k, const Range *ranges, int count) {
  Val size = int32(k, SEGMENT_KEYS), zero = int32(k, 0), limit = int32(k, INT32_MAX);
  Touched touched = {.in_all = zero};
  for (int n = 0; n < count; n++) {
    Val has_keys = has_tokens(k, ranges[n]), begin = quotient(k, ranges[n].begin, size);
    Val end = minimum(k, quotient(k, plus(k, ranges[n].end, SEGMENT_KEYS - 1), size), limit);
    touched.of[n] = choose_range(k, has_keys, (Range){begin, end}, (Range){zero, zero});
    touched.in_all = add(k, touched.in_all, sub(k, touched.of[n].end, touched.of[n].begin));
    if (n == 0)
      touched.in_first = touched.in_all;
    limit = choose(k, has_keys, begin, limit);
  }
  return touched;
}

// How many segments the splits before this one have. The first takes what the others have no slots
// for.
static Val segments_before(Kernel *k, const Forward *forward, Val split, Val splits, Val segments) {
  Val whole = mul(k, quotient(k, segments, splits), split);
  Val rest = add(k, mul(k, modulo(k, segments, splits), split), plus(k, splits, -1));
  Val room = mul(k, sub(k, splits, split), emit_size32(k, forward->splitting.slots_each));
  return maximum(k, add(k, whole, quotient(k, rest, splits)), sub(k, segments, room));
}

Loop begin_parts(RowBlock *block) {
  Kernel *k = block->tiling->k;
  const Forward *forward = block->forward;
  const KeySet *visible = &forward->problem->visible;
  Range ranges[MAX_KEY_RANGES];
  block_ranges(block, visible, ranges);
  Val zero = int32(k, 0), one = int32(k, 1);
  Val segments = maximum(k, touched_segments(k, ranges, visible->count).in_all, one);
  Val splits = minimum(k, block->place.share.splits, segments);
  Val joined_early = plus(k, segments_before(k, forward, one, splits, segments), -1);
  Val split = minimum(k, block->split, splits), next = minimum(k, plus(k, split, 1), splits);
  Val first = sub(k, segments_before(k, forward, split, splits, segments), joined_early);
  Val end = sub(k, segments_before(k, forward, next, splits, segments), joined_early);
  Range own = {as_scalar(k, choose(k, equal(k, split, zero), zero, first)), as_scalar(k, end)};
  block->place.parts = as_scalar(k, sub(k, segments, joined_early));
  Branch writer = begin_if(k, describes_slot(block));
  store_field(k, forward->splitting.slot_fields, block->slot, SLOT_PARTS, block->place.parts);
  end_if(k, writer);
  Loop loop = begin_loop(k, own.begin, own.end, one);
  loop.stays_rolled = true;
  block->place.part = loop.counter;
  return loop;
}

// Of the segment that has so many before it in the order of joining.
static Val first_key(Kernel *k, const Touched *touched, int count, Val place) {
  Val end = touched->of[0].end;
  if (count > 1)
    end = choose(k, less(k, place, touched->in_first), end,
                 add(k, touched->of[1].end, touched->in_first));
  Val key = times(k, sub(k, plus(k, end, -1), place), SEGMENT_KEYS);
  return choose(k, less(k, place, touched->in_all), key, int32(k, 0));
}

// A map or a second pass may have other ranges than those that the parts were counted for.
void cut_to_part(Kernel *k, const RowBlock *block, Range *ranges, int count) {
  Touched touched = touched_segments(k, ranges, count);
  Val zero = int32(k, 0), part = block->place.part;
  Val place = add(k, part, maximum(k, sub(k, touched.in_all, block->place.parts), zero));
  Val begin = first_key(k, &touched, count, place);
  Val end = choose(k, equal(k, part, zero), int32(k, INT32_MAX),
                   first_key(k, &touched, count, plus(k, place, -1)));
  for (int n = 0; n < count; n++) {
    ranges[n].begin = from_first_lane(k, maximum(k, ranges[n].begin, begin));
    ranges[n].end = from_first_lane(k, maximum(k, minimum(k, ranges[n].end, end), ranges[n].begin));
  }
}
