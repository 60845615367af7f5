// An attention op as its kernels see it. Tensors are [batch, head, token, column].
#ifndef ATTN_CODEGEN_SCHEDULE_PROBLEM_H
#define ATTN_CODEGEN_SCHEDULE_PROBLEM_H

#include "codegen/schedule/program.h"

enum { AXIS_BATCH, AXIS_HEAD, AXIS_TOKEN, AXIS_COLUMN, AXIS_COUNT };
enum { MAX_HEAD_DIM = 256 };

// An attention op's sizes and bounds. Heads that share K and V can be laid side by side in the rows
// of a matrix tile, so a "row" is a query of one head.
typedef struct Problem {
  const Op *op;
  Element element;
  int head_dim, value_dim;
  const Expr *batch, *heads, *group, *queries, *keys;
  const Storage *q, *k, *v;
  const Storage *query_starts, *key_starts;
  const Expr *indices[SCORE_INDEX_COUNT];
  KeySet visible, certain;
  bool is_exact;    // only the masks can hide a key
  int matrix_size;  // that the forward kernels must use, or 0
  double weak_fill; // the finite fill nearest 0, or -inf when a row never needs one
} Problem;

bool problem_describe(Program *program, const Op *op, Problem *problem);

static inline bool problem_sees_all(const Problem *problem) {
  return !problem->query_starts && expr_equals(problem->certain.begin[0], 0) &&
         problem->certain.end[0] == problem->keys;
}

static inline int problem_widest_dim(const Problem *problem) {
  return problem->head_dim > problem->value_dim ? problem->head_dim : problem->value_dim;
}

bool bounds_read(const KeySet *set, int index);
const Expr *packed_block_count(ExprPool *pool, const Problem *problem, const Expr *rows,
                               int block_rows);

#endif
