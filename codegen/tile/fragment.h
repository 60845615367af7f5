// A lane's fragment of one of its own rows, between memory and registers.
#ifndef ATTN_CODEGEN_TILE_FRAGMENT_H
#define ATTN_CODEGEN_TILE_FRAGMENT_H

#include "codegen/tile/tiling.h"

// As an operand, padded with zeros.
Val *fragment_load(const Tiling *t, const HeadSlice *slice, Val token);
// The same for a product that contracts over columns.
Val *fragment_load_by_columns(const Tiling *t, const HeadSlice *slice, Val token);
// Where `is_wanted`, stores the first `width` columns from a fragment of `outputs`, or
// zeros where `is_zero`, which may be NULL. The whole wave takes part.
void fragment_store(const Tiling *t, const HeadSlice *slice, Val token, int width,
                    const Val *elements, Val is_zero, Val is_wanted);

// `count` f32 values as words of that type, to nearest even. 64-bit types take two words each.
Val *pack_words(Kernel *k, Element element, const Val *values, int count);
// Stores `count` elements from those words at `column`, as far as they are below `width`.
void store_run(Kernel *k, const HeadSlice *slice, Val token, const Expr *column, int width,
               const Val *words, int count);
// Loads of any one width, as a vector of words.
Val join_pieces(Kernel *k, const Val *pieces, int count);

#endif
