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
  int panel_bytes; // 0 unless the tile is cut into panels, which then have the pitch
} LdsLayout;

// One LDS instruction. The row and column read only the thread's index.
typedef struct LdsAccess {
  const Expr *row, *column;
  int bytes;
  bool is_write;
} LdsAccess;

enum { MAX_LAYOUT_ACCESSES = 3 };

// Finds the masks that give these accesses the fewest bank conflicts. A write comes last.
LdsLayout lds_layout(const Target *target, int columns, int element_bytes,
                     const LdsAccess *accesses, int count);
// The one that the hardware reads, for a wave group.
LdsLayout panel_layout(int tokens);
int lds_swizzle(const LdsLayout *layout, int row);

#endif
