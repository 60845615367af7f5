// What a score region computes when the truth of each atom is given.
#ifndef ATTN_PASSES_MASKS_OUTCOME_H
#define ATTN_PASSES_MASKS_OUTCOME_H

#include "passes/masks/predicate.h"

// A float that is not known exactly is taken as an ordinary number, such as a score or a bias, plus
// an offset from `low` to `high`. A fill shows as a very negative offset.
typedef struct Outcome {
  bool is_exact;
  Scalar value;
  double low, high;
  int source; // the slot of the first value that it is sure to equal
} Outcome;

// Sets an outcome for each slot.
void evaluate_region(const Predicates *p, unsigned assignment, Outcome *outcomes);

#endif
