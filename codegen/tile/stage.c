// Moves a tile from memory through registers into LDS, transposing it on the way if need be.
#include "codegen/tile/tile.h"

#include "codegen/tile/fragment.h"

enum { OUT_OF_RANGE = INT32_MIN, MAX_BUFFER_TILE_BYTES = 1 << 30 };

// Where a thread's subtile starts in the tile.
typedef struct Subtile {
  const Expr *token, *column;
  const Expr *number;
} Subtile;

static int extent(const Tile *tile, int axis) {
  return axis == AXIS_TOKEN ? tile->tokens : tile->columns;
}

static int other_axis(int axis) {
  return AXIS_TOKEN + AXIS_COLUMN - axis;
}

static int subtile_count(const Tile *tile) {
  return tile->tokens * tile->columns / (tile->runs * tile->run_length);
}

static int lesser(int a, int b) {
  return a < b ? a : b;
}

// Neighbouring lanes load neighbouring runs. When subtiles are turned, only 64 bytes go that way
// before lanes move across, which lets their writes to LDS fall in different banks.
static Subtile locate_subtile(const Tile *tile, int pass) {
  ExprPool *pool = tile->tiling->k->exprs;
  int along = extent(tile, tile->run_axis) / tile->run_length;
  int across = extent(tile, other_axis(tile->run_axis)) / tile->runs;
  int near = along, beside = 1;
  if (tile->runs > 1) {
    near = lesser(along & -along, 64 / (tile->run_length * tile->layout.element_bytes));
    beside = lesser(across & -across, 16 / near);
  }
  Subtile subtile = {.number =
                         expr_offset(pool, tile->tiling->thread, pass * tile->tiling->threads)};
  const int counts[] = {near, beside, along / near, across / beside};
  const int steps[] = {tile->run_length, tile->runs, near * tile->run_length, beside * tile->runs};
  const Expr *origin[] = {expr_constant(pool, 0), expr_constant(pool, 0)}, *rest = subtile.number;
  for (int n = 0; n < 4; n++) {
    const Expr *count = expr_constant(pool, counts[n]);
    origin[n % 2] =
        expr_add(pool, origin[n % 2], expr_scale(pool, expr_mod(pool, rest, count), steps[n]));
    rest = expr_div(pool, rest, count);
  }
  subtile.token = origin[tile->run_axis != AXIS_TOKEN];
  subtile.column = origin[tile->run_axis != AXIS_COLUMN];
  return subtile;
}

// Write `n` of a subtile.
static LdsAccess write_access(const Tile *tile, Subtile subtile, int n) {
  ExprPool *pool = tile->tiling->k->exprs;
  return (LdsAccess){
      .row = expr_offset(pool, tile->is_transposed ? subtile.column : subtile.token, n),
      .column = tile->is_transposed ? subtile.token : subtile.column,
      .bytes = (tile->runs > 1 ? tile->runs : tile->run_length) * tile->layout.element_bytes,
      .is_write = true};
}

static const Expr *buffer_stride(const Tile *tile) {
  const Kernel *k = tile->tiling->k;
  const Storage *storage = tile->slice.storage;
  const Expr *stride = storage_stride(k->exprs, storage, AXIS_TOKEN);
  int64_t most = MAX_BUFFER_TILE_BYTES / (tile->tokens * tile->layout.element_bytes);
  bool fits =
      program_keeps_within(k->program, stride, storage->type->dims[AXIS_COLUMN]->number, most);
  return k->target->has_buffers && fits &&
                 expr_equals(storage_stride(k->exprs, storage, AXIS_COLUMN), 1)
             ? expr_scale(k->exprs, stride, tile->layout.element_bytes)
             : NULL;
}

