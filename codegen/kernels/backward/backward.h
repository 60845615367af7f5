// What the files of the main stage share.
#ifndef ATTN_CODEGEN_KERNELS_BACKWARD_BACKWARD_H
#define ATTN_CODEGEN_KERNELS_BACKWARD_BACKWARD_H

#include "codegen/schedule/backward.h"
#include "codegen/tile/rows.h"

// A workgroup of DqDkDv. Tokens are counted within the sequence.
typedef struct Share {
  const Backward *backward;
  const Role *role;
  const Tiling *tiling;
  Val starts[2], counts[2]; // of the sequence's queries and keys
  Val is_outside;           // of every packed sequence; NULL when the own side is not packed
  Val first_row, row;       // the block's, and the lane's, which may be past the end
  Val first_head, head_count;
} Share;

// Binds the batch, the counts and both heads.
Share locate_share(const Tiling *t, const Backward *backward, const Role *role, Val number);
// The hull of the other side's tokens that meet the block.
Span share_reach(const Share *share);
// The queries that see all of the wave's keys for sure, if they are known to be one span.
bool share_full_queries(const Share *share, Span *queries);
// A token of one side, brought inside the sequence.
Val share_clamp(const Share *share, int side, Val token);

Val load_of_query(const Share *share, const Storage *storage, Val query, int column);

// Of one query. Its weights are exp2((logit - peak) * log2(e) + offset). A log-sum-exp serves as
// the peak, with no offset.
typedef struct Statistics {
  Val of[STATISTIC_COUNT];
} Statistics;

// Loading is apart from settling, so that the loads can be in flight meanwhile.
Statistics statistics_load(const Share *share, Val query);
Statistics statistics_settle(const Share *share, Statistics loaded);
// Whether finite fills hide all of the row, so that it takes the hidden keys after all.
Val statistics_show_fill(const Share *share, Statistics statistics);

// dQ from the owners of keys. A step's dS goes through LDS, and comes back with a lane to each
// column of dQ, so that the atomics of a wave are adjacent.
typedef struct QueryAdder {
  const Share *share;
  Tile tile; // the keys that one wave contracts over
  Val lds;
  int count; // of the columns of a lane
  const Expr **columns;
  Val **keys;
} QueryAdder;

// Loads K, and writes zeros for a step before the first.
QueryAdder adder_create(const Share *share, Val lds);
Val *adder_multiply(const QueryAdder *adder);
// Adds the products, times `scale`, to the bound head's queries from `query` on.
void adder_add(const QueryAdder *adder, const Val *products, Val query, Val scale);

// A weight of 0 does not stop a NaN in a key that no row sees. One that a row does see has made
// that row's dS NaN already.
Val clear_non_finite(Kernel *k, Element element, Val words);

#endif
