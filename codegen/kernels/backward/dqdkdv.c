// The main stage. Each side is a pair of tensors, (K, V) or (Q, dO). A lane keeps its rows of the
// own pair, and the other pair passes through LDS twice: by columns to give S and dP, and by tokens
// to meet dS and P. For an owner of keys, with time running to the right and each | a barrier:
//
//                     first half of step n              second half
//   products          S(n), dP(n), dQ(n-1)            | dV += P(n) dO, dK += dS(n) Q     |
//   tiles by columns  read for n                      | store n+1, load n+2              |
//   tiles by tokens   store n, load n+1               | read for n                       |
//   dS in LDS         read for n-1                    | store n; add dQ(n-1) to memory   |
//
// Each half fills the tiles that the other reads, so one copy of them is enough. Each barrier both
// shows what was stored before it, and frees what was read.
#include "codegen/kernels/kernels.h"

#include "codegen/kernels/backward/query_sums.h"
#include "codegen/kernels/backward/score_gradient.h"
#include "codegen/kernels/backward/subnormals.h"
#include "codegen/tile/fragment.h"
#include "ir/bounds.h"

enum { BEFORE, NOW, NEXT, AFTER_NEXT, STEPS_IN_FLIGHT };

typedef struct StagedTile {
  Tile tile;
  Val lds, *registers; // NULL when the task has no use for it
} StagedTile;

// Arrays of two go by place in the pair: K then V, Q then dO, and for the products dS then P.
typedef struct StepLoop {
  Kernel *k;
  const TokenBlock *block;
  Range reach;
  ScoreGradient gradient;
  QuerySums query_sums;
  StagedTile tiles[2][2]; // first by Contraction
  Statistics fetched;     // variables
  Val *rows[2][MAX_LANE_ROWS];
  Val *sums[2]; // variables
  // NULL unless subnormals.h applies. The scale of dS is a variable, and the votes are in LDS.
  Val output_gradient_scale, score_gradient_scale, votes;
} StepLoop;

static HeadSlice operand_slice(const TokenBlock *block, int side, int pair, Val head) {
  const Problem *problem = block->backward->problem;
  const Storage *storage = side == ATTENTION_Q ? (pair ? block->backward->gradient : problem->q)
                                               : (pair ? problem->v : problem->k);
  return side_slice(block, side, storage, head);
}

static const Storage *result_of(const TokenBlock *block, int pair) {
  return block->task->side == ATTENTION_K ? block->backward->results[ATTENTION_K + pair]
                                          : block->backward->query_sums;
}

static int padded_width(const TokenBlock *block, int pair) {
  return padded_rows(&block->tiling->fragments,
                     (int)result_of(block, pair)->type->dims[AXIS_COLUMN]->number);
}

// All the steps of one head, then those of the next. After the last there is nothing to fetch.
static Step next_step(const StepLoop *loop, Step step) {
  Kernel *k = loop->k;
  Val token = plus(k, step.first, loop->block->backward->step), head = plus(k, step.head, 1);
  Val moves_on = both(k, negation(k, less(k, token, loop->reach.end)),
                      less(k, head, add(k, loop->block->first_head, loop->block->head_count)));
  if (expr_equals(loop->block->backward->problem->group, 1) ||
      loop->block->task->side == ATTENTION_Q)
    return (Step){step.head, token};
  return (Step){choose(k, moves_on, head, step.head),
                choose(k, moves_on, loop->reach.begin, token)};
}

static bool stages_statistics(const StepLoop *loop, Contraction contraction) {
  return contraction == OVER_COLUMNS && loop->block->task->side == ATTENTION_K;
}

static void fetch(const StepLoop *loop, Contraction contraction, Step step) {
  Kernel *k = loop->k;
  Val start = loop->block->starts[1 - loop->block->task->side];
  TokenRange range = {add(k, start, loop->reach.begin), add(k, start, loop->reach.end), false};
  for (int pair = 0; pair < 2; pair++) {
    StagedTile staged = loop->tiles[contraction][pair];
    staged.tile.slice = operand_slice(loop->block, 1 - loop->block->task->side, pair, step.head);
    if (staged.registers)
      tile_fetch(&staged.tile, staged.registers, add(k, start, step.first), range);
  }
  if (stages_statistics(loop, contraction))
    set_all(k, loop->fetched.of, step_fetch_statistics(&loop->gradient, step).of, STATISTIC_COUNT);
}

