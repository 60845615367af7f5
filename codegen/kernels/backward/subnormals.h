// Some matrix units read an f16 subnormal as 0, and ordinary gradients are that small. There, dO, P
// and dS are multiplied by powers of two on their way into a product, and its sums are divided
// again.
//
// P is at most 1, and dO's size is known from the first stage. dS has no such bound, so its scale
// starts high, and falls for the whole workgroup whenever one of its values would overflow.
#ifndef ATTN_CODEGEN_KERNELS_BACKWARD_SUBNORMALS_H
#define ATTN_CODEGEN_KERNELS_BACKWARD_SUBNORMALS_H

#include "codegen/kernels/backward/token_block.h"

// Makes a normal number of anything that f16 would not round to 0.
enum { SUBNORMAL_LIFT = 1 << 12 };
// A few of these bring that down to 1.
enum { SCALE_STEP = 8 };

// The factor for dO, over these queries of the workgroup's heads.
Val output_gradient_scale(const TokenBlock *block, Range queries);
// Of one word of f16 values, or a vector of them.
Val scale_words(Kernel *k, Val words, Val scale);

// Tells the workgroup, by the next barrier, whether any of these f16 values is not finite.
void vote_on_overflow(const Tiling *t, Val votes, Val *const *operands, int count);

#endif
