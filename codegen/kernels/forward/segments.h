// The softmax of a batch-invariant kernel. Float sums depend on their order, so that is fixed: the
// keys are cut at every multiple of SEGMENT_KEYS, each segment gets a softmax of its own, and those
// are joined one by one, from the last segment to the first. It then makes no difference whether
// one workgroup joins them as it goes, or the merge does.
#ifndef ATTN_CODEGEN_KERNELS_FORWARD_SEGMENTS_H
#define ATTN_CODEGEN_KERNELS_FORWARD_SEGMENTS_H

#include "codegen/kernels/forward/row_block.h"
#include "codegen/tile/softmax.h"

// The segments that have been joined so far.
typedef struct Segments {
  // Variables:
  Val first_key; // of the one that the softmax is at
  Val peak[MAX_LANE_ROWS], sum[MAX_LANE_ROWS];
  Val has_output; // until then it is all zeros
  Val owes_join;  // see segments_advance_rows()
  // The loop has no registers for the output. It waits in LDS, or else in the thread's own memory,
  // an accumulator to a place. With wave groups, each row's owed join has a place after those.
  Val lds, scratch; // one is NULL
  int pitch;        // from one place to the next
} Segments;

// They begin with the rows' sinks. NULL unless the kernel is batch-invariant.
const Segments *segments_create(const RowBlock *block, const Softmax *softmax);
Val step_leaves_segment(Kernel *k, const Segments *segments, Val step_key);
// Joins the softmax to the segments, and empties it for the one that has this step.
void segments_advance(const Segments *segments, const Softmax *softmax, Val step_key);
// The same in two parts, for a loop whose output is busy during the first. The second does nothing
// unless the first has come since it last ran.
void segments_advance_rows(const Segments *segments, const Softmax *softmax, Val step_key);
void segments_pay_join(const Segments *segments, const Softmax *softmax);
// Joins the last, and makes the softmax that of them all.
void segments_finish(const Segments *segments, Softmax *softmax);

#endif
