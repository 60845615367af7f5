// An attention op as its kernels see it. Tensors are [batch, head, token, column].
#ifndef ATTN_CODEGEN_SCHEDULE_PROBLEM_H
#define ATTN_CODEGEN_SCHEDULE_PROBLEM_H

#include "codegen/schedule/fragments.h"
#include "codegen/schedule/gates.h"
#include "codegen/schedule/program.h"

// An attention op's sizes and bounds. Heads that share K and V can be laid side by side in the rows
// of a matrix tile, so a "row" is a query of one head.
typedef struct Problem {
  const Op *op;
  ExprPool *exprs;
  Element element; // in which it is multiplied
  // With 8-bit products, what rounding takes from a weight is multiplied too. That is as exact as
  // bf16, which the graph has asked for.
  bool adds_residual;
  int head_dim, value_dim;
  const Expr *batch, *heads, *group, *queries, *keys;
  const Storage *q, *k, *v;
  const Storage *query_starts, *key_starts;
  const Expr *indices[SCORE_INDEX_COUNT];
  KeySet visible, certain;
  bool is_invariant; // see codegen/kernels/forward/segments.h
  // Such a kernel may be of wave groups in another graph, and so every loop takes their steps, and
  // their order of the keys.
  bool rounds_as_groups;
  bool is_exact; // only the masks can hide a key
  // Those of a gradient, whose own forward kernels must multiply as it does. Otherwise NULL.
  const Fragments *fragments;
  double weak_fill; // the finite fill nearest 0, or -inf when a row never needs one
  // Set by tile_map_attach(). Without a map, there are no gates.
  Gates gates;
  struct TileMap *map;
  bool is_repair; // its kernel redoes the rows that a loop with wave groups has left as NaN
} Problem;

bool problem_describe(Program *program, const Op *op, Problem *problem);
bool problem_may_split(const Program *program, const Problem *problem);

// V is the first columns of K, as in latent attention.
bool problem_values_lie_in_keys(const Problem *problem);

static inline bool problem_sees_all(const Problem *problem) {
  return !problem->query_starts && expr_equals(problem->certain.begin[0], 0) &&
         problem->certain.end[0] == problem->keys;
}

static inline int problem_widest_dim(const Problem *problem) {
  return problem->head_dim > problem->value_dim ? problem->head_dim : problem->value_dim;
}

// One wave has no room for a whole row of Q and of the output.
static inline bool problem_is_wide(const Problem *problem) {
  return problem_widest_dim(problem) > 256;
}

// Whether each row of the tensor can be moved 16 aligned bytes at a time.
bool rows_are_chunks(ExprPool *pool, const Storage *storage);
bool problem_fits_wave_groups(const Program *program, const Problem *problem);

bool bounds_read(const KeySet *set, int index);
bool bounds_read_tensors(const KeySet *set);
// The index variables that differ from one row of a block to another, as bits.
uint32_t row_indices(bool spans_heads);
// Whether the cover of a block's rows may hold a key that none of them sees.
bool keys_may_have_holes(const Problem *problem, const KeySet *set, bool spans_heads);
// The same for all of a block's ranges together, under any mask.
bool reach_may_be_dirty(const Problem *problem);

const Expr *packed_block_count(ExprPool *pool, const Problem *problem, const Expr *rows,
                               int block_rows);

#endif
