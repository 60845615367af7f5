#include "codegen/kernels/forward/row_block.h"

#include "codegen/tile/workgroups.h"

Row row_at(const RowBlock *block, Val number) {
  Kernel *k = block->tiling->k;
  Val packed = emit_size32(k, block->forward->packed_heads);
  Row row = {.at = block->sequence, .exists = less(k, number, block->row_count)};
  number = minimum(k, number, plus(k, block->row_count, -1));
  row.at.of[SCORE_QUERY] = quotient(k, number, packed);
  row.at.of[SCORE_HEAD] = add(k, mul(k, block->head_set, packed), modulo(k, number, packed));
  row.token = add(k, block->first_query, row.at.of[SCORE_QUERY]);
  return row;
}

// Without a deal, the whole batch has one share, as if it were more heads of one sequence.
static Place find_place(Kernel *k, const Forward *forward, Val number) {
  Val zero = int32(k, 0), head_sets = emit_size32(k, forward->head_sets);
  Place place = {.share = {zero, zero, emit_size32(k, forward->splits)},
                 .sequences = emit_size32(k, forward->problem->batch),
                 .number = number};
  if (!forward->splitting.is_dealt)
    return place;
  Val deals = emit_holds(k, forward->splitting.deals);
  Val sequence = variable(k, zero), first_piece = variable(k, zero);
  Val splits = variable(k, emit_size32(k, forward->splits));
  Branch dealt = begin_if(k, deals);
  Share share = find_share(k, forward, quotient(k, number, head_sets));
  set(k, sequence, share.sequence);
  set(k, first_piece, share.first_piece);
  set(k, splits, share.splits);
  end_if(k, dealt);
  place.share = (Share){get(k, sequence), get(k, first_piece), get(k, splits)};
  place.sequences = choose(k, deals, int32(k, 1), place.sequences);
  return place;
}

// Workgroups that take blocks in a fixed order end together if the work falls or rises steadily. So
// a section of streams, few enough for the cache, goes through its blocks side by side. Every other
// section runs backwards, and the last, which also has the streams that are left over, ends with
// the least work.
static Val order_by_sections(Kernel *k, Val number, Val streams, Val blocks, Val *stream) {
  enum { ROUNDS = 2 }; // of a section, at least
  Val wanted = times(k, k->vendor->groups->workgroup_count(k), ROUNDS);
  Val each = plus(k, quotient(k, plus(k, wanted, -1), blocks), 1);
  Val last = maximum(k, plus(k, quotient(k, streams, each), -1), int32(k, 0));
  Val section = minimum(k, quotient(k, number, mul(k, each, blocks)), last);
  Val first = mul(k, section, each);
  Val own = choose(k, equal(k, section, last), sub(k, streams, first), each);
  number = sub(k, number, mul(k, first, blocks));
  *stream = add(k, first, modulo(k, number, own));
  number = quotient(k, number, own);
  return choose(k, resize(k, sub(k, last, section), k->i1), sub(k, plus(k, blocks, -1), number),
                number);
}

// Later rows see more keys under a causal mask, so they start first.
static Val order_blocks(Kernel *k, Val number, Val streams, Val blocks, bool is_persistent,
                        Val *stream) {
  number = is_persistent ? order_by_sections(k, number, streams, blocks, stream)
                         : deal_to_dies(k, number, streams, blocks, stream);
  return sub(k, plus(k, blocks, -1), number);
}

static void take_sequence(RowBlock *block, Val number) {
  Kernel *k = block->tiling->k;
  Sequence sequence = sequence_at(k, block->forward->problem, number);
  block->sequence = sequence.at;
  block->first_query = sequence.first_query;
  block->first_key = sequence.first_key;
  block->row_count = sequence_rows(k, block->forward, &sequence);
  if (block->forward->problem->query_starts)
    block->is_outside = LLVMBuildICmp(k->builder, LLVMIntUGE, number,
                                      emit_size32(k, block->forward->problem->batch), "");
}

