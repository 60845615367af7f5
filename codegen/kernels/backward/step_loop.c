#include "codegen/kernels/backward/step_loop.h"

#include "codegen/kernels/backward/subnormals.h"

HeadSlice operand_slice(const TokenBlock *block, int side, int pair, Val head) {
  const Problem *problem = block->backward->problem;
  const Storage *storage = side == ATTENTION_Q ? (pair ? block->backward->gradient : problem->q)
                                               : (pair ? problem->v : problem->k);
  return side_slice(block, side, storage, head);
}

const Storage *result_of(const TokenBlock *block, int pair) {
  return block->task->side == ATTENTION_K ? block->backward->results[ATTENTION_K + pair]
                                          : block->backward->query_sums;
}

int padded_width(const TokenBlock *block, int pair) {
  return padded_rows(&block->tiling->fragments,
                     (int)result_of(block, pair)->type->dims[AXIS_COLUMN]->number);
}

TileSource tile_source(const StepLoop *loop, const StagedTile *staged, int pair, Step step) {
  Kernel *k = loop->k;
  int side = 1 - loop->block->task->side;
  Val start = loop->block->starts[side];
  TileSource source = {.tile = staged->tile, .first = add(k, start, step.first)};
  source.tile.slice = operand_slice(loop->block, side, pair, step.head);
  source.range.begin = add(k, start, loop->reach.begin);
  source.range.end = add(k, start, loop->reach.end);
  return source;
}

void multiply_by_columns(const StepLoop *loop, Val stage, Val **products) {
  const Tiling *t = loop->block->tiling;
  for (int pair = 0; pair < 2 && task_multiplies(loop->block->task, pair); pair++) {
    const StagedTile *staged = &loop->tiles[OVER_COLUMNS][pair];
    products[pair] = zero_accumulators(t, staged->tile.tokens);
    tile_multiply_own(&staged->tile, byte_address(loop->k, staged->lds, stage), 0,
                      staged->tile.tokens, &loop->rows[pair], products[pair]);
  }
}

void multiply_by_tokens(const StepLoop *loop, Val stage, int pair, Val *const *operands) {
  const StagedTile *staged = &loop->tiles[OVER_TOKENS][pair];
  int count = accumulator_count(loop->block->tiling, staged->tile.columns);
  Val *sums = get_all(loop->k, loop->sums[pair], count);
  tile_multiply(&staged->tile, byte_address(loop->k, staged->lds, stage), 0, staged->tile.tokens,
                operands, NULL, sums);
  set_all(loop->k, loop->sums[pair], sums, count);
}

Val sum_factor(const StepLoop *loop, int pair) {
  Kernel *k = loop->k;
  Val factor = loop->gradient.scales[pair];
  if (!loop->output_gradient_scale)
    return factor;
  Val scale = pair ? mul(k, loop->output_gradient_scale, float32(k, SUBNORMAL_LIFT))
                   : get(k, loop->score_gradient_scale);
  return mul(k, factor, fast_reciprocal(k, scale));
}

void load_own_rows(StepLoop *loop) {
  const TokenBlock *block = loop->block;
  const Tiling *t = block->tiling;
  int side = block->task->side;
  for (int pair = 0; pair < 2 && task_multiplies(block->task, pair); pair++) {
    HeadSlice own = operand_slice(block, side, pair, block->first_head);
    for (int row = 0; row < t->fragments.rows; row++) {
      Val token = add(t->k, block->starts[side], clamp_token(block, side, block->rows[row]));
      loop->rows[pair].rows[row] = fragment_load_by_columns(t, &own, token);
    }
    loop->rows[pair].words = operand_words(t, padded_depth(&t->fragments, slice_width(&own)));
    operands_park(t, &loop->rows[pair], block->task->parked[pair],
                  lds_at(t->k, loop->at.parked[pair]));
  }
}

void create_query_sums(StepLoop *loop) {
  if (loop->block->task->adds_to_dq)
    loop->query_sums = query_sums_create(loop->block, lds_at(loop->k, loop->at.exchange),
                                         lds_at(loop->k, loop->at.parked[2]));
}

void add_last_query_sums(const StepLoop *loop, Step last) {
  const Val *products = query_sums_multiply(&loop->query_sums, last.stage);
  query_sums_add(&loop->query_sums, products, last.head, last.first, sum_factor(loop, 0));
}

void copy_tiles(const StepLoop *loop, Step step) {
  for (int pair = 0; pair < 2; pair++) {
    const StagedTile *staged = &loop->tiles[OVER_COLUMNS][pair];
    staged = staged->lds ? staged : &loop->tiles[OVER_TOKENS][pair];
    if (!staged->lds)
      continue;
    TileSource source = tile_source(loop, staged, pair, step);
    tile_copy(&source.tile, byte_address(loop->k, staged->lds, step.stage), source.first,
              source.range);
  }
}
