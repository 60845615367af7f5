// A computing group. The softmax of one tile runs while the product with V of the one before is in
// flight. With a skew, the groups also take turns to start their products, so that the matrix unit
// works for one while the other is at its softmax:
//
//   matrix unit   0: Q K(n), P V(n-1)    1: Q K(n), P V(n-1)    0: Q K(n+1), P V(n)
//   group 0                  softmax(n) ..................                   softmax(n+1) ...
//   group 1       ... softmax(n-1) ...              softmax(n) ..................
//
// An 8-bit product keeps only about 14 bits of its sums, so there each tile's start at 0, and the
// vector unit adds them up.
#include "codegen/kernels/forward/group_loop.h"

#include "codegen/kernels/forward/maxima.h"

typedef struct GroupLoop {
  Kernel *k;
  const GroupHooks *hooks;
  const Launch *launch;
  const KeyPass *pass;
  const Rings *rings;
  Weights weights;
  Val group, queries;
  TileRun run;
  Val *operands[MAX_LANE_ROWS]; // variables: the weights that have yet to meet V
} GroupLoop;

// What threads have copied, the matrix unit sees only after a fence.
static Slot await_full(const GroupLoop *loop, const Ring *ring, Val is_from_threads) {
  Kernel *k = loop->k;
  Slot slot = ring_next(k, ring);
  loop->hooks->await_signal(k, slot.full, slot.phase);
  Branch fence = begin_if(k, is_from_threads);
  loop->hooks->show_lds(k);
  end_if(k, fence);
  return slot;
}

static Slot await_keys(const GroupLoop *loop) {
  return await_full(loop, &loop->rings->keys,
                    LLVMConstInt(loop->k->i1, !loop->launch->map_count, false));
}

static Slot await_turned(const GroupLoop *loop) {
  return await_full(loop, &loop->rings->turned, LLVMConstNull(loop->k->i1));
}

// Only the first and the last tile can stick out.
static Slot await_values(const GroupLoop *loop, Val tile, bool may_be_last) {
  Kernel *k = loop->k;
  if (turns_values(loop->launch->forward))
    return await_turned(loop);
  Val is_from_threads = LLVMConstInt(k->i1, !loop->launch->map_count, false);
  if (may_be_last || loop->run.starts_early || tiles_descend(loop->pass))
    is_from_threads = either(k, tile_sticks_out(loop->pass, &loop->run, tile), is_from_threads);
  return await_full(loop, &loop->rings->values, is_from_threads);
}

static Val *start_scores(const GroupLoop *loop, Slot keys) {
  const Problem *problem = loop->launch->forward->problem;
  return loop->hooks->start_scores(loop->k, problem->element, loop->queries, GROUP_ROWS, keys.lds,
                                   loop->weights.step_keys, problem->head_dim);
}

// Some columns of an 8-bit product with V. The last piece has the sum of the weights too.
typedef struct Piece {
  int first, width;
  bool is_last;
} Piece;

static Piece piece_at(const GroupLoop *loop, int first, int width) {
  return (Piece){first, width, first + width == loop->weights.softmax.width};
}

static Val *start_piece(const GroupLoop *loop, Val *const *operands, Slot values, Piece piece) {
  Kernel *k = loop->k;
  return loop->hooks->start_turned_values(
      k, loop->launch->forward->problem->element, operands,
      byte_address(k, values.lds, int32(k, piece.first * PANEL_PITCH)), loop->weights.step_keys,
      piece.width + piece.is_last * SUM_COLUMNS);
}

static void add_piece(const GroupLoop *loop, Val *sums, Slot values, Piece piece) {
  Kernel *k = loop->k;
  const Weights *weights = &loop->weights;
  const Softmax *softmax = &weights->softmax;
  const Tiling *t = softmax->tiling;
  int count = accumulator_count(t, piece.width);
  loop->hooks->pin(k, sums, count + piece.is_last);
  if (piece.is_last)
    loop->hooks->arrive(k, values.free, 1);
  const Val *output = softmax->output + accumulator_count(t, piece.first);
  for (int n = 0; n < count; n++)
    set(k, output[n], add(k, get(k, output[n]), sums[n]));
  for (int row = 0; piece.is_last && row < t->fragments.rows; row++) {
    Val sum = *accumulated_elements(t, sums + count, SUM_COLUMNS, row), decay = float32(k, 1);
    if (weights->owes_decay)
      decay = choose(k, get(k, weights->owes_decay), get(k, weights->rows[row].decay), decay);
    set(k, softmax->rows[row].sum, multiply_add(k, sum, decay, get(k, softmax->rows[row].sum)));
  }
}

