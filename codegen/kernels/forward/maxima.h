// Keeps the running maximum of each of a lane's rows close enough to its logits.
#ifndef ATTN_CODEGEN_KERNELS_FORWARD_MAXIMA_H
#define ATTN_CODEGEN_KERNELS_FORWARD_MAXIMA_H

#include "codegen/kernels/forward/weights.h"

// Whether this lane needs raise_maxima() before those logits, a fragment for each row, are weighed.
Val is_outgrown(const Weights *weights, Val *const *logits);
// For the logits that were last prepared.
void raise_maxima(const Weights *weights);
// Makes the output follow the running maximum, and a change of segment; see `owes_decay`.
void weights_pay_decay(const Weights *weights);

#endif
