// The main loop of the forward kernel: a block of rows against the keys that it may see.
#ifndef ATTN_CODEGEN_KERNELS_FORWARD_KEY_LOOP_H
#define ATTN_CODEGEN_KERNELS_FORWARD_KEY_LOOP_H

#include "codegen/tile/rows.h"
#include "codegen/tile/score.h"
#include "codegen/tile/softmax.h"

typedef struct Sweep {
  const Tiling *tiling;
  const RowBlock *block;
  const Tile *keys, *values;
  Val lds;
  ScoreMode mode;
  KeySet visible, certain;
  bool has_dirty_values; // V is cleared wherever all of a wave's logits are -inf, which is slow
} Sweep;

// Every wave of the workgroup takes part. LDS is free again afterwards.
Softmax sweep_keys(const Sweep *sweep);

#endif
