// The forward kernel for a target whose waves multiply in groups of four, asynchronously and
// straight from LDS. Each computing group has 64 rows, and one more group only loads. It meets them
// at no barrier: they pass each place in LDS to and fro with two signals:
//
//   loader    await "free", start the copies, which fire "full" when they land
//   groups    await "full", multiply, and when the product is done, arrive at "free"
//
// K and V each have a ring of such places, and Q has one. Both sides work out the same blocks and
// the same tiles by themselves, so the loader runs ahead into the next block while the groups
// finish one.
#ifndef ATTN_CODEGEN_KERNELS_FORWARD_GROUP_LOOP_H
#define ATTN_CODEGEN_KERNELS_FORWARD_GROUP_LOOP_H

#include "codegen/kernels/forward/weights.h"
#include "codegen/schedule/group_forward.h"

typedef struct Ring {
  Val tiles, signals; // in LDS
  int stages, tile_bytes;
  Val count; // a variable: the tiles that this thread has been through
} Ring;

typedef struct Rings {
  Ring queries, keys, values;
  Ring turned; // with turns_values(), which makes the loader the reader of `values` too
} Rings;

// One use of a place in a ring.
typedef struct Slot {
  Val lds, full, free, phase;
} Slot;

// That of the tile which has so many before it, and of the next that this thread has not had.
Slot ring_slot(Kernel *k, const Ring *ring, Val count);
Slot ring_next(Kernel *k, const Ring *ring);

// Whether tiles are numbered from the last keys back, which is how segments are joined.
static inline bool tiles_descend(const KeyPass *pass) {
  return pass->block->forward->problem->is_invariant;
}

// The tiles that cover a range of keys, or with a map, those of them that have a live cell.
typedef struct TileRun {
  Range keys;
  Val start, count; // the first key of its first tile, or of the strip; and how many tiles
  bool starts_early;
  // NULL, or for each of the lane's cells of the strip, how many tiles start there or before.
  Val *tiles_so_far;
} TileRun;

// Begins the loop over ranges. `alignment` is what the score region asks of a tile's first key.
TileRun each_tile_run(const KeyPass *pass, RangeLoop *ranges, int alignment);
Val tile_first_key(const KeyPass *pass, const TileRun *run, Val tile);
Val tile_sticks_out(const KeyPass *pass, const TileRun *run, Val tile);

// Each does its side's work for one block.
void load_block(const Launch *launch, const KeyPass *pass, const Rings *rings);
Softmax compute_block(const Launch *launch, const KeyPass *pass, const Rings *rings);

#endif
