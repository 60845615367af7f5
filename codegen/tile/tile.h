// The operations that attention kernels are built from. Tensors are [batch, head, token, column].
//
// Operands travel as 32-bit words, each two 16-bit elements or one f32.
#ifndef ATTN_CODEGEN_TILE_TILE_H
#define ATTN_CODEGEN_TILE_TILE_H

#include "codegen/emit/vendor.h"
#include "codegen/schedule/lds_layout.h"
#include "codegen/schedule/problem.h"

enum { INDEX_TOKEN = INDEX_FIRST_FREE, INDEX_FIRST_UNTILED };
enum { CHUNK_WORDS = CHUNK_BYTES / 4 };

// What all tile operations of a kernel share.
typedef struct Tiling {
  Kernel *k;
  Fragments fragments;
  Fragments outputs; // of a product over tokens, whose results only go to memory
  int threads;
  const Expr *thread;
} Tiling;

Tiling tiling_create(Kernel *k, Fragments fragments, int threads);

// One head of a tensor.
typedef struct Sheet {
  const Storage *storage;
  const Expr *batch, *head;
} Sheet;

const Expr *sheet_offset(Kernel *k, const Sheet *sheet, Val token, const Expr *column);

// A lane's own row, in registers.

// Its number in the workgroup.
const Expr *lane_row(const Tiling *t);
// For each element of a fragment, whether its condition holds in some row of the wave.
Val *in_any_row(const Tiling *t, const Val *conditions, int count);
// A wave's vote goes into LDS, 4 bytes for each, and all can read the outcome after a barrier.
void cast_vote(const Tiling *t, Val votes, Val condition);
Val any_vote(const Tiling *t, Val votes);
// Its fragment as an operand, padded with zeros.
Val *row_load(const Tiling *t, const Sheet *sheet, Val token);
// Stores columns `first` to `first + width` from a fragment of `outputs`, or zeros where `is_zero`.
void row_store(const Tiling *t, const Sheet *sheet, Val token, const Expr *first, int width,
               const Val *elements, Val is_zero);
// `count` f32 values as words of that type, to nearest even. 64-bit types take two words each.
Val *pack_words(Kernel *k, Element element, const Val *values, int count);
// A run of words from `offset` on, stored `run` elements at a time while `column` is below `width`.
void store_run(Kernel *k, const Sheet *sheet, Val token, const Expr *first, const Expr *column,
               int width, const Val *words, int count);

// How far along the row the round's first element lies.
Val round_position(const Tiling *t, const ElementLoop *loop);

// Many rows, staged in LDS.

typedef enum Contraction { OVER_COLUMNS, OVER_TOKENS } Contraction;

typedef struct Tile {
  const Tiling *tiling;
  Sheet sheet;
  Contraction contraction;
  int tokens, columns; // with padding
  bool is_transposed;  // in LDS, a row for each column
  LdsLayout layout;
  // Each thread moves `passes` patches. A patch is `runs` runs of `run_length` elements, which lie
  // along `run_axis` and are loaded `piece` at a time.
  int run_axis, run_length, runs, piece, passes;

  const Expr *buffer_stride; // bytes between tokens, or NULL when no range-checked buffer serves
} Tile;

// With `may_align`, runs may lie along the tokens, and tiles must start at tile_alignment().
Tile tile_create(const Tiling *t, Sheet sheet, Contraction contraction, int tokens, bool may_align);
int tile_alignment(const Tile *tile);
int tile_bytes(const Tile *tile);

// The tokens that may be read. Others in a tile come out as zeros or as copies of these.
typedef struct TokenRange {
  Val begin, end;
  bool tiles_may_start_early;
} TokenRange;

// Variables that hold a thread's share of a tile on its way from memory to LDS.
Val *tile_registers(const Tile *tile);
void tile_fetch(const Tile *tile, Val *registers, Val first_token, TokenRange range);
void tile_commit(const Tile *tile, const Val *registers, Val lds);
// In place of those three, a load straight into LDS. It is complete after await_copies() and a
// barrier(), and until then the workgroup reads only other parts of LDS.
bool tile_can_be_copied(const Tile *tile);
void tile_copy(const Tile *tile, Val lds, Val first_token, TokenRange range);

// A tile whose tokens are the lanes' own rows, for a product that contracts over them. A wave
// writes its rows modulo `tokens`, as operands of 16-bit elements that are not replicated.
Tile exchange_create(const Tiling *t, int tokens, int columns);
void exchange_write(const Tile *tile, Val lds, const Val *words);

// A descriptor of the tile's tokens that are in range, for a tile with a `buffer_stride`.
Val describe_buffer(const Tile *tile, Val first, TokenRange range);

// Internal to the tile operations: the address of an element, and a lane's read of an operand.
Val lds_address(const Tile *tile, Val lds, const Expr *row, const Expr *column);
Val swizzle_of_row(const Tile *tile, Val row);
LdsAccess tile_read_access(const Tile *tile, int first_token, int block, int chunk);
// `count` elements as a vector of words, loaded `piece` at a time.
Val join_pieces(Kernel *k, const Val *pieces, int count);

// Products. A result is an array of accumulators, each a vector of `fragments.accumulated`.

int accumulator_count(const Tiling *t, int length);
Val *zero_accumulators(const Tiling *t, int length);
Val *accumulator_variables(const Tiling *t, int length); // which start at zero
void scale_accumulators(const Tiling *t, const Val *variables, int length, Val factor);
// The fragment that accumulators for `length` rows hold.
Val *accumulated_elements(const Tiling *t, const Val *accumulators, int length);
// A fragment of a result as the operand of the next product.
Val *operand_of(const Tiling *t, const Val *elements, int length);
// Words that are all ones where a fragment's condition holds, laid out as that operand.
Val *operand_mask(const Tiling *t, const Val *conditions, int length);
int operand_words(const Tiling *t, int length);

// Adds the product of `tokens` tokens of the tile with the lane's operand. Over columns that gives
// a row for each token, and over tokens one for each column. `mask`, if not NULL, is ANDed into the
// tile.
void tile_multiply(const Tile *tile, Val lds, int first_token, int tokens, const Val *operand,
                   const Val *mask, Val *accumulators);
void multiply_on_vector_unit(const Tile *tile, Val lds, int first_token, int blocks, int words,
                             const Val *operand, const Val *mask, Val *accumulators);

#endif
