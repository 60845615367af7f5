// Dropout of an attention's weights. ir/philox.h says which are kept.
#ifndef ATTN_CODEGEN_TILE_DROPOUT_H
#define ATTN_CODEGEN_TILE_DROPOUT_H

#include "codegen/tile/tiling.h"

// What a kept weight is multiplied by, or NULL when the attention has no dropout.
Val dropout_factor(Kernel *k, const Problem *problem);
// The random words that serve this query and key, in the batch and the head of `row`.
Val *dropout_draw(Kernel *k, const Problem *problem, const Indices *row, Val query, Val key);
Val dropout_keeps(Kernel *k, const Problem *problem, const Val *words, Val query);

// Sets keeps[r] to the same, for the fragment of the lane's row r over `count` keys from
// `first_key` on. With `shares_draws`, the wave's rows are consecutive queries of one head, from a
// multiple of their number, and its lanes share out the draws.
void dropout_fragments(const Tiling *t, const Problem *problem, const Indices *rows, Val first_key,
                       int count, bool shares_draws, Val **keeps);

#endif
