// The kernels of an attention's gradient, in Composable Kernel's three stages:
//   OGradDotO  each row's mean, dO . O; it also clears what the next stage adds to
//   DqDkDv     with P = exp(logit - LSE) and dS = P * (dO V^T - mean) * d logit / d score:
//              dV = P^T dO, dK = dS^T Q, and in f32, dQ = dS K
//   ConvertDQ  rounds dQ to its type
#ifndef ATTN_CODEGEN_BACKWARD_BACKWARD_H
#define ATTN_CODEGEN_BACKWARD_BACKWARD_H

#include "codegen/rows.h"

enum { BACKWARD_THREADS = 256, MAX_ROLES = 3 };

// What some workgroups of DqDkDv do. Each owns a block of one side's tokens, a lane to each, and
// walks the other side's in steps. The two sides are alike but for where the softmax runs.
typedef struct Role {
  int side;                       // ATTENTION_K or ATTENTION_Q
  bool wants[2];                  // dK and dV; or dQ alone
  bool adds_to_dq;                // owning keys, with atomics
  const Expr *head_sets, *blocks; // as in Forward
} Role;

// Whether the role needs S, or dP. dV alone needs no dP.
static inline bool role_multiplies(const Role *role, int pair) {
  return pair == 0 || role->wants[0];
}

typedef struct Backward {
  const Problem *problem;
  Fragments fragments;
  int rows, step; // tokens that a workgroup owns, and that it takes at a time
  int role_count;
  Role roles[MAX_ROLES];
  const Storage *gradient, *output;
  const Storage *totals; // of each row: the log-sum-exp, or else a peak and the sum under it
  const Storage *means, *query_sums;
  const Storage *magnitudes; // of each row, the largest in dO; NULL unless subnormals.h applies
  const Storage *results[MAX_OP_RESULTS];
} Backward;

static inline bool problem_sees_all(const Problem *problem) {
  return !problem->query_starts && expr_equals(problem->certain.begin[0], 0) &&
         problem->certain.end[0] == problem->keys;
}

// Byte offsets. A tile that the role does not use takes no room.
typedef struct RoleLds {
  int by_columns[2], by_tokens[2], statistics, exchange, votes, bytes;
} RoleLds;

enum { STATISTIC_PEAK, STATISTIC_MEAN, STATISTIC_OFFSET, STATISTIC_COUNT };

static inline bool keeps_sums(const Backward *backward) {
  return expr_equals(backward->totals->type->dims[AXIS_COLUMN], 2);
}

RoleLds role_lds(const Target *target, const Backward *backward, const Role *role);

void backward_explain(Text *text, const Backward *backward);

// OGradDotO and ConvertDQ give a wave this many rows.
enum { ROWS_PER_WAVE = 8 };
void emit_ograd_dot_o(Kernel *k, const Launch *launch);
void emit_dqdkdv(Kernel *k, const Launch *launch);
void emit_convert_dq(Kernel *k, const Launch *launch);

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
