#include "codegen/kernels/backward/token_block.h"

#include "codegen/tile/workgroups.h"

TokenBlock locate_block(const Tiling *t, const Backward *backward, const Task *task, Val number) {
  Kernel *k = t->k;
  const Problem *problem = backward->problem;
  const Storage *tensors[] = {problem->q, problem->k},
                *starts[] = {problem->query_starts, problem->key_starts};
  TokenBlock block = {.backward = backward, .task = task, .tiling = t};
  int own = task->side;
  // Under a causal mask, early keys and late queries have the most work, and so they start first.
  Val head_set, position = deal_workgroup(k, number, task->head_sets, task->blocks, &head_set);
  if (own == ATTENTION_Q)
    position = sub(k, plus(k, emit_size32(k, task->blocks), -1), position);
  Val heads = emit_size32(k, tensors[own]->type->dims[AXIS_HEAD]),
      group = emit_size32(k, problem->group);
  Val head = modulo(k, head_set, heads);
  block.sequence.of[SCORE_BATCH] = quotient(k, head_set, heads);
  block.key_head = own == ATTENTION_K ? head : quotient(k, head, group);
  block.first_head = own == ATTENTION_K ? mul(k, head, group) : head;
  block.head_count = own == ATTENTION_K ? group : int32(k, 1);
  Segment segment = {0};
  if (starts[own]) {
    const Packing packing = {starts[own], tensors[own]->type->dims[AXIS_TOKEN],
                             expr_constant(k->exprs, 1), backward->rows};
    segment = find_segment(k, &packing, &position);
    block.sequence.of[SCORE_BATCH] = segment.sequence;
    block.is_outside = segment.is_outside;
  }
  for (int side = ATTENTION_Q; side <= ATTENTION_K; side++) {
    const Expr *tokens = tensors[side]->type->dims[AXIS_TOKEN];
    Range range = !starts[side] ? (Range){int32(k, 0), emit_size32(k, tokens)}
                  : side == own
                      ? segment.tokens
                      : sequence_tokens(k, starts[side], tokens, block.sequence.of[SCORE_BATCH]);
    block.starts[side] = range.begin;
    block.sequence.of[SCORE_QUERY_COUNT + side] = block.counts[side] =
        sub(k, range.end, range.begin);
  }
  block.first_row = times(k, position, backward->rows);
  for (int row = 0; row < t->fragments.rows; row++)
    block.rows[row] = add(k, block.first_row, emit_of_thread(t, lane_row(t, row)));
  if (starts[own])
    return_if(k, negation(k, less(k, block.first_row, block.counts[own])));
  return block;
}

Val clamp_token(const TokenBlock *block, int side, Val token) {
  Kernel *k = block->tiling->k;
  return minimum(k, token, plus(k, block->counts[side], -1));
}

Indices query_row(const TokenBlock *block, Val head, Val query) {
  Indices row = block->sequence;
  row.of[SCORE_HEAD] = head;
  row.of[SCORE_QUERY] = clamp_token(block, ATTENTION_Q, query);
  return row;
}

HeadSlice side_slice(const TokenBlock *block, int side, const Storage *storage, Val head) {
  Kernel *k = block->tiling->k;
  Indices row = block->sequence;
  row.of[SCORE_HEAD] = head;
  return side == ATTENTION_Q ? query_slice(k, block->backward->problem, storage, &row)
                             : key_slice(k, block->backward->problem, storage, row.of[SCORE_BATCH],
                                         block->key_head);
}
