// A tile that lanes fill with their own rows, so that a product can contract over the lanes.
#include "codegen/tile/tile.h"

// Where element n of the fragment of that row goes.
static LdsAccess write_access(const Tile *tile, int row, int n) {
  const Tiling *t = tile->tiling;
  const Fragments *f = &t->fragments;
  ExprPool *pool = t->k->exprs;
  const Expr *token = expr_mod(pool, lane_row(t, row), expr_constant(pool, tile->tokens));
  const Expr *column = expr_offset(pool, group_position(pool, f, t->thread), result_position(f, n));
  return tile->is_transposed ? (LdsAccess){column, token, f->element_bytes, true}
                             : (LdsAccess){token, column, CHUNK_BYTES, true};
}

Tile transposer_create(const Tiling *t, int tokens, int columns) {
  const Target *target = t->k->target;
  Tile tile = {.tiling = t,
               .contraction = OVER_TOKENS,
               .tokens = tokens,
               .columns = columns,
               .is_transposed = !target->transposing_read_bytes};
  const LdsAccess write = write_access(&tile, 0, 0);
  tile.layout =
      lds_layout(target, tile.is_transposed ? tokens : columns, t->fragments.element_bytes,
                 tile_read_access(&tile, 0, 0, 0), tile.is_transposed ? NULL : &write);
  return tile;
}

static void write_row(const Tile *tile, Val lds, int row, const Val *words) {
  Kernel *k = tile->tiling->k;
  const Fragments *f = &tile->tiling->fragments;
  for (int n = 0; n < tile->columns / f->groups; n += tile->is_transposed ? 1 : f->chunk) {
    LdsAccess access = write_access(tile, row, n);
    Val value =
        tile->is_transposed
            ? resize(k, LLVMBuildLShr(k->builder, words[n / 2], int32(k, n % 2 * 16), ""), k->i16)
            : gather_vector(k, words + n / 2, CHUNK_WORDS);
    store(k, value, lds_address(tile, lds, access.row, access.column), access.bytes);
  }
}

void transposer_write(const Tile *tile, Val lds, Val *const *operands) {
  for (int row = 0; row < tile->tiling->fragments.rows; row++)
    write_row(tile, lds, row, operands[row]);
}
