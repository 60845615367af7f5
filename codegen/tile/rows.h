// Which rows a workgroup has, and which keys they see.
#ifndef ATTN_CODEGEN_TILE_ROWS_H
#define ATTN_CODEGEN_TILE_ROWS_H

#include "codegen/schedule/forward.h"
#include "codegen/tile/tile.h"

enum { INDEX_KEY_HEAD = INDEX_FIRST_UNTILED, INDEX_SPLIT };

typedef struct Span {
  Val begin, end;
} Span;

// A hull starts as empty_span(), and a span without tokens adds nothing to it.
Span empty_span(Kernel *k);
Span widen(Kernel *k, Span hull, Span span);
// An empty hull comes back as a span from 0 to 0.
Span hull_of_lanes(Kernel *k, Span own, int lanes);

// Returns which of its stream's blocks workgroup `number` takes. Those with low numbers start
// first.
Val deal_workgroup(Kernel *k, Val number, const Expr *streams, const Expr *blocks, Val *stream);

// One side of packed sequences, cut into packed_block_count() blocks.
typedef struct Packing {
  const Storage *starts;
  const Expr *tokens, *rows_per_token;
  int block_rows;
} Packing;

typedef struct Stretch {
  Span tokens;
  Val is_outside; // of every sequence
} Stretch;

// Finds a block's sequence by bisection, binds it as the batch, and counts the block from there.
Stretch find_stretch(Kernel *k, const Packing *packing, Val *block);
// The tokens of the sequence that is bound.
Span sequence_span(Kernel *k, const Storage *starts, const Expr *tokens);

typedef struct RowBlock {
  const Forward *forward;
  Val head_set;
  Val first_row, row_count;   // the count is the sequence's, and the block may pass its end
  Val first_query, first_key; // tokens at which a packed sequence starts
  Val is_outside;             // of every packed sequence; NULL when nothing is packed
  Val split;
  const Expr *split_index;
  Val row;     // the lane's; past the end, the last one again
  Val has_row; // false for those
  Val wave_has_rows;
  Val query_token;
} RowBlock;

// Binds the score region's index variables, but for the key, to the lane's row.
RowBlock locate_rows(Kernel *k, const Forward *forward);
Sheet query_sheet(Kernel *k, const Problem *problem, const Storage *storage);
Sheet key_sheet(Kernel *k, const Problem *problem, const Storage *storage);

// For each range of the set, the lane's own keys.
void row_spans(Kernel *k, const KeySet *set, Span *spans);
// As many disjoint spans, which hold the keys of this split that some row of the block may see.
void block_spans(Kernel *k, const RowBlock *block, const KeySet *set, Span *spans);
// The hull of what the wave's rows see, given their own spans cut to one of the block's.
Span wave_span(Kernel *k, const RowBlock *block, const KeySet *set, const Span *own);
// Whether a block's span may hold a key that none of its rows sees.
bool keys_may_have_holes(const Problem *problem, const KeySet *set, bool spans_heads);

#endif