Tile tile_create(const Tiling *t, HeadSlice slice, Contraction contraction, int tokens,
                 bool may_align) {
  const Kernel *k = t->k;
  const Fragments *f = &t->fragments;
  int width = (int)slice.storage->type->dims[AXIS_COLUMN]->number;
  int chunk = CHUNK_BYTES / f->element_bytes;
  Tile tile = {
      .tiling = t,
      .slice = slice,
      .contraction = contraction,
      .tokens = tokens,
      .columns = contraction == OVER_COLUMNS ? padded_depth(f, width) : padded_rows(f, width),
      .layout.element_bytes = f->element_bytes,
      .run_axis = AXIS_COLUMN,
      .run_length = chunk,
      .runs = 1,
      .piece = storage_run(k->exprs, slice.storage, AXIS_COLUMN, chunk),
  };
  int token_piece = may_align ? storage_run(k->exprs, slice.storage, AXIS_TOKEN, chunk) : 1;
  if (token_piece > tile.piece) {
    tile.run_axis = AXIS_TOKEN;
    tile.piece = token_piece;
  }
  bool reads_transpose = k->target->transposing_read_bytes && f->element_bytes == 2;
  tile.is_transposed =
      contraction == OVER_TOKENS && (tile.run_axis == AXIS_TOKEN || !reads_transpose);
  if (tile.is_transposed != (tile.run_axis == AXIS_TOKEN)) {
    tile.runs = chunk / 2;
    // Shorter runs, where that gives every wave a share.
    if (subtile_count(&tile) * 2 <= t->threads)
      tile.run_length /= 2;
    tile.piece = lesser(tile.piece, tile.run_length);
  }
  tile.passes = (subtile_count(&tile) + t->threads - 1) / t->threads;
  tile.buffer_stride = buffer_stride(&tile);
  if (f->in_panels) {
    tile.layout = panel_layout(tokens);
    return tile;
  }
  const LdsAccess accesses[MAX_LAYOUT_ACCESSES] = {
      tile_read_access(&tile, 0, 0, 0), write_access(&tile, locate_subtile(&tile, 0), 0)};
  tile.layout = lds_layout(k->target, tile.is_transposed ? tile.tokens : tile.columns,
                           f->element_bytes, accesses, 2);
  return tile;
}

void tiles_share_layout(Tile *by_columns, Tile *by_tokens) {
  Kernel *k = by_columns->tiling->k;
  KERNEL_INVARIANT(k, !by_tokens->is_transposed && by_tokens->columns == by_columns->columns);
  const LdsAccess accesses[MAX_LAYOUT_ACCESSES] = {
      tile_read_access(by_columns, 0, 0, 0), tile_read_access(by_tokens, 0, 0, 0),
      write_access(by_columns, locate_subtile(by_columns, 0), 0)};
  by_columns->layout = by_tokens->layout =
      lds_layout(k->target, by_columns->columns, by_columns->layout.element_bytes, accesses,
                 COUNT_OF(accesses));
}

int tile_alignment(const Tile *tile) {
  return tile->run_axis == AXIS_TOKEN ? tile->piece : 1;
}

int tile_bytes(const Tile *tile) {
  return tile->tokens * tile->columns * tile->layout.element_bytes;
}

static LLVMTypeRef run_type(const Tile *tile) {
  return piece_type(tile->tiling->k, tile->run_length * tile->layout.element_bytes);
}

Val *tile_registers(const Tile *tile) {
  Kernel *k = tile->tiling->k;
  Val *registers = NEW(k->arena, Val, tile->passes * tile->runs);
  for (int n = 0; n < tile->passes * tile->runs; n++)
    registers[n] = variable(k, LLVMGetPoison(run_type(tile)));
  return registers;
}

// The last pass may have fewer subtiles than there are threads.
static Val has_subtile(const Tile *tile, Subtile subtile) {
  return is_below(tile->tiling, subtile.number, subtile_count(tile));
}

static Subtile locate_piece(const Tile *tile, Subtile subtile, int run, int piece) {
  ExprPool *pool = tile->tiling->k->exprs;
  bool along_tokens = tile->run_axis == AXIS_TOKEN;
  subtile.token = expr_offset(pool, subtile.token, along_tokens ? piece * tile->piece : run);
  subtile.column = expr_offset(pool, subtile.column, along_tokens ? run : piece * tile->piece);
  return subtile;
}

