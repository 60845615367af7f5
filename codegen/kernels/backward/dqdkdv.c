// The main stage: finds each workgroup's task and tokens, loops over its steps, and stores the
// sums.
#include "codegen/kernels/kernels.h"

#include "codegen/kernels/backward/pieces.h"
#include "codegen/kernels/backward/step_loop.h"

// All the steps of one head, then those of the next. After the last there is nothing to fetch.
static Step next_step(const StepLoop *loop, Step step) {
  Kernel *k = loop->k;
  if (loop->block->backward->mapped)
    return live_steps_next(&loop->live_steps);
  Val token = plus(k, step.first, loop->block->backward->step), head = plus(k, step.head, 1);
  Val moves_on = both(k, negation(k, less(k, token, loop->reach.end)),
                      less(k, head, add(k, loop->block->first_head, loop->block->head_count)));
  Step next = {.head = step.head, .first = token};
  if (!expr_equals(loop->block->backward->problem->group, 1) && owns_keys(loop->block)) {
    next.head = choose(k, moves_on, head, step.head);
    next.first = choose(k, moves_on, loop->reach.begin, token);
  }
  return next;
}

static StagedTile place_tile(const StepLoop *loop, Contraction contraction, int pair, int offset) {
  const TokenBlock *block = loop->block;
  HeadSlice slice = operand_slice(block, 1 - block->task->side, pair, block->first_head);
  bool is_changed = tile_is_cleared(block, contraction) || tile_is_lifted(block, pair);
  return (StagedTile){.tile = (is_changed ? tile_create : tile_create_streamed)(
                          block->tiling, slice, contraction, block->backward->step, false),
                      .lds = lds_at(loop->k, offset)};
}

static void place_tiles(StepLoop *loop) {
  const Task *task = loop->block->task;
  for (int pair = 0; pair < 2; pair++) {
    if (task->wants[pair])
      loop->tiles[OVER_TOKENS][pair] =
          place_tile(loop, OVER_TOKENS, pair, loop->at.by_tokens[pair]);
    if (task_multiplies(task, pair))
      loop->tiles[OVER_COLUMNS][pair] =
          place_tile(loop, OVER_COLUMNS, pair, loop->at.by_columns[pair]);
  }
}

static Val steps_of_head(const StepLoop *loop) {
  return tiles_in_range(loop->k, loop->reach, loop->block->backward->step);
}

static Step numbered_step(const StepLoop *loop, Val number) {
  Kernel *k = loop->k;
  const TokenBlock *block = loop->block;
  if (!block->piece.slot)
    return (Step){.head = block->first_head, .first = loop->reach.begin};
  Val heads = from_first_lane(k, quotient(k, number, steps_of_head(loop)));
  Val steps = sub(k, number, mul(k, heads, steps_of_head(loop)));
  return (Step){.head = add(k, block->first_head, heads),
                .first = add(k, loop->reach.begin, times(k, steps, block->backward->step))};
}

static Step step_variables(Kernel *k, Step step) {
  Step slots = {.head = variable(k, step.head)};
  slots.first = variable(k, step.first);
  slots.is_gated = step.is_gated ? variable(k, step.is_gated) : NULL;
  return slots;
}

static Step get_step(Kernel *k, Step slots) {
  Step step = {.head = get(k, slots.head)};
  step.first = get(k, slots.first);
  step.is_gated = slots.is_gated ? get(k, slots.is_gated) : NULL;
  return step;
}

static void set_step(Kernel *k, Step slots, Step step) {
  set(k, slots.head, step.head);
  set(k, slots.first, step.first);
  if (slots.is_gated)
    set(k, slots.is_gated, step.is_gated);
}

// There is always a step.
static void loop_over_steps(StepLoop *loop, Range numbers) {
  Kernel *k = loop->k;
  const TokenBlock *block = loop->block;
  static const StepHooks *const kinds[] = {
      [STAGED_STEPS] = &staged_steps, [COPIED_STEPS] = &copied_steps, [GROUP_STEPS] = &group_steps};
  const StepHooks *hooks = kinds[block->task->steps];
  bool copies = block->task->steps != STAGED_STEPS, has_map = block->backward->mapped;
  int last = copies || block->task->is_tight ? NEXT : AFTER_NEXT; // that a step looks ahead to
  Val count = sub(k, numbers.end, numbers.begin);
  Step steps[STEPS_IN_FLIGHT + 1] = {0}, slots[STEPS_IN_FLIGHT];
  steps[NOW] = numbered_step(loop, numbers.begin);
  if (has_map)
    steps[NOW] = live_steps_begin(&loop->live_steps, steps[NOW], count);
  steps[BEFORE] = steps[NOW];
  for (int n = NOW; n < last; n++)
    steps[n + 1] = next_step(loop, steps[n]);
  steps[NOW].stage = copies ? int32(k, loop->at.stage_bytes) : NULL;
  score_gradient_create(&loop->gradient, block, lds_at(k, loop->at.statistics));
  place_tiles(loop);
  hooks->begin(loop, steps[NOW], steps[NEXT]);
  barrier(k); // shows the first tiles
  for (int n = 0; n <= last; n++)
    slots[n] = step_variables(k, steps[n]);
  Val last_stage = variable(k, int32(k, 0)), left = variable(k, count);
  LLVMBasicBlockRef each_step = begin_repeat(k);
  for (int n = 0; n <= last; n++)
    steps[n] = get_step(k, slots[n]);
  if (copies) {
    steps[NEXT].stage = get(k, last_stage);
    steps[NOW].stage = sub(k, int32(k, loop->at.stage_bytes), steps[NEXT].stage);
    set(k, last_stage, steps[NOW].stage);
  }
  const StepLoop taker = block->task->is_tight ? fresh_loop(loop) : *loop;
  hooks->take(&taker, steps);
  steps[last + 1] = next_step(loop, steps[last]);
  for (int n = 0; n <= last; n++)
    set_step(k, slots[n], steps[n + 1]);
  set(k, left, plus(k, get(k, left), -1));
  repeat_if(k, each_step,
            has_map ? less(k, steps[NEXT].first, loop->reach.end)
                    : less(k, int32(k, 0), get(k, left)));
  if (block->task->adds_to_dq)
    hooks->finish(loop, steps[NOW]);
}

