// Where the elements of a tile lie in LDS.
#ifndef ATTN_CODEGEN_SCHEDULE_LDS_LAYOUT_H
#define ATTN_CODEGEN_SCHEDULE_LDS_LAYOUT_H

#include "codegen/schedule/fragments.h"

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

// Finds the masks that give these accesses the fewest bank conflicts. The write may be NULL.
LdsLayout lds_layout(const Target *target, int columns, int element_bytes, LdsAccess read,
                     const LdsAccess *write);
int lds_swizzle(const LdsLayout *layout, int row);

#endif
