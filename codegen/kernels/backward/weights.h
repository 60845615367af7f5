// From a step's scores and dP to its P and dS.
#ifndef ATTN_CODEGEN_KERNELS_BACKWARD_WEIGHTS_H
#define ATTN_CODEGEN_KERNELS_BACKWARD_WEIGHTS_H

#include "codegen/kernels/backward/backward.h"
#include "codegen/tile/score.h"

typedef struct Weigher {
  const Share *share;
  int per_lane; // elements of a step
  ScoreFunction logit;
  Predicates predicates;
  // What the sums over dS and over P must still be multiplied by. Keeping a constant slope out of
  // dS keeps it clear of f16's lower limit.
  Val scales[2];
  bool defers_slope;
  Val dropout_factor;
  bool knows_full_queries;
  Span full_queries;
  Val *mask, was_edge; // variables, from the last step
  Val statistics;      // in LDS, for the owners of keys
  Statistics own;      // for the owners of queries
} Weigher;

// The other side's tokens from `first` on, in the bound head.
typedef struct Step {
  Val first;
  Val *mask; // as an operand: all ones where the query sees the key
} Step;

Weigher weigher_create(const Share *share, Val lds);
// Each wave keeps its own copy of the statistics of a step's queries.
Statistics weigher_fetch(const Weigher *weigher, Val first);
void weigher_commit(const Weigher *weigher, Statistics fetched);

// Branches, so that the rest of the step need not.
Step step_begin(const Weigher *weigher, Val first);
// Sets elements[0] to dS, if `of_weights` gives dP, and elements[1] to P.
void step_weigh(const Weigher *weigher, Step step, const Val *scores, const Val *of_weights,
                Val **elements);
// Either of them, masked, as the operand of a product. `scale` may be NULL.
Val *step_operand(const Weigher *weigher, Step step, const Val *elements, Val scale);

#endif