static Val has_column(const Tile *tile, const Expr *column) {
  return is_below(tile->tiling, column, slice_width(&tile->slice));
}

// The descriptor covers just the tile's tokens in range, so that the hardware gives zeros for the
// rest.
Val describe_buffer(const Tile *tile, Val first, TokenRange range) {
  Kernel *k = tile->tiling->k;
  Val stride = emit_size32(k, tile->buffer_stride);
  Val origin = slice_address(k, &tile->slice, int32(k, 0), expr_constant(k->exprs, 0));
  Val base = byte_address(k, origin,
                          mul(k, LLVMBuildZExt(k->builder, first, k->i64, ""),
                              LLVMBuildZExt(k->builder, stride, k->i64, "")));

  Val count = minimum(k, sub(k, maximum(k, range.end, first), first), int32(k, tile->tokens));
  return k->vendor->open_buffer(k, base, mul(k, count, stride));
}

static void fetch_through_buffer(const Tile *tile, Val *registers, Val first, TokenRange range) {
  Kernel *k = tile->tiling->k;
  int bytes = tile->layout.element_bytes;
  Val buffer = describe_buffer(tile, first, range);
  for (int n = 0; n < tile->passes * tile->runs; n++) {
    Subtile subtile = locate_subtile(tile, n / tile->runs);
    Val pieces[CHUNK_BYTES / 2];
    for (int p = 0; p * tile->piece < tile->run_length; p++) {
      Subtile at = locate_piece(tile, subtile, n % tile->runs, p);
      Val is_wanted = both(k, has_subtile(tile, subtile), has_column(tile, at.column));
      if (range.tiles_may_start_early)
        is_wanted = both(k, is_wanted,
                         negation(k, less(k, emit_of_thread(tile->tiling, at.token),
                                          sub(k, range.begin, first))));
      const Expr *offset = expr_add(k->exprs, expr_mul(k->exprs, at.token, tile->buffer_stride),
                                    expr_scale(k->exprs, at.column, bytes));
      Val where =
          choose(k, is_wanted, emit_of_thread(tile->tiling, offset), int32(k, OUT_OF_RANGE));
      pieces[p] = k->vendor->buffer_load(k, buffer, where, tile->piece * bytes);
    }
    set(k, registers[n], join_pieces(k, pieces, tile->run_length / tile->piece));
  }
}

bool tile_can_be_copied(const Tile *tile, bool may_start_early) {
  const Tiling *t = tile->tiling;
  const Target *target = t->k->target;
  if (!target->copies_to_lds || tile->runs > 1 || tile->piece < tile->run_length)
    return false;
  if (!target->has_buffers)
    return tile->run_axis == AXIS_COLUMN;
  return tile->buffer_stride && !may_start_early && subtile_count(tile) % t->threads == 0;
}

// A wave's chunks land in LDS in the order of its lanes, so the swizzle goes on the source.
static void copy_through_buffer(const Tile *tile, Val lds, Val first_token, TokenRange range) {
  Kernel *k = tile->tiling->k;
  Val buffer = describe_buffer(tile, first_token, range);
  Val wave_bytes = times(k, from_first_lane(k, k->thread), CHUNK_BYTES);
  int64_t row_bytes =
      tile->slice.storage->type->dims[AXIS_COLUMN]->number * tile->layout.element_bytes;
  for (int pass = 0; pass < tile->passes; pass++) {
    Subtile subtile = locate_subtile(tile, pass);
    Val token = emit_of_thread(tile->tiling, subtile.token);
    Val within = LLVMBuildXor(
        k->builder,
        times(k, emit_of_thread(tile->tiling, subtile.column), tile->layout.element_bytes),
        swizzle_of_row(tile, token), "");
    Val offset = add(k, mul(k, token, emit_size32(k, tile->buffer_stride)), within);
    if (row_bytes < tile->layout.pitch)
      offset = choose(k, less(k, within, int32(k, row_bytes)), offset, int32(k, OUT_OF_RANGE));
    Val start = plus(k, wave_bytes, pass * tile->tiling->threads * CHUNK_BYTES);
    k->vendor->start_buffer_copy(k, buffer, offset, byte_address(k, lds, start));
  }
}

