// The ranges of keys that a workgroup of the forward kernel goes over.
#ifndef ATTN_CODEGEN_KERNELS_FORWARD_BLOCK_RANGES_H
#define ATTN_CODEGEN_KERNELS_FORWARD_BLOCK_RANGES_H

#include "codegen/kernels/forward/row_block.h"
#include "codegen/tile/strips.h"

// Goes over the keys of this split that some row of the block may see, as disjoint ranges: at most
// as many as the set has, unless a map cuts them up. What follows begin_block_ranges() runs if the
// bounds leave any key, and what follows each_block_range() runs for each range that has one.
typedef struct RangeLoop {
  Range ranges[MAX_KEY_RANGES];
  int count;
  Branch has_keys;
  Loop loop;
  // With a map:
  const RowBlock *block;
  MapRows rows;
  Loop strips;
  Val strip_start;
  Strip strip; // that holds the range, with no cell live that lies outside the keys
  Branch has_live;
  Val cells_left; // a variable, while going over runs
  LLVMBasicBlockRef each_run;
} RangeLoop;

// Before any split or map. In a batch-invariant kernel they are as parts.h needs them.
void block_ranges(const RowBlock *block, const KeySet *set, Range *ranges);
RangeLoop begin_block_ranges(const RowBlock *block, const KeySet *set, bool uses_map);
// With a map, each is a run of live cells, and they go from the last to the first.
Range each_block_range(Kernel *k, RangeLoop *ranges);
// In its place, for a loop that passes over hidden cells by itself. With a map, each is as much of
// a strip as the bounds leave, and has a live cell.
Range each_block_strip(Kernel *k, RangeLoop *ranges, bool descends);
// With a map, the last may have no live cell, and then this never holds.
Val is_last_block_range(Kernel *k, const RangeLoop *ranges);
// Ends what each_block_range() or each_block_strip() began.
void end_each_range(Kernel *k, const RangeLoop *ranges);
// The same, and then what begin_block_ranges() did.
void end_block_ranges(Kernel *k, const RangeLoop *ranges);

static inline bool may_have_several(const RangeLoop *ranges) {
  return ranges->count > 1 || ranges->block;
}

Val block_is_split(const RowBlock *block);
// Whether range n of the set differs between the rows of a block.
bool range_varies(const Forward *forward, const KeySet *set, int n);

#endif
