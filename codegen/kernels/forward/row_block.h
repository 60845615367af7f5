// Which rows a workgroup of the forward kernel has.
#ifndef ATTN_CODEGEN_KERNELS_FORWARD_ROW_BLOCK_H
#define ATTN_CODEGEN_KERNELS_FORWARD_ROW_BLOCK_H

#include "codegen/kernels/forward/deal.h"
#include "codegen/tile/tiling.h"

// One query of one head.
typedef struct Row {
  Indices at; // all of the score region's but the key
  Val token;  // in Q
  Val exists; // past the end of the sequence, a lane has the last row again
} Row;

// All that a workgroup's rows follow from.
typedef struct Place {
  Share share;
  Val sequences;   // that have the share
  Val number;      // in the launch's grid
  Val part, parts; // see parts.h; NULL unless a batch-invariant kernel is at one
} Place;

typedef struct RowBlock {
  const Forward *forward;
  const Tiling *tiling;
  Place place;
  Indices sequence; // the batch, and the counts of queries and keys
  Val head_set, key_head;
  Val first_row, row_count;   // the count is the sequence's, and the block may pass its end
  Val first_query, first_key; // tokens at which a packed sequence starts
  Val is_outside;             // of every packed sequence; NULL when nothing is packed
  Val split, slot;
  Val wave_has_rows;
  Row rows[MAX_LANE_ROWS]; // the lane's
} RowBlock;

// `number` counts through the launch's grid.
RowBlock locate_rows(const Tiling *t, const Launch *launch, Val number);
// The same rows, at the part that the block's place now has.
RowBlock rows_at_part(const RowBlock *block, const Launch *launch);
// The same rows, worked out again, so that no registers hold them through the loop.
RowBlock relocate_rows(Tiling *t, const Launch *launch, const RowBlock *block);
// Whether this thread writes the words that say whose the slot is.
Val describes_slot(const RowBlock *block);
// Any row of the block, counted from the start of the sequence.
Row row_at(const RowBlock *block, Val number);
HeadSlice row_slice(const RowBlock *block, const Storage *storage, int row);
HeadSlice block_key_slice(const RowBlock *block, const Storage *storage);
// Cuts the disjoint ranges of the whole block down to the keys of this split.
void take_split(Kernel *k, const RowBlock *block, Range *ranges, int count);

#endif