// Whether the reach of a block of queries may hold a key that none of them sees.
static bool may_meet_dirty_keys(const StepLoop *loop) {
  const Problem *problem = loop->block->backward->problem;
  return loop->block->task->side == ATTENTION_Q &&
         (problem->visible.count > 1 || attention_lengths(problem->op, &(SequenceLength){0}, 1) ||
          keys_may_have_holes(problem, &problem->visible, false) ||
          attention_hides_outside_bounds(problem->op));
}

static void commit(const StepLoop *loop, Contraction contraction) {
  Kernel *k = loop->k;
  for (const StagedTile *staged = loop->tiles[contraction]; staged < loop->tiles[contraction] + 2;
       staged++) {
    if (!staged->registers)
      continue;
    for (int n = 0; contraction == OVER_TOKENS && may_meet_dirty_keys(loop) &&
                    n < staged->tile.passes * staged->tile.runs;
         n++)
      set(k, staged->registers[n],
          clear_non_finite(k, loop->block->backward->problem->element,
                           get(k, staged->registers[n])));
    bool is_lifted = loop->output_gradient_scale && loop->block->task->side == ATTENTION_K &&
                     staged == &loop->tiles[contraction][1];
    for (int n = 0; is_lifted && n < staged->tile.passes * staged->tile.runs; n++)
      set(k, staged->registers[n],
          scale_words(k, get(k, staged->registers[n]), loop->output_gradient_scale));
    tile_commit(&staged->tile, staged->registers, staged->lds);
  }
  if (!stages_statistics(loop, contraction))
    return;
  Statistics fetched;
  for (int n = 0; n < STATISTIC_COUNT; n++)
    fetched.of[n] = get(k, loop->fetched.of[n]);
  step_commit_statistics(&loop->gradient, fetched);
}

// What the sums over dS, or over P, must be multiplied by just now.
static Val sum_factor(const StepLoop *loop, int pair) {
  Kernel *k = loop->k;
  Val factor = loop->gradient.scales[pair];
  if (!loop->output_gradient_scale)
    return factor;
  Val scale = pair ? mul(k, loop->output_gradient_scale, float32(k, SUBNORMAL_LIFT))
                   : get(k, loop->score_gradient_scale);
  return mul(k, factor, fast_reciprocal(k, scale));
}

// Packs dS, or P, as operands.
static void pack_operands(const StepLoop *loop, int pair, Val *const *elements, Val **operands) {
  Kernel *k = loop->k;
  const Tiling *t = loop->block->tiling;
  if (!loop->output_gradient_scale) {
    step_operands(&loop->gradient, elements, NULL, operands);
  } else if (pair) {
    step_operands(&loop->gradient, elements, float32(k, SUBNORMAL_LIFT), operands);
  } else {
    step_operands(&loop->gradient, elements, get(k, loop->score_gradient_scale), operands);
    vote_on_overflow(t, loop->votes, operands, operand_words(t, loop->block->backward->step));
  }
}

static Val must_lower_scale(const StepLoop *loop) {
  Kernel *k = loop->k;
  return both(k, any_vote(loop->block->tiling, loop->votes),
              less(k, float32(k, 1), get(k, loop->score_gradient_scale)));
}