// A run along the tokens may reach outside the range at either end.
static Val clear_outside(const Tile *tile, Val run, Val first, TokenRange range) {
  Kernel *k = tile->tiling->k;
  LLVMTypeRef element = tile->layout.element_bytes == 2 ? k->i16 : k->i32;
  Val elements = reinterpret(k, run, LLVMVectorType(element, tile->run_length));
  for (int n = 0; n < tile->run_length; n++) {
    Val token = plus(k, first, n);
    Val is_inside = both(k, less(k, token, range.end), negation(k, less(k, token, range.begin)));
    elements = insert(k, elements, n,
                      choose(k, is_inside, extract(k, elements, n), LLVMConstNull(element)));
  }
  return reinterpret(k, elements, run_type(tile));
}

static Val piece_address(const Tile *tile, Subtile at, Val first, TokenRange range) {
  Kernel *k = tile->tiling->k;
  Val align = int32(k, -tile_alignment(tile));
  Val token = minimum(k, add(k, first, emit_of_thread(tile->tiling, at.token)),
                      both(k, plus(k, range.end, -1), align));
  if (range.tiles_may_start_early)
    token = maximum(k, token, both(k, range.begin, align));
  const Expr *last = expr_offset(k->exprs, tile->slice.storage->type->dims[AXIS_COLUMN],
                                 tile->run_axis == AXIS_COLUMN ? -tile->piece : -1);
  return slice_address(k, &tile->slice, token, expr_min(k->exprs, at.column, last));
}

// Serves any index map, a page table included. The range is not empty.
static void fetch_by_address(const Tile *tile, Val *registers, Val first, TokenRange range) {
  Kernel *k = tile->tiling->k;
  int pieces = tile->run_length / tile->piece, bytes = tile->piece * tile->layout.element_bytes;
  // All addresses come first, so that their own loads are in flight together.
  Val *addresses = NEW(k->arena, Val, tile->passes * tile->runs * pieces);
  Branch needed = begin_if(k, less(k, first, range.end));
  for (int n = 0; n < tile->passes * tile->runs * pieces; n++) {
    Subtile subtile = locate_subtile(tile, n / pieces / tile->runs);
    addresses[n] = piece_address(
        tile, locate_piece(tile, subtile, n / pieces % tile->runs, n % pieces), first, range);
  }
  for (int n = 0; n < tile->passes * tile->runs; n++) {
    Subtile subtile = locate_subtile(tile, n / tile->runs);
    Val loaded[CHUNK_BYTES / 2];
    for (int p = 0; p < pieces; p++) {
      Val value = load_invariant(k, piece_type(k, bytes), addresses[n * pieces + p], bytes);
      loaded[p] = choose(k, has_column(tile, locate_piece(tile, subtile, n % tile->runs, p).column),
                         value, LLVMConstNull(LLVMTypeOf(value)));
    }
    Val run = join_pieces(k, loaded, pieces);
    if (tile->run_axis == AXIS_TOKEN && tile->contraction == OVER_TOKENS)
      run = clear_outside(tile, run, add(k, first, emit_of_thread(tile->tiling, subtile.token)),
                          range);
    set(k, registers[n], run);
  }
  end_if(k, needed);
}

