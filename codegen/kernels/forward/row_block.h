// Which rows a workgroup of the forward kernel has, and which keys they see.
#ifndef ATTN_CODEGEN_KERNELS_FORWARD_ROW_BLOCK_H
#define ATTN_CODEGEN_KERNELS_FORWARD_ROW_BLOCK_H

#include "codegen/schedule/forward.h"
#include "codegen/tile/ranges.h"
#include "codegen/tile/tiling.h"

// One query of one head.
typedef struct Row {
  Indices at; // all of the score region's but the key
  Val token;  // in Q
  Val exists; // past the end of the sequence, a lane has the last row again
} Row;

typedef struct RowBlock {
  const Forward *forward;
  const Tiling *tiling;
  Indices sequence; // the batch, and the counts of queries and keys
  Val head_set, key_head;
  Val first_row, row_count;   // the count is the sequence's, and the block may pass its end
  Val first_query, first_key; // tokens at which a packed sequence starts
  Val is_outside;             // of every packed sequence; NULL when nothing is packed
  Val split;
  Val wave_has_rows;
  Row rows[MAX_LANE_ROWS]; // the lane's
} RowBlock;

// `number` counts through the launch's grid.
RowBlock locate_rows(const Tiling *t, const Launch *launch, Val number);
// Any row of the block, counted from the start of the sequence.
Row row_at(const RowBlock *block, Val number);
HeadSlice row_slice(const RowBlock *block, const Storage *storage, int row);
HeadSlice block_key_slice(const RowBlock *block, const Storage *storage);

// Goes over the keys of this split that some row of the block may see, as at most as many disjoint
// ranges as the set has. What follows begin_block_ranges() runs if there is any key, and what
// follows each_block_range() runs for each range that has one.
typedef struct RangeLoop {
  Range ranges[MAX_KEY_RANGES];
  int count;
  Branch has_keys;
  Loop loop;
} RangeLoop;

RangeLoop begin_block_ranges(const RowBlock *block, const KeySet *set);
Range each_block_range(Kernel *k, RangeLoop *ranges);
Val is_last_block_range(Kernel *k, const RangeLoop *ranges);
void end_block_ranges(Kernel *k, const RangeLoop *ranges);

// Whether range n of the set differs between the rows of a block.
bool range_varies(const Forward *forward, const KeySet *set, int n);

#endif