// Packs dS again at a lower scale, for as long as some wave's has overflowed.
static void settle_score_gradient(const StepLoop *loop, Val *const *elements, Val **operands) {
  Kernel *k = loop->k;
  const Tiling *t = loop->block->tiling;
  int rows = t->fragments.rows, count = operand_words(t, loop->block->backward->step);
  for (int row = 0; row < rows; row++)
    for (int n = 0; n < count; n++)
      operands[row][n] = variable(k, operands[row][n]);
  Branch overflow = begin_rare_if(k, must_lower_scale(loop));
  LLVMBasicBlockRef again = begin_repeat(k);
  Val decay = float32(k, 1.0 / SCALE_STEP), *lowered[MAX_LANE_ROWS];
  set(k, loop->score_gradient_scale, mul(k, get(k, loop->score_gradient_scale), decay));
  barrier(k); // all have counted the last votes
  pack_operands(loop, 0, elements, lowered);
  for (int row = 0; row < rows; row++) {
    scale_accumulators(t, loop->sums[0], padded_width(loop->block, 0), row, decay);
    set_all(k, operands[row], lowered[row], count);
  }
  barrier(k); // all have voted again
  repeat_if(k, again, must_lower_scale(loop));
  end_if(k, overflow);
  for (int row = 0; row < rows; row++)
    operands[row] = get_all(k, operands[row], count);
}

static void add_to_sums(const StepLoop *loop, int pair, Val *const *operands) {
  const StagedTile *staged = &loop->tiles[OVER_TOKENS][pair];
  int count = accumulator_count(loop->block->tiling, staged->tile.columns);
  Val *sums = get_all(loop->k, loop->sums[pair], count);
  tile_multiply(&staged->tile, staged->lds, 0, staged->tile.tokens, operands, NULL, sums);
  set_all(loop->k, loop->sums[pair], sums, count);
}

static void take_step(const StepLoop *loop, const Step *steps) {
  Kernel *k = loop->k;
  const Task *task = loop->block->task;
  int tokens = loop->block->backward->step;
  step_begin(&loop->gradient, steps[NOW]);
  Val *products[2] = {0}, *elements[2][MAX_LANE_ROWS], *operands[2][MAX_LANE_ROWS];
  for (int pair = 0; pair < 2 && task_multiplies(task, pair); pair++) {
    const StagedTile *staged = &loop->tiles[OVER_COLUMNS][pair];
    products[pair] = zero_accumulators(loop->block->tiling, tokens);
    tile_multiply(&staged->tile, staged->lds, 0, tokens, loop->rows[pair], NULL, products[pair]);
  }
  Val *of_queries = task->adds_to_dq ? query_sums_multiply(&loop->query_sums) : NULL;
  Val query_factor = sum_factor(loop, 0);
  Val undo_scale =
      loop->output_gradient_scale ? fast_reciprocal(k, loop->output_gradient_scale) : NULL;
  step_differentiate(&loop->gradient, steps[NOW], products[0], products[1], undo_scale, elements);
  for (int pair = 0; pair < 2; pair++)
    if (task->wants[pair])
      pack_operands(loop, pair, elements[pair], operands[pair]);
  commit(loop, OVER_TOKENS);
  fetch(loop, OVER_TOKENS, steps[NEXT]);
  keep_order(k);
  barrier(k);

  if (loop->output_gradient_scale && task->wants[0])
    settle_score_gradient(loop, elements[0], operands[0]);
  for (int pair = 1; pair >= 0; pair--)
    if (task->wants[pair])
      add_to_sums(loop, pair, operands[pair]);
  commit(loop, OVER_COLUMNS);
  fetch(loop, OVER_COLUMNS, steps[AFTER_NEXT]);
  if (task->adds_to_dq) {
    transposer_write(&loop->query_sums.tile, loop->query_sums.lds, operands[0]);
    query_sums_add(&loop->query_sums, of_queries, steps[BEFORE].head, steps[BEFORE].first,
                   query_factor);
  }
  keep_order(k);
  barrier(k);
}

static StagedTile stage_tile(const StepLoop *loop, Contraction contraction, int pair, Val lds,
                             int offset) {
  const TokenBlock *block = loop->block;
  StagedTile staged = {
      .tile = tile_create(block->tiling,
                          operand_slice(block, 1 - block->task->side, pair, block->first_head),
                          contraction, block->backward->step, false),
      .lds = byte_address(loop->k, lds, int32(loop->k, offset))};
  staged.registers = tile_registers(&staged.tile);
  return staged;
}

