// The sizes of a forward kernel that is built from wave groups. group_loop.h describes the kernel.
#ifndef ATTN_CODEGEN_SCHEDULE_GROUP_FORWARD_H
#define ATTN_CODEGEN_SCHEDULE_GROUP_FORWARD_H

#include "codegen/schedule/forward.h"

enum { INVARIANT_GROUP_KEYS = 64 }; // in a step, which the other loop must have room for

// Byte offsets. Q has a tile for each group, and K and V one for each stage.
typedef struct GroupLds {
  int query_bytes, key_bytes, value_bytes, turned_bytes; // of one tile
  int queries, keys, values, turned, joined, signals, bytes;
} GroupLds;

GroupLds group_lds(const Forward *forward);
// Of a tile of Q, K or V.
int panel_columns(const Storage *storage);
int panel_count(const Storage *storage);

// An 8-bit product cannot read a tile across its rows, so the loader turns each tile of V.
static inline bool turns_values(const Forward *forward) {
  return element_is_f8(forward->problem->element);
}

// A turned tile has so many more columns, all of one value, which add up the weights.
enum { SUM_COLUMNS = 8 };

// The matrix unit reads V straight from LDS, so no wave can clear it at hidden keys, and the loop
// makes no second pass. Where a row needs one it stores NaN, and the other loop then repairs it.
bool needs_repair(const Problem *problem);
bool suits_wave_groups(const Program *program, const Forward *forward);
void choose_for_wave_groups(Forward *forward);
// Brings the choices in line with one another, and with the LDS that there is.
void settle_wave_groups(const Target *target, Forward *forward);
// Fills in what differs from the other kernel's launch.
void describe_group_launch(Program *program, const Forward *forward, Launch *launch);

#endif