// Where the host has given the number of splits, packed sequences are not dealt, and a workgroup
// bisects their prefix sums. Returns the sequence, and counts the block from there.
static Val bisect(Kernel *k, const Forward *forward, Val *block) {
  const Problem *problem = forward->problem;
  const Packing packing = {problem->query_starts, problem->queries, forward->packed_heads,
                           forward->rows};
  return find_segment(k, &packing, block).sequence;
}

static void find_block(RowBlock *block, bool is_persistent) {
  Kernel *k = block->tiling->k;
  const Forward *forward = block->forward;
  const Problem *problem = forward->problem;
  const Share share = block->place.share;
  bool bisects = problem->query_starts && !forward->splitting.is_dealt;
  Val per_sequence = emit_size32(k, forward->head_sets), stream;
  Val head_sets =
      problem->query_starts ? per_sequence : mul(k, per_sequence, block->place.sequences);
  Val first = mul(k, share.first_piece, per_sequence), number = sub(k, block->place.number, first);
  Sequence own = sequence_at(k, problem, share.sequence);
  Val blocks = bisects ? emit_size32(k, block_bound(forward)) : sequence_blocks(k, forward, &own);
  Val streams = mul(k, head_sets, share.splits), sequence = share.sequence;
  if (forward->splitting.is_dealt)
    return_if(k, negation(k, less(k, number, mul(k, streams, blocks))));
  number = order_blocks(k, number, streams, blocks, is_persistent, &stream);
  // Split by split, so that those which have work at a short length start side by side.
  block->split = modulo(k, quotient(k, stream, head_sets), share.splits);
  block->head_set = modulo(k, stream, head_sets);
  Val earlier_blocks = add(k, mul(k, block->head_set, blocks), number);
  block->slot = add(k, add(k, first, block->split), mul(k, earlier_blocks, share.splits));
  if (block->place.part) {
    Val first_slot = sub(k, block->slot, block->split);
    block->split = block->place.part;
    block->slot =
        add(k, mul(k, first_slot, emit_size32(k, forward->splitting.slots_each)), block->split);
  }
  if (bisects) {
    sequence = bisect(k, forward, &number);
  } else if (!problem->query_starts) {
    sequence = add(k, sequence, quotient(k, block->head_set, per_sequence));
    block->head_set = modulo(k, block->head_set, per_sequence);
  }
  block->first_row = times(k, number, forward->rows);
  take_sequence(block, sequence);
}

Val describes_slot(const RowBlock *block) {
  Kernel *k = block->tiling->k;
  return both(k, equal(k, k->thread, int32(k, 0)), less(k, int32(k, 1), block->place.share.splits));
}

static void describe_slot(const RowBlock *block) {
  Kernel *k = block->tiling->k;
  const Forward *forward = block->forward;
  Val splits = block->place.share.splits;
  const Val fields[] = {
      [SLOT_SPLIT] = block->split,
      [SLOT_SPLITS] = splits,
      [SLOT_BATCH] = forward->problem->query_starts ? int32(k, 0) : block->sequence.of[SCORE_BATCH],
      [SLOT_HEAD_SET] = block->head_set,
      [SLOT_FIRST_QUERY] = block->first_query,
      [SLOT_FIRST_ROW] = block->first_row,
      [SLOT_ROWS] =
          minimum(k, sub(k, block->row_count, minimum(k, block->first_row, block->row_count)),
                  int32(k, forward->rows)),
  };
  Branch first = begin_if(k, describes_slot(block));
  store_fields(k, forward->splitting.slot_fields, block->slot, fields, COUNT_OF(fields));
  end_if(k, first);
}

