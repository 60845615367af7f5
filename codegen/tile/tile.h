// Many rows of a tensor, staged in LDS.
#ifndef ATTN_CODEGEN_TILE_TILE_H
#define ATTN_CODEGEN_TILE_TILE_H

#include "codegen/schedule/buffer_access.h"
#include "codegen/tile/formula.h"

// What a product with the tile is going to sum over.
typedef enum Contraction { OVER_COLUMNS, OVER_TOKENS } Contraction;

// In a matmul both factors are tiles, and the lanes read their own rows from the first.
typedef enum FactorRole { NO_FACTOR, FACTOR_OF_ROWS, FACTOR_OF_COLUMNS } FactorRole;

typedef struct Tile {
  const Tiling *tiling;
  HeadSlice slice;
  Contraction contraction;
  FactorRole role;
  int tokens, columns; // with padding
  bool holds_values;   // so no NaN may lie outside its range: a weight of 0 would not stop it
  bool is_transposed;  // in LDS, a row for each column
  LdsLayout layout;
  // NULL, or the token that products take as token 0. It has no bit in common with those they read.
  Val read_from;
  Val read_from_column; // likewise
  int lds_offset;       // added last to every address, where it costs no register
  // Each thread moves `passes` subtiles. A subtile is `runs` runs of `run_length` elements, which
  // lie along `run_axis` and are loaded `piece` at a time.
  int run_axis, run_length, runs, piece, passes;

  // How a range-checked buffer serves it, if one does; see BufferAccess.
  const Expr *buffer_stride, *in_page;
  int page_tokens;
  bool buffer_may_fail, is_scattered;
  Val first_thread; // of the wave

  // Of a computed tensor. If a buffer or the pages serve its main source, `slice` is of that.
  const Formula *formula;
  const MapSource *main;
  // Of the formula's main source, where a target without buffers loads it by address. Otherwise 0.
  Stretch stretch;
  RunPieces *fixed; // by source: those that are the same for the whole tile
} Tile;

// With `may_align`, runs may lie along the tokens, and tiles must start at tile_alignment().
Tile tile_create(const Tiling *t, HeadSlice slice, Contraction contraction, int tokens,
                 bool may_align);
// The same, with a buffer for more tensors. In return the caller looks up the pages, if the tile
// has `page_tokens`, and stages the tile by address wherever its `buffer_stride` turns out to be 0.
Tile tile_create_streamed(const Tiling *t, HeadSlice slice, Contraction contraction, int tokens,
                          bool may_align);
// With neither a buffer nor runs along the tokens.
Tile tile_create_by_address(const Tiling *t, HeadSlice slice, Contraction contraction, int tokens);
// Of a matmul. What it sums over comes out as zeros outside the tensor.
Tile tile_create_factor(const Tiling *t, HeadSlice slice, Contraction contraction, int tokens,
                        int columns, FactorRole role);
// Lets two tiles of one tensor, whose runs are whole chunks, be one copy in LDS.
void tiles_share_layout(Tile *by_columns, Tile *by_tokens);
// Makes a copy of a tile count from fresh_thread(), by a tiling that the caller keeps for it.
void tile_afresh(Tile *tile, Tiling *afresh);
int tile_alignment(const Tile *tile);
int tile_bytes(const Tile *tile);

// The tokens that may be read. Others in a tile come out as zeros or as copies of these.
typedef struct TokenRange {
  Val begin, end;
  bool tiles_may_start_early;
  // With `page_tokens`: what tile_page_address() gave, and the first lane that asked about this
  // tile.
  Val pages, page_lane;
} TokenRange;

// Of the page that this wave moves, or of each of its tokens. So many adjacent lanes must ask about
// one tile, and the others may ask about others.
int tile_page_lanes(const Tile *tile);
Val tile_page_address(const Tile *tile, Val first_token, TokenRange range);

// Variables that hold a thread's share of a tile on its way from memory to LDS.
Val *tile_registers(const Tile *tile);
void tile_fetch(const Tile *tile, Val *registers, Val first_token, TokenRange range);
// Registers for tile_commit(), from the first columns of another tile that is in LDS.
const Val *tile_reread(const Tile *tile, const Tile *from, Val lds);
// The same, from those of a fetch with the same tokens.
const Val *tile_compute(const Tile *tile, Val *registers, Val first_token, TokenRange range);
void tile_commit(const Tile *tile, const Val *registers, Val lds);
// A run along the tokens may reach outside the range. With pages, the fetch leaves it to the caller
// to clear that part before the commit, and so does not wait for its own loads.
bool tile_needs_clearing(const Tile *tile);
void tile_clear_outside(const Tile *tile, const Val *registers, Val first_token, TokenRange range);
// In place of a fetch and a commit, a load straight into LDS. It is complete after await_copies()
// and a barrier(), and until then the workgroup reads only other parts of LDS.
bool tile_can_be_copied(const Tile *tile);
void tile_copy(const Tile *tile, Val lds, Val first_token, TokenRange range);
// Also in their place, and slow, but it takes any stride.
void tile_stage_by_address(const Tile *tile, Val lds, Val first_token, TokenRange range);

// A descriptor of the tile's tokens that are in range, for a tile with a `buffer_stride`.
Val describe_buffer(const Tile *tile, Val first, TokenRange range);

// Internal to the tile operations: the address of an element, and a lane's read of an operand.
Val lds_address(const Tile *tile, Val lds, const Expr *row, const Expr *column);
Val swizzle_of_row(const Tile *tile, Val row);
LdsAccess tile_read_access(const Tile *tile, int first_token, int block, int chunk);

#endif
