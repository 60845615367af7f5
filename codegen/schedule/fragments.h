// Which lanes of a wave hold which elements of a matrix.
#ifndef ATTN_CODEGEN_SCHEDULE_FRAGMENTS_H
#define ATTN_CODEGEN_SCHEDULE_FRAGMENTS_H

#include "codegen/schedule/target.h"

enum { CHUNK_BYTES = 16 };

// Every product is taken with the lane's own row (a query, say) as a column of B and C, so that a
// softmax stays inside the lane and a result is the next product's B as it stands.
//
// A lane holds a "fragment" of that row: every `groups`-th chunk of 16 bytes, starting at its own
// group's. For B that is a free choice, since any order of the contraction will do. For C it is
// arranged by the order in which lanes read the rows of A.
typedef struct Fragments {
  const Matrix *matrix;
  int element_bytes;
  int chunk;          // elements in a chunk
  int groups;         // lanes that share a row of a result
  int operand_groups; // and of an operand: 1 when each lane holds all of it
  int accumulated;    // elements of one C in a lane
} Fragments;

Fragments fragments_of(const Target *target, const Matrix *matrix);
// A length rounded up, to be contracted over and to be a result.
int padded_depth(const Fragments *fragments, int length);
int padded_rows(const Fragments *fragments, int length);
// The position in the row of element `n` of group 0's fragment of a result.
int result_position(const Fragments *fragments, int n);
// What the thread's group adds to that.
const Expr *group_position(ExprPool *pool, const Fragments *fragments, const Expr *thread);
// The row to read as row `m` of the first A. Later ones add result_position() of their first
// element.
const Expr *operand_row(ExprPool *pool, const Fragments *fragments, const Expr *m);

#endif