static RowBlock block_at(const Tiling *t, const Launch *launch, Place place, bool is_new) {
  Kernel *k = t->k;
  const Forward *forward = launch->forward;
  const Problem *problem = forward->problem;
  RowBlock block = {.forward = forward, .tiling = t, .place = place};
  find_block(&block, launch->is_persistent);
  if (is_new && forward->partial_out)
    describe_slot(&block);
  if (problem->query_starts)
    return_if(k, negation(k, less(k, block.first_row, block.row_count)));
  block.key_head = forward->packed_heads == problem->group
                       ? block.head_set
                       : quotient(k, block.head_set, emit_size32(k, problem->group));
  Val row_set = quotient(k, wave_number(k), int32(k, t->fragments.shares));
  Val wave_row = add(k, block.first_row, times(k, row_set, t->fragments.wave_rows));
  block.wave_has_rows = less(k, wave_row, block.row_count);
  const Expr *wave_rows = expr_constant(k->exprs, t->fragments.wave_rows);
  for (int row = 0; row < t->fragments.rows; row++) {
    Val in_wave = emit_of_thread(t, expr_mod(k->exprs, lane_row(t, row), wave_rows));
    block.rows[row] = row_at(&block, add(k, wave_row, in_wave));
  }
  return block;
}

RowBlock locate_rows(const Tiling *t, const Launch *launch, Val number) {
  return block_at(t, launch, find_place(t->k, launch->forward, number), true);
}

RowBlock rows_at_part(const RowBlock *block, const Launch *launch) {
  return block_at(block->tiling, launch, block->place, false);
}

// A shuffle hides from the optimiser that these are the same rows.
RowBlock relocate_rows(Tiling *t, const Launch *launch, const RowBlock *block) {
  const Splitting *splitting = &launch->forward->splitting;
  Place place = block->place;
  t->at.of[INDEX_THREAD] = from_lane_xor(t->k, t->k->thread, 0);
  kernel_renew_sizes(t->k);
  place.number = from_first_lane(t->k, place.number);
  if (splitting->is_dealt && splitting->is_listed->min >= 0) {
    Place found = find_place(t->k, launch->forward, place.number);
    place.share = found.share;
    place.sequences = found.sequences;
  }
  if (!LLVMIsConstant(place.share.splits))
    place.share.splits = from_first_lane(t->k, place.share.splits);
  if (splitting->is_dealt)
    place.share.sequence = from_first_lane(t->k, place.share.sequence);
  return block_at(t, launch, place, false);
}

HeadSlice row_slice(const RowBlock *block, const Storage *storage, int row) {
  return query_slice(block->tiling->k, block->forward->problem, storage, &block->rows[row].at);
}

HeadSlice block_key_slice(const RowBlock *block, const Storage *storage) {
  return key_slice(block->tiling->k, block->forward->problem, storage,
                   block->sequence.of[SCORE_BATCH], block->key_head);
}

// Where split `number` of `working` starts among `count` keys.
static Val split_boundary(Kernel *k, Val number, Val working, Val count) {
  enum { GRAIN = 16 };
  Val whole = mul(k, quotient(k, count, working), number);
  Val part = quotient(k, mul(k, modulo(k, count, working), number), working);
  return choose(k, less(k, number, working), both(k, add(k, whole, part), int32(k, -GRAIN)), count);
}

void take_split(Kernel *k, const RowBlock *block, Range *ranges, int count) {
  if (!block->forward->partial_out)
    return;
  Val keys = int32(k, 0);
  for (int n = 0; n < count; n++)
    keys = add(k, keys, sub(k, ranges[n].end, ranges[n].begin));
  Val working = minimum(k, quotient(k, keys, int32(k, MIN_SPLIT_KEYS)), block->place.share.splits);
  working = maximum(k, working, int32(k, 1));
  Val skipped = split_boundary(k, block->split, working, keys);
  Val taken = split_boundary(k, plus(k, block->split, 1), working, keys);
  for (int n = 0; n < count; n++) {
    Val begin = ranges[n].begin, length = sub(k, ranges[n].end, begin);
    Val before = minimum(k, skipped, length), through = minimum(k, taken, length);
    ranges[n].begin = from_first_lane(k, add(k, begin, before));
    ranges[n].end = from_first_lane(k, add(k, begin, through));
    skipped = sub(k, skipped, before);
    taken = sub(k, taken, through);
  }
}