static void choose_scales(StepLoop *loop, Val votes) {
  Kernel *k = loop->k;
  const TokenBlock *block = loop->block;
  bool owns_queries = block->task->side == ATTENTION_Q;
  Range own = {block->first_row, plus(k, block->first_row, block->backward->rows)};
  loop->output_gradient_scale = output_gradient_scale(block, owns_queries ? own : loop->reach);
  loop->score_gradient_scale = variable(k, float32(k, SUBNORMAL_LIFT));
  loop->votes = votes;
  const Tiling *t = block->tiling;
  int words = operand_words(t, padded_depth(&t->fragments, block->backward->problem->value_dim));
  for (int row = 0; owns_queries && row < t->fragments.rows; row++)
    for (int n = 0; n < words; n++)
      loop->rows[1][row][n] = scale_words(k, loop->rows[1][row][n], loop->output_gradient_scale);
}

static void prepare(StepLoop *loop, Val lds, Step first) {
  Kernel *k = loop->k;
  const TokenBlock *block = loop->block;
  const Task *task = block->task;
  TaskLds at = task_lds(k->target, block->backward, task);
  score_gradient_create(&loop->gradient, block, byte_address(k, lds, int32(k, at.statistics)));
  for (int n = 0; n < STATISTIC_COUNT; n++)
    loop->fetched.of[n] = variable(k, float32(k, 0));
  for (int pair = 0; pair < 2; pair++) {
    if (task->wants[pair])
      loop->tiles[OVER_TOKENS][pair] = stage_tile(loop, OVER_TOKENS, pair, lds, at.by_tokens[pair]);
    if (!task_multiplies(task, pair))
      continue;
    loop->tiles[OVER_COLUMNS][pair] =
        stage_tile(loop, OVER_COLUMNS, pair, lds, at.by_columns[pair]);
    HeadSlice own = operand_slice(block, task->side, pair, block->first_head);
    for (int row = 0; row < block->tiling->fragments.rows; row++) {
      Val token =
          add(k, block->starts[task->side], clamp_token(block, task->side, block->rows[row]));
      loop->rows[pair][row] = fragment_load(block->tiling, &own, token);
    }
  }
  fetch(loop, OVER_COLUMNS, first);
  fetch(loop, OVER_TOKENS, first);
  if (block->backward->magnitudes)
    choose_scales(loop, byte_address(k, lds, int32(k, at.votes)));
  if (task->adds_to_dq)
    loop->query_sums = query_sums_create(block, byte_address(k, lds, int32(k, at.exchange)));
  commit(loop, OVER_COLUMNS);
  fetch(loop, OVER_COLUMNS, next_step(loop, first));
  barrier(k);
}

static void loop_over_reach(StepLoop *loop, Val lds) {
  Kernel *k = loop->k;
  const TokenBlock *block = loop->block;
  int tokens = block->backward->step;
  Step first = {block->first_head, loop->reach.begin};
  prepare(loop, lds, first);
  Step next = next_step(loop, first), slots[STEPS_IN_FLIGHT];
  Step steps[STEPS_IN_FLIGHT + 1] = {first, first, next, next_step(loop, next)};
  for (int n = 0; n < STEPS_IN_FLIGHT; n++)
    slots[n] = (Step){variable(k, steps[n].head), variable(k, steps[n].first)};
  Val count = quotient(k, plus(k, sub(k, loop->reach.end, loop->reach.begin), tokens - 1),
                       int32(k, tokens));
  Loop each_step = begin_loop(k, int32(k, 0), mul(k, count, block->head_count), int32(k, 1));
  for (int n = 0; n < STEPS_IN_FLIGHT; n++)
    steps[n] = (Step){get(k, slots[n].head), get(k, slots[n].first)};
  take_step(loop, steps);
  steps[STEPS_IN_FLIGHT] = next_step(loop, steps[AFTER_NEXT]);
  for (int n = 0; n < STEPS_IN_FLIGHT; n++) {
    set(k, slots[n].head, steps[n + 1].head);
    set(k, slots[n].first, steps[n + 1].first);
  }
  end_loop(k, each_step);
  if (!block->task->adds_to_dq)
    return;
  const Val *products = query_sums_multiply(&loop->query_sums);
  Step last = {get(k, slots[BEFORE].head), get(k, slots[BEFORE].first)};
  query_sums_add(&loop->query_sums, products, last.head, last.first, sum_factor(loop, 0));
}

