// How a batch-invariant kernel splits a block. Only the segments that come first in the order of
// joining can be joined early. So the block's first part has any number of them and each later part
// has one, and a workgroup makes several parts in turn, each for a slot of its own:
//
//   segments, last keys first   0 1 2 | 3 | 4 | 5 | 6 | 7
//   part                          0   | 1 | 2 | 3 | 4 | 5
//   split                         0   |     1     |   2
#ifndef ATTN_CODEGEN_KERNELS_FORWARD_PARTS_H
#define ATTN_CODEGEN_KERNELS_FORWARD_PARTS_H

#include "codegen/kernels/forward/row_block.h"

static inline bool has_parts(const Forward *forward) {
  return forward->problem->is_invariant && forward->partial_out;
}

// Begins the loop over the workgroup's own, and tells the merge how many the block has. The block's
// place is then at each, and its rows must be located again.
Loop begin_parts(RowBlock *block);
// Cuts the ranges down to the keys of the block's part.
void cut_to_part(Kernel *k, const RowBlock *block, Range *ranges, int count);

#endif
