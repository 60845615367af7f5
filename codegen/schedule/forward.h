// How an attention is cut into workgroups, waves and tiles.
#ifndef ATTN_CODEGEN_SCHEDULE_FORWARD_H
#define ATTN_CODEGEN_SCHEDULE_FORWARD_H

#include "codegen/schedule/lds_layout.h"
#include "codegen/schedule/problem.h"
#include "codegen/schedule/schedule.h"
#include "codegen/schedule/splits.h"

enum {
  DECODE_ROWS = 64, // up to here, memory is the limit
  LONE_WAVE_ROWS = 16,
  MAX_COMPUTE_UNITS = 4096,
};

// How V's tiles get into LDS. Only a wide head has a choice.
typedef enum ValueRoute {
  VALUES_BESIDE_KEYS,
  VALUES_IN_KEYS,    // V is the first columns of K, and reads of K's tile can transpose
  VALUES_FROM_KEYS,  // or else K's tile is transposed where it lies, between the two products
  VALUES_AFTER_KEYS, // there is no room for both, so V's tile then takes the place of K's
} ValueRoute;

// One forward kernel.
typedef struct Forward {
  const Problem *problem;
  Schedule schedule;
  Fragments fragments;
  bool is_decode;
  bool has_lone_waves; // in decode: see suits_lone_waves()
  bool joins_in_lds;   // batch-invariant wave groups keep their joined segments there
  ValueRoute value_route;
  int rows;                 // of a workgroup
  const Expr *packed_heads; // in its rows
  const Expr *head_sets;    // sets of packed heads
  const Expr *row_blocks;   // of a sequence, or if they are packed, of all as if they were one
  const Expr *splits;       // the most of a block's keys
  Splitting splitting;
  const Storage *out, *lse;   // the op's results; `lse` may be NULL
  const Storage *partial_out; // [1, slot, row, output_width], or NULL without a split
  const Storage *partial_sum; // [1, slot, row, 2]: the largest logit, and the sum under it
  int output_width;           // padded, as the accumulators have it
} Forward;

// Appends the launches that fill `out` and `lse`, which is as store_total() takes it.
bool lower_forward(Program *program, const Problem *problem, const Storage *out,
                   const Storage *lse);
int usual_read_lead(const Target *target, const Problem *problem);

#endif