// With no `loop`, stores zeros.
static void store_row(const TokenBlock *block, const StepLoop *loop, int row, int pair) {
  const Tiling *t = block->tiling;
  Kernel *k = t->k;
  int side = block->task->side, width = padded_width(block, pair);
  Val *sums = loop ? get_all(k, loop->sums[pair], accumulator_count(t, width))
                   : zero_accumulators(t, width);
  Val *elements = accumulated_elements(t, sums, width, row);
  for (int n = 0; loop && n < width / t->fragments.groups; n++)
    elements[n] = mul(k, elements[n], sum_factor(loop, pair));
  HeadSlice slice = side_slice(block, side, result_of(block, pair), block->first_head);
  fragment_store(t, &slice, add(k, block->starts[side], block->rows[row]),
                 expr_constant(k->exprs, 0), slice_width(&slice), elements, NULL);
}

static void store_sums(const TokenBlock *block, const StepLoop *loop) {
  Kernel *k = block->tiling->k;
  for (int row = 0; row < block->tiling->fragments.rows; row++) {
    Branch exists = begin_if(k, less(k, block->rows[row], block->counts[block->task->side]));
    for (int pair = 0; pair < 2; pair++)
      if (block->task->wants[pair])
        store_row(block, loop, row, pair);
    end_if(k, exists);
  }
}

static void store_zeros_if(const TokenBlock *block, Val condition) {
  Kernel *k = block->tiling->k;
  Branch idle = begin_if(k, condition);
  if (block->task->side == ATTENTION_K)
    store_sums(block, NULL);
  end_if(k, idle);
  return_if(k, condition);
}

static void do_task(const Tiling *t, const Backward *backward, const Task *task, Val number,
                    Val lds) {
  Kernel *k = t->k;
  TokenBlock block = locate_block(t, backward, task, number);
  Val is_idle =
      negation(k, less(k, int32(k, 0), minimum(k, block.counts[1 - task->side], block.head_count)));
  store_zeros_if(&block, block.is_outside ? either(k, is_idle, block.is_outside) : is_idle);
  StepLoop loop = {.k = k, .block = &block, .reach = block_reach(&block)};
  store_zeros_if(&block, negation(k, less(k, loop.reach.begin, loop.reach.end)));
  if (task->side == ATTENTION_K && backward->problem->op->attr.attention.dropout)
    loop.reach.begin = both(k, loop.reach.begin, int32(k, -backward->step));
  for (int pair = 0; pair < 2; pair++) {
    int width = task->wants[pair] ? padded_width(&block, pair) : 0;
    loop.sums[pair] = accumulator_variables(t, width);
  }
  loop_over_reach(&loop, lds);
  store_sums(&block, &loop);
}

void emit_dqdkdv(Kernel *k, const Launch *launch) {
  const Backward *backward = launch->backward;
  const Task *last = &backward->tasks[backward->task_count - 1];
  Tiling tiling = tiling_create(k, backward->fragments, launch->threads);
  int bytes = 0;
  for (const Task *task = backward->tasks; task <= last; task++) {
    int needed = task_lds(k->target, backward, task).bytes;
    bytes = needed > bytes ? needed : bytes;
  }
  Val lds = k->vendor->declare_lds(k, bytes), number = k->workgroup;
  for (const Task *task = backward->tasks; task < last; task++) {
    Val count = emit_size32(k, expr_mul(k->exprs, task->head_sets, task->blocks));
    Val is_own = less(k, number, count);
    Branch own = begin_if(k, is_own);
    do_task(&tiling, backward, task, number, lds);
    end_if(k, own);
    return_if(k, is_own);
    number = sub(k, number, count);
  }
  do_task(&tiling, backward, last, number, lds);
}
