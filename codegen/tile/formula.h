// Works out a run of adjacent columns of a tensor that has a Formula.
#ifndef ATTN_CODEGEN_TILE_FORMULA_H
#define ATTN_CODEGEN_TILE_FORMULA_H

#include "codegen/schedule/formula.h"
#include "codegen/tile/tiling.h"

// It starts at a multiple of its length, a power of two. Columns may lie past the tensor's last.
typedef struct Run {
  const Formula *formula;
  const HeadSlice *slice;
  Val token;
  const Expr *column;
  int length;
} Run;

// What a run has loaded from one source, as it came from memory.
typedef struct RunPieces {
  int count;
  Val of[MAX_RUN];
} RunPieces;

Val run_address(Kernel *k, const Run *run, const MapSource *source, int piece);
RunPieces run_load(Kernel *k, const Run *run, const MapSource *source);
// The run as the operand of a product, padded with zeros, from the pieces of each source.
Val *run_words(Kernel *k, const Run *run, const RunPieces *pieces);
// Loads those too.
Val *run_load_words(Kernel *k, const Run *run);
// The head's, as an f32, or NULL unless leave_out_scale() has left one.
Val left_out_scale(Kernel *k, const HeadSlice *slice);
// Stores what the formula, if there is one, makes of a kernel's results, which are f32.
void run_store(Kernel *k, const Run *run, const Val *results);

#endif
