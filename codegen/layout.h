// Where the elements of a tile sit: in the lanes of a wave, in LDS, and in memory. No LLVM is
// involved.
#ifndef ATTN_CODEGEN_LAYOUT_H
#define ATTN_CODEGEN_LAYOUT_H

#include "codegen/program.h"

enum { AXIS_BATCH, AXIS_HEAD, AXIS_TOKEN, AXIS_COLUMN, AXIS_COUNT };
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

enum { SWIZZLED_ROW_BITS = 5 };

// Rows without padding. Each row's chunks are shuffled within spans: for every set bit of the row,
// that bit's mask is XORed into the chunk's number.
typedef struct LdsLayout {
  int element_bytes, pitch;
  int span; // chunks; a power of two
  int masks[SWIZZLED_ROW_BITS];
} LdsLayout;

// One LDS instruction. The row and column read only the thread's index.
typedef struct LdsAccess {
  const Expr *row, *column;
  int bytes;
  bool is_write;
} LdsAccess;

// Finds the masks that give these accesses the fewest bank conflicts. The write comes last.
LdsLayout lds_layout(const Target *target, int columns, int element_bytes,
                     const LdsAccess *accesses, int count);
int lds_swizzle(const LdsLayout *layout, int row);

// How many elements, up to `most`, always lie together and aligned along an axis. A power of two.
int storage_run(ExprPool *pool, const Storage *storage, int axis, int most);
// The same for any offset, along an index variable that runs up to `extent`.
int offset_run(ExprPool *pool, const Expr *offset, int index, const Expr *extent, int most);
// The step from one index to the next along an axis, or 0 unless it is the same everywhere.
const Expr *storage_stride(ExprPool *pool, const Storage *storage, int axis);

#endif