static Val *start_values(const GroupLoop *loop, Slot values) {
  Kernel *k = loop->k;
  const Softmax *softmax = &loop->weights.softmax;
  const Tiling *t = softmax->tiling;
  int keys = loop->weights.step_keys;
  Val *operands[MAX_LANE_ROWS],
      *output = get_all(k, softmax->output, accumulator_count(t, softmax->width));
  for (int row = 0; row < t->fragments.rows; row++)
    operands[row] = get_all(k, loop->operands[row], operand_words(t, keys));
  if (turns_values(loop->launch->forward))
    return start_piece(loop, operands, values, piece_at(loop, 0, softmax->width));
  loop->hooks->start_values(k, loop->launch->forward->problem->element, operands, values.lds, keys,
                            softmax->width, output);
  return output;
}

static void pin_weights(const GroupLoop *loop, Val *const *fragments) {
  for (int row = 0; row < loop->pass->block->tiling->fragments.rows; row++)
    loop->hooks->pin(loop->k, fragments[row], loop->weights.per_lane);
}

static void await_scores(const GroupLoop *loop, Val *scores, Slot keys, int pending) {
  Kernel *k = loop->k;
  loop->hooks->await_products(k, pending);
  loop->hooks->pin(k, scores,
                   accumulator_count(loop->pass->block->tiling, loop->weights.step_keys));
  loop->hooks->arrive(k, keys.free, 1);
}

static void weigh_scores(const GroupLoop *loop, const Val *scores, Val first_key, Val **fragments) {
  weights_prepare(&loop->weights, scores, first_key);
  weights_take(&loop->weights, first_key, fragments);
}

static void finish_values(const GroupLoop *loop, Val *output, Slot values) {
  const Softmax *softmax = &loop->weights.softmax;
  int count = accumulator_count(softmax->tiling, softmax->width);
  loop->hooks->await_products(loop->k, 0);
  if (turns_values(loop->launch->forward)) {
    add_piece(loop, output, values, piece_at(loop, 0, softmax->width));
    return;
  }
  loop->hooks->pin(loop->k, output, count);
  set_all(loop->k, softmax->output, output, count);
  loop->hooks->arrive(loop->k, values.free, 1);
}

static void keep_operands(const GroupLoop *loop, Val **fragments) {
  const Tiling *t = loop->pass->block->tiling;
  weights_pack(&loop->weights, fragments);
  for (int row = 0; row < t->fragments.rows; row++)
    set_all(loop->k, loop->operands[row], fragments[row],
            operand_words(t, loop->weights.step_keys));
}

static bool takes_turns(const GroupLoop *loop) {
  const Schedule *schedule = &loop->launch->forward->schedule;
  return schedule->skew && schedule->groups > 1;
}

static void take_turn(const GroupLoop *loop) {
  if (takes_turns(loop))
    loop->hooks->take_turn(loop->k, loop->group);
}

static void pass_turn(const GroupLoop *loop) {
  Kernel *k = loop->k;
  Val groups = int32(k, loop->launch->forward->schedule.groups);
  if (takes_turns(loop))
    loop->hooks->pass_turn(k, modulo(k, plus(k, loop->group, 1), groups));
}

static void take_tile(const GroupLoop *loop, Val tile) {
  Kernel *k = loop->k;
  Val first_key = tile_first_key(loop->pass, &loop->run, tile);
  weights_fetch(&loop->weights, first_key);
  Slot keys = await_keys(loop);
  take_turn(loop);
  Val *scores = start_scores(loop, keys), *fragments[MAX_LANE_ROWS];
  Slot values = await_values(loop, plus(k, tile, -1), false);
  Val *output = start_values(loop, values);
  pass_turn(loop);
  await_scores(loop, scores, keys, 1);
  weigh_scores(loop, scores, first_key, fragments);
  // The exponentials belong before the wait. Packing belongs after it, when the registers of the
  // last weights are free.
  pin_weights(loop, fragments);
  finish_values(loop, output, values);
  pin_weights(loop, fragments);
  keep_operands(loop, fragments);
  weights_pay_decay(&loop->weights);
}

