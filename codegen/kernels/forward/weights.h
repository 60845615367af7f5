// From the scores of one step of keys to their softmax weights: the score function, the masks and
// dropout. It leaves the products, and the moving of tiles, to the loop that calls it.
#ifndef ATTN_CODEGEN_KERNELS_FORWARD_WEIGHTS_H
#define ATTN_CODEGEN_KERNELS_FORWARD_WEIGHTS_H

#include "codegen/kernels/forward/block_ranges.h"
#include "codegen/kernels/forward/segments.h"
#include "codegen/tile/key_span.h"

// One pass of a block of rows over its keys. Most workgroups make only the first.
typedef struct KeyPass {
  const RowBlock *block;
  ScoreMode mode;
  KeySet visible, certain;
  bool has_dirty_values; // V is cleared wherever all of a wave's logits are -inf, which is slow
} KeyPass;

// A pass that takes the region as it is written knows nothing of gates.
static inline bool pass_uses_map(const KeyPass *pass) {
  return pass->mode == SCORE_VISIBLE && pass->block->forward->problem->map;
}

// A key is hidden unless the function has that value.
typedef struct Condition {
  ScoreFunction function;
  bool opens_when;
} Condition;

typedef VECTOR(Condition) Conditions;

// A row's ranges of some set, cut to the keys that are being walked.
typedef struct RowRanges {
  Range of[MAX_KEY_RANGES];
  bool begins_with_tiles; // there is one, and no step has a key before it
} RowRanges;

typedef struct RowWeights {
  ScoreRow logit, *masks, *conditions;
  RowRanges visible, certain;
  Val *logits; // variables, for the step that is next to be weighed
  Val decay;   // a variable; see `owes_decay`
} RowWeights;

typedef struct Weights {
  const KeyPass *pass;
  int step_keys, per_lane; // scores of a step, and of those, in a fragment
  Val key_scale;           // NULL, or what K's tiles leave out
  ScoreFunction logit;
  MaskFunctions masks;
  Conditions conditions;
  const Strip *strip; // NULL, or the one that holds the range; the loop's caller sets it
  // By row. They have loaded nothing unless weights_fetch() has, for the next step.
  KeySpan *fetched;
  Softmax softmax;
  const Segments *segments; // NULL unless the kernel is batch-invariant
  RowWeights rows[MAX_LANE_ROWS];
  // A weight of 0 does not stop a NaN, so V is cleared at the keys that no row of the wave sees.
  // These variables mask them, as an operand. NULL when the loop is given no such key.
  Val *seen;
  // NULL, or for a loop whose output is busy while logits are prepared, a variable: whether the
  // output has yet to follow the running maximum. That loop creates it.
  Val owes_decay;
} Weights;

static inline const Tiling *tiling_of(const Weights *weights) {
  return weights->pass->block->tiling;
}

// Its `key_alignment` serves the conditions and the factor too.
ScoreFunction logit_function(const KeyPass *pass);
// Those of the gates.
Conditions gate_conditions(const KeyPass *pass);

// Starts an empty softmax, and any segments.
void weights_create(Weights *weights, const KeyPass *pass);
// Reads what the score region needs of each row, so there must be a key.
void weights_begin_rows(Weights *weights);
// The steps that follow cover `keys`, and with `starts_early` some before them. Returns the keys
// that this wave's rows may see.
Range weights_enter_range(Weights *weights, Range keys, bool starts_early);

// Starts the loads that the step's logits need. It may branch, and is best called before the
// product that gives the scores. Without it, weights_prepare() waits for them itself.
void weights_fetch(const Weights *weights, Val step_key);
// Takes the accumulators of the step's scores, and makes logits of them.
void weights_prepare(const Weights *weights, const Val *scores, Val step_key);
// Those that were last prepared, as a fragment for each row.
void get_logits(const Weights *weights, Val **logits);
// Sets each row's fragment of weights, from the logits that were last prepared.
void weights_take(const Weights *weights, Val step_key, Val **fragments);
// Turns those into operands for the product with V.
void weights_pack(const Weights *weights, Val **fragments);
// Both, and that product. The step's values start at token `first` of the tile.
void weigh_values(const Weights *weights, Val step_key, const Tile *values, Val lds, int first);

#endif
