// Which lanes of a wave hold which elements of a matrix.
#ifndef ATTN_CODEGEN_SCHEDULE_FRAGMENTS_H
#define ATTN_CODEGEN_SCHEDULE_FRAGMENTS_H

#include "codegen/schedule/target.h"

enum { CHUNK_BYTES = 16 };

enum { MAX_LANE_ROWS = 8 };
// For a wave group, the hardware itself reads the tiles. They are then rows of panels, each of
// which has 128 bytes for every token, and results come in the instruction's own order.
enum { PANEL_PITCH = 128, PANEL_ALIGNMENT = 1024, GROUP_ROWS = 64 };
enum { PANEL_CHUNKS = PANEL_PITCH / CHUNK_BYTES };
enum { PANEL_COLUMNS = PANEL_PITCH / 2 }; // of 16 bits

// A lane works on a few rows of its own: queries, say. Every product has those rows as one operand,
// so a softmax stays among the few lanes of a row, and a result is the next product's operand as it
// stands. Which lanes have which rows is up to the Matrix:
//
//                  own rows as B, size 32            own rows as A, size 8, two to a lane
//                  group 0   group 1                 group 0  group 1  group 2  group 3
//   row 0          lane 0    lane 32       rows 0, 8  lane 0   lane 1   lane 2   lane 3
//   row 1          lane 1    lane 33       rows 1, 9  lane 4   lane 5   lane 6   lane 7
//
// A lane's part of a row is a fragment: every `groups`-th chunk, starting at its own group's. With
// two groups and chunks of eight:
//
//   position in the row   0 .. 7    8 .. 15   16 .. 23   24 .. 31
//   group 0 has elements  0 .. 7              8 .. 15
//   group 1 has elements            0 .. 7               8 .. 15
//
// A chunk is usually 16 bytes, so that it is one load. For an operand that is a free choice, since
// any order of the contraction will do. For a result it is arranged by the order in which lanes
// read the rows of the tile: see operand_row().
typedef struct Fragments {
  const Matrix *matrix;
  int element_bytes;
  int chunk;          // elements in a chunk
  int groups;         // lanes that share a row of a result
  int operand_groups; // and of an operand: 1 when each lane holds all of it
  int accumulated;    // elements of a row that a lane has in one C
  int rows;           // of a lane, each `matrix->size` after the last
  int wave_rows;
  // Adjacent waves that have the same rows. Each takes its share of the columns, of K and of V.
  int shares;
  bool in_panels; // of a wave group
} Fragments;

// `stacked` instructions take each read of a tile, each with other rows.
Fragments fragments_of(const Target *target, const Matrix *matrix, int stacked);
Fragments group_fragments(const Target *target, Element element);
// The same, with chunks of 16 bytes, as loads have them whatever the order of the results.
Fragments as_loaded(const Fragments *fragments);
// A length rounded up, to be contracted over and to be a result.
int padded_depth(const Fragments *fragments, int length);
int padded_rows(const Fragments *fragments, int length);
// The same for the columns of a tensor, of which these give a wave's share.
int share_depth(const Fragments *fragments, int width);
int share_rows(const Fragments *fragments, int width);
// The first column of the thread's share.
const Expr *share_start(ExprPool *pool, const Fragments *fragments, const Expr *thread, int length);
// The position in the row of element `n` of group 0's fragment of a result.
int result_position(const Fragments *fragments, int n);
// What the thread's group adds to that.
const Expr *group_position(ExprPool *pool, const Fragments *fragments, const Expr *thread);
// The number in the workgroup of the thread's row `row`.
const Expr *own_row(ExprPool *pool, const Fragments *fragments, const Expr *thread, int row);
// The row of the tile to supply as row `m` of the first instruction. Later ones add
// result_position() of their first element.
const Expr *operand_row(ExprPool *pool, const Fragments *fragments, const Expr *m);

#endif