// All but the last product with V.
static void take_tiles(GroupLoop *loop, bool is_only_range) {
  Kernel *k = loop->k;
  const Tiling *t = loop->pass->block->tiling;
  loop->weights.owes_decay = unset_variable(k, k->i1);
  for (int row = 0; row < t->fragments.rows; row++) {
    loop->operands[row] = NEW(k->arena, Val, operand_words(t, loop->weights.step_keys));
    for (int n = 0; n < operand_words(t, loop->weights.step_keys); n++)
      loop->operands[row][n] = unset_variable(k, k->i32);
  }
  Val first_key = tile_first_key(loop->pass, &loop->run, int32(k, 0));
  weights_fetch(&loop->weights, first_key);
  Slot keys = await_keys(loop);
  Val *scores = start_scores(loop, keys), *fragments[MAX_LANE_ROWS];
  weights_enter_range(&loop->weights, loop->run.keys, loop->run.starts_early);
  await_scores(loop, scores, keys, 0);
  weigh_scores(loop, scores, first_key, fragments);
  keep_operands(loop, fragments);
  // In the first range the output is still 0.
  if (!is_only_range)
    weights_pay_decay(&loop->weights);

  Loop tiles = begin_loop(k, int32(k, 1), loop->run.count, int32(k, 1));
  take_tile(loop, tiles.counter);
  end_loop(k, tiles);
  set(k, loop->weights.owes_decay, LLVMConstNull(k->i1)); // add_piece() has one more tile to come
}

static void add_pieces(const GroupLoop *loop, Val *const *operands) {
  Kernel *k = loop->k;
  Slot values = await_turned(loop);
  for (int first = 0; first < loop->weights.softmax.width; first += PANEL_COLUMNS) {
    LLVMBasicBlockRef once = begin_repeat(k); // or the driver would start them all, and spill
    Piece piece = piece_at(loop, first, PANEL_COLUMNS);
    Val *sums = start_piece(loop, operands, values, piece);
    loop->hooks->await_products(k, 0);
    add_piece(loop, sums, values, piece);
    never_repeat(k, once);
  }
}

// Beside a wide output, the sums of an 8-bit product take the registers of the scores, some columns
// at a time. So a group does one thing at a time, and its turn is for the softmax.
static void take_tiles_in_pieces(GroupLoop *loop) {
  Kernel *k = loop->k;
  weights_enter_range(&loop->weights, loop->run.keys, loop->run.starts_early);
  Loop tiles = begin_loop(k, int32(k, 0), loop->run.count, int32(k, 1));
  Val first_key = tile_first_key(loop->pass, &loop->run, tiles.counter);
  weights_fetch(&loop->weights, first_key);
  Slot keys = await_keys(loop);
  Val *scores = start_scores(loop, keys), *fragments[MAX_LANE_ROWS];
  await_scores(loop, scores, keys, 0);
  take_turn(loop);
  weigh_scores(loop, scores, first_key, fragments);
  pin_weights(loop, fragments);
  pass_turn(loop);
  weights_pack(&loop->weights, fragments);
  add_pieces(loop, fragments);
  tiles.stays_rolled = true;
  end_loop(k, tiles);
}

Softmax compute_block(const Launch *launch, const KeyPass *pass, const Rings *rings) {
  Kernel *k = pass->block->tiling->k;
  GroupLoop loop = {
      .k = k, .hooks = k->vendor->groups, .launch = launch, .pass = pass, .rings = rings};
  loop.group = wave_group_number(k);
  weights_create(&loop.weights, pass);
  RangeLoop ranges = begin_block_ranges(pass->block, &pass->visible, pass_uses_map(pass));
  loop.weights.strip = pass_uses_map(pass) ? &ranges.strip : NULL;
  weights_begin_rows(&loop.weights);
  Slot queries = await_full(&loop, &rings->queries, LLVMConstAllOnes(k->i1));
  loop.queries =
      byte_address(k, queries.lds, times(k, loop.group, group_lds(launch->forward).query_bytes));
  Val holds_queries = variable(k, LLVMConstAllOnes(k->i1));
  loop.run = each_tile_run(pass, &ranges, loop.weights.logit.key_alignment);
  bool in_pieces = turns_values(launch->forward) && loop.weights.softmax.width > 2 * PANEL_COLUMNS;
  if (in_pieces)
    take_tiles_in_pieces(&loop);
  else
    take_tiles(&loop, !may_have_several(&ranges));

  Branch done = begin_if(k, is_last_block_range(k, &ranges));
  loop.hooks->arrive(k, queries.free, 1);
  set(k, holds_queries, LLVMConstNull(k->i1));
  end_if(k, done);
  if (!in_pieces) {
    Slot values = await_values(&loop, plus(k, loop.run.count, -1), true);
    finish_values(&loop, start_values(&loop, values), values);
  }
  end_each_range(k, &ranges);
  if (pass_uses_map(pass)) {
    Branch is_late = begin_if(k, get(k, holds_queries));
    loop.hooks->arrive(k, queries.free, 1);
    end_if(k, is_late);
  }
  end_if(k, ranges.has_keys);
  if (loop.weights.segments)
    segments_finish(loop.weights.segments, &loop.weights.softmax);
  return loop.weights.softmax;
}