// With a constant stride, a later pass is a fixed distance on from the one before. A chunk that is
// not wanted is not read, so its address may be anything.
static Val chunk_address(const Tile *tile, int pass, Val previous, Val first, TokenRange range) {
  Kernel *k = tile->tiling->k;
  const Expr *stride = storage_stride(k->exprs, tile->slice.storage, AXIS_TOKEN);
  Subtile at = locate_subtile(tile, pass);
  if (expr_equals(stride, 0))
    return piece_address(tile, at, first, range);
  int per_token = tile->columns / tile->run_length;
  if (pass == 0 || tile->tiling->threads % per_token)
    return slice_address(k, &tile->slice, add(k, first, emit_of_thread(tile->tiling, at.token)),
                         at.column);
  int64_t tokens = tile->tiling->threads / per_token;
  return byte_address(
      k, previous, emit_size(k, expr_scale(k->exprs, stride, tokens * tile->layout.element_bytes)));
}

static void copy_by_address(const Tile *tile, Val lds, Val first, TokenRange range) {
  const Tiling *t = tile->tiling;
  Kernel *k = t->k;
  Branch needed = begin_if(k, less(k, first, range.end));
  // All addresses come first, so that their own loads are in flight together.
  Val *addresses = NEW(k->arena, Val, tile->passes);
  for (int pass = 0; pass < tile->passes; pass++)
    addresses[pass] = chunk_address(tile, pass, pass ? addresses[pass - 1] : NULL, first, range);
  // Counted from the thread's first token, each pass compares with a constant.
  const Expr *own = locate_subtile(tile, 0).token;
  Val start = add(k, first, emit_of_thread(t, own));
  for (int pass = 0; pass < tile->passes; pass++) {
    Subtile at = locate_subtile(tile, pass);
    Val token = emit_of_thread(t, expr_sub(k->exprs, at.token, own));
    Val is_wanted = both(k, has_column(tile, at.column), less(k, token, sub(k, range.end, start)));
    if (range.tiles_may_start_early)
      is_wanted = both(k, is_wanted, negation(k, less(k, token, sub(k, range.begin, start))));
    Branch exists = begin_if(k, has_subtile(tile, at));
    k->vendor->start_copy(k, addresses[pass], is_wanted,
                          lds_address(tile, lds, at.token, at.column));
    end_if(k, exists);
  }
  end_if(k, needed);
}

void tile_copy(const Tile *tile, Val lds, Val first_token, TokenRange range) {
  if (tile->tiling->k->target->has_buffers)
    copy_through_buffer(tile, lds, first_token, range);
  else
    copy_by_address(tile, lds, first_token, range);
}

void tile_fetch(const Tile *tile, Val *registers, Val first_token, TokenRange range) {
  if (tile->buffer_stride)
    fetch_through_buffer(tile, registers, first_token, range);
  else
    fetch_by_address(tile, registers, first_token, range);
}

static Val join_halves_of(Kernel *k, Val first, Val second, int n) {
  Val later = extract(k, second, n / 2);
  return k->vendor->join_halves(k, extract(k, first, n / 2), later, n % 2);
}

// Element `n` of each run, as two words.
static Val turn(const Tile *tile, const Val *runs, int n) {
  Kernel *k = tile->tiling->k;
  Val words[2];
  for (int w = 0; w < 2; w++)
    words[w] = tile->layout.element_bytes == 4 ? extract(k, runs[w], n)
                                               : join_halves_of(k, runs[2 * w], runs[2 * w + 1], n);
  return gather_vector(k, words, 2);
}

void tile_commit(const Tile *tile, const Val *registers, Val lds) {
  Kernel *k = tile->tiling->k;
  for (int pass = 0; pass < tile->passes; pass++) {
    Subtile subtile = locate_subtile(tile, pass);
    Val runs[CHUNK_WORDS] = {0};
    for (int n = 0; n < tile->runs; n++)
      runs[n] = get(k, registers[pass * tile->runs + n]);
    Branch exists = begin_if(k, has_subtile(tile, subtile));
    for (int n = 0; n < (tile->runs > 1 ? tile->run_length : 1); n++) {
      LdsAccess access = write_access(tile, subtile, n);
      store(k, tile->runs > 1 ? turn(tile, runs, n) : runs[0],
            lds_address(tile, lds, access.row, access.column), access.bytes);
    }
    end_if(k, exists);
  }
}