// With no `loop`, stores zeros. With no `slot`, they go to the result.
static void store_row(const TokenBlock *block, const StepLoop *loop, Val slot, int row, int pair) {
  const Tiling *t = block->tiling;
  Kernel *k = t->k;
  int side = block->task->side, width = padded_width(block, pair);
  Val *sums = loop ? get_all(k, loop->sums[pair], accumulator_count(t, width))
                   : zero_accumulators(t, width);
  Val *elements = accumulated_elements(t, sums, width, row);
  for (int n = 0; loop && n < width / t->fragments.groups; n++)
    elements[n] = mul(k, elements[n], sum_factor(loop, pair));
  HeadSlice slice = slot ? slot_slice(k, block->backward, pair, slot)
                         : side_slice(block, side, result_of(block, pair), block->first_head);
  Val token =
      slot ? emit_of_thread(t, lane_row(t, row)) : add(k, block->starts[side], block->rows[row]);
  Val exists = less(k, block->rows[row], block->counts[side]);
  fragment_store(t, &slice, token, slice_width(&slice), elements, NULL, exists);
}

static void store_sums(const TokenBlock *block, const StepLoop *loop, Val slot) {
  block = loop ? fresh_block(block) : block;
  for (int row = 0; row < block->tiling->fragments.rows; row++)
    for (int pair = 0; pair < 2; pair++)
      if (block->task->wants[pair])
        store_row(block, loop, slot, row, pair);
}

static void store_zeros_if(const TokenBlock *block, Val condition) {
  Kernel *k = block->tiling->k;
  Val piece = block->piece.number;
  Branch idle = begin_if(k, piece ? both(k, condition, equal(k, piece, int32(k, 0))) : condition);
  if (owns_keys(block) || !block->backward->query_sums)
    store_sums(block, NULL, NULL);
  end_if(k, idle);
  return_if(k, condition);
}

static void do_task(const Tiling *t, const Backward *backward, const Task *task, Val number) {
  Kernel *k = t->k;
  TokenBlock block = locate_block(t, backward, task, number);
  Val is_idle =
      negation(k, less(k, int32(k, 0), minimum(k, block.counts[1 - task->side], block.head_count)));
  store_zeros_if(&block, block.is_outside ? either(k, is_idle, block.is_outside) : is_idle);
  StepLoop loop = {.k = k,
                   .block = &block,
                   .reach = block_reach(&block),
                   .at = task_lds(k->target, backward, task)};
  if (task->side == ATTENTION_K && backward->problem->op->attr.attention.dropout)
    loop.reach.begin = both(k, loop.reach.begin, int32(k, -backward->step));
  if (backward->mapped) {
    loop.live_steps = live_steps_create(&block, loop.reach);
    loop.reach = loop.live_steps.reach;
  }
  store_zeros_if(&block, negation(k, has_tokens(k, loop.reach)));
  for (int pair = 0; pair < 2; pair++) {
    int width = task->wants[pair] ? padded_width(&block, pair) : 0;
    loop.sums[pair] = accumulator_variables(t, width);
  }
  Range steps = {int32(k, 0), mul(k, steps_of_head(&loop), block.head_count)};
  if (block.piece.slot) {
    steps = choose_piece_steps(&block, steps.end);
    return_if(k, negation(k, has_tokens(k, steps)));
  }
  loop_over_steps(&loop, steps);
  if (block.piece.slot) {
    Branch has_slot = begin_if(k, less(k, int32(k, -1), block.piece.slot));
    store_sums(&block, &loop, block.piece.slot);
    return_from(k, has_slot);
  }
  store_sums(&block, &loop, NULL);
}

void emit_dqdkdv(Kernel *k, const Launch *launch) {
  const Backward *backward = launch->backward;
  const Task *last = &backward->tasks[backward->task_count - 1];
  Tiling tiling = tiling_create(k, backward->fragments, launch->threads);
  Val number = k->workgroup;
  for (const Task *task = backward->tasks; task < last; task++) {
    Val count = emit_size32(k, task_workgroups(k->exprs, backward, task));
    Val is_own = less(k, number, count);
    Branch own = begin_if(k, is_own);
    do_task(&tiling, backward, task, number);
    end_if(k, own);
    return_if(k, is_own);
    number = sub(k, number, count);
  }
  do_task(&tiling, backward, last, number);
}
