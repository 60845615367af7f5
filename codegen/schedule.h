// How an attention is cut into workgroups, waves and tiles. No LLVM is involved.
#ifndef ATTN_CODEGEN_SCHEDULE_H
#define ATTN_CODEGEN_SCHEDULE_H

#include "codegen/layout.h"

enum {
  MAX_HEAD_DIM = 256,
  MAX_TILE_KEYS = 128,
  MAX_SPLITS = 1024,
  MIN_SPLIT_KEYS = 256,
  MAX_COMPUTE_UNITS = 4096,
};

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

// The choices that `--schedule` can override.
typedef struct Schedule {
  int matrix_size;
  int waves;
  int tile_keys; // staged in LDS at a time
  int step_keys; // in one round of the online softmax
  int stages;    // copies of the tiles in LDS
  int skew;      // 1: a step's softmax runs beside the next step's first product
  int direct;    // 1: tiles are loaded straight into LDS, where the target and the layout allow
  int waves_per_simd;
  int read_lead; // matrix instructions between an LDS read and its use; 0 leaves the order to LLVM
} Schedule;

// One forward kernel.
typedef struct Forward {
  const Problem *problem;
  Schedule schedule;
  Fragments fragments;
  bool is_decode;
  int rows;                   // of a workgroup
  const Expr *packed_heads;   // in its rows
  const Expr *head_sets;      // sets of packed heads, over the batch unless it is packed
  const Expr *row_blocks;     // for each of those
  const Expr *splits;         // of each row block's keys
  const Storage *out, *lse;   // the op's results; `lse` may be NULL
  const Storage *partial_out; // [B, H, Sq, splits * partial_width], or NULL without a split
  const Storage *partial_sum; // [B, H, Sq, splits * 2]: the largest logit, and the sum under it
  int partial_width;
} Forward;

bool bounds_read(const KeySet *set, int index);

bool problem_describe(Program *program, const Op *op, Problem *problem);
const Expr *packed_block_count(ExprPool *pool, const Problem *problem, const Expr *rows,
                               int block_rows);
// Appends the launches that fill `out` and `lse`, which is as store_total() takes it.
bool lower_forward(Program *program, const Problem *problem, const Storage *out,
                   const Storage *lse);
int usual_read_lead(const Target *target, const Problem *problem);
// Applies text such as "waves=4,tile=32", which may be NULL.
bool schedule_override(Context *context, const char *text, Schedule *schedule);
void schedule_print(Text *text, const Schedule *schedule);
int forward_lds_bytes(const Forward *forward);

void emit_forward(Kernel *k, const Launch *launch);

// The merge gives a wave this many columns of a row.
enum { MERGE_COLUMNS = 16 };
void emit_merge(Kernel *k, const Launch *launch);

#endif
