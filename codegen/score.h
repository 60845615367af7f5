// Evaluates a score region for the elements of a tile.
#ifndef ATTN_CODEGEN_SCORE_H
#define ATTN_CODEGEN_SCORE_H

#include "codegen/emit.h"

// What became of one op of the region.
typedef struct ScoreStep {
  const Op *op;
  const Value *same_as; // its result, or an earlier value that it equals
  bool is_constant, reads_key, reads_score, is_needed;
  bool needs_precision; // some user cares about more than its absolute error
  Scalar constant;
  int run; // of a load: so many keys, from a multiple of it, lie together and aligned
} ScoreStep;

// The part of a region that one of its values needs. That value is `unit` times what is computed.
typedef struct ScoreFunction {
  const Op *op;
  const Value *result;
  double unit;
  VECTOR(const ScoreStep *) per_row, per_key;
  int key_alignment; // that score_evaluate_run() needs of its first key
} ScoreFunction;

typedef enum ScoreMode {
  SCORE_AS_WRITTEN,
  SCORE_VISIBLE, // for keys that every mask lets through; a final positive scale becomes the unit
} ScoreMode;

ScoreFunction score_function(Kernel *k, const Op *op, const Value *value, ScoreMode mode);
// The masks whose bounds are not exact, each as an i1.
typedef VECTOR(ScoreFunction) Predicates;
Predicates score_predicates(Kernel *k, const Op *op);
// Works out what does not depend on the key, for the row that the index variables stand for.
void score_begin_row(Kernel *k, const ScoreFunction *function);
// The key may be past the last one, and the result then means nothing. Floats come back as f32.
Val score_evaluate(Kernel *k, const ScoreFunction *function, Val score, Val key);

// After that, the derivative of the value by what is loaded from `bias`, or if NULL by the score.
Val score_slope(Kernel *k, const ScoreFunction *function, const Value *bias);

// As score_evaluate(), for a chunk's worth of adjacent keys, in place. Tensors that lie along the
// keys are read with wide loads.
void score_evaluate_run(Kernel *k, const ScoreFunction *function, Val *scores, int count,
                        Val first_key);

#endif
