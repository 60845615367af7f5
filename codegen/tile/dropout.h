// Dropout of an attention's weights. ir/philox.h says which are kept.
#ifndef ATTN_CODEGEN_TILE_DROPOUT_H
#define ATTN_CODEGEN_TILE_DROPOUT_H

#include "codegen/schedule/forward.h"
#include "codegen/tile/tile.h"

// What a kept weight is multiplied by, or NULL when the attention has no dropout.
Val dropout_factor(Kernel *k, const Problem *problem);
// The random words that serve this query and key, in the batch and head that are bound.
Val *dropout_draw(Kernel *k, const Problem *problem, Val query, Val key);
Val dropout_keeps(Kernel *k, const Problem *problem, const Val *words, Val query);

// The same for a lane's fragment of `count` keys from `first_key` on. With `shares_square`, the
// wave's rows are queries of one head that lie in one square, and its lanes share out the draws.
Val *dropout_row(const Tiling *t, const Problem *problem, Val query, Val first_key, int count,
                 bool shares_square);

#endif
