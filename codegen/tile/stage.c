// Moves a tile from memory through registers into LDS, transposing it on the way if need be.
#include "codegen/tile/subtile.h"

// Write `n` of a subtile.
static LdsAccess write_access(const Tile *tile, Subtile subtile, int n) {
  ExprPool *pool = tile->tiling->k->exprs;
  return (LdsAccess){
      .row = expr_offset(pool, tile->is_transposed ? subtile.column : subtile.token, n),
      .column = tile->is_transposed ? subtile.token : subtile.column,
      .bytes = (tile->runs > 1 ? tile->runs : tile->run_length) * tile->layout.element_bytes,
      .is_write = true};
}

static void take_formula(Tile *tile) {
  const Kernel *k = tile->tiling->k;
  tile->formula = tile->slice.storage->formula;
  tile->piece = tile->run_length;
  if (tile->buffer_stride || tile->page_tokens) {
    tile->main = tile->formula->main;
    tile->slice.storage = tile->main->storage;
  } else if (tile->formula->main && !k->target->has_buffers) {
    tile->stretch = token_stretch(k->exprs, tile->formula->main->storage, tile->tokens);
  }
}

static Tile create_sized(const Tiling *t, HeadSlice slice, Contraction contraction, int tokens,
                         int columns, FactorRole role, bool may_align, BufferAccess access) {
  const Kernel *k = t->k;
  const Fragments *f = &t->fragments;
  int chunk = CHUNK_BYTES / f->element_bytes;
  Tile tile = {
      .tiling = t,
      .slice = slice,
      .contraction = contraction,
      .tokens = tokens,
      .columns = columns,
      .role = role,
      .holds_values = contraction == OVER_TOKENS,
      .layout.element_bytes = f->element_bytes,
      .run_axis = AXIS_COLUMN,
      .run_length = chunk,
      .runs = 1,
      .buffer_stride = access.stride,
      .buffer_may_fail = access.may_fail,
      .is_scattered = access.is_scattered,
      .page_tokens = access.page_tokens,
      .in_page = access.in_page,
      .first_thread = as_scalar(t->k, k->thread),
      .piece = storage_run(k->exprs, slice.storage, AXIS_COLUMN, chunk),
  };
  if (slice.storage->formula)
    take_formula(&tile);
  int token_piece =
      may_align && !tile.formula ? storage_run(k->exprs, slice.storage, AXIS_TOKEN, chunk) : 1;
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
    if (subtile_count(&tile) * 2 <= team_threads(&tile))
      tile.run_length /= 2;
    tile.piece = (int)min_i64(tile.piece, tile.run_length);
  }
  tile.passes = (subtile_count(&tile) + team_threads(&tile) - 1) / team_threads(&tile);
  if (tile.formula)
    load_fixed_sources(&tile);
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

static Tile create(const Tiling *t, HeadSlice slice, Contraction contraction, int tokens,
                   bool may_align, BufferAccess access) {
  const Fragments *f = &t->fragments;
  int share = (contraction == OVER_COLUMNS ? share_depth : share_rows)(f, slice_width(&slice));
  return create_sized(t, slice, contraction, tokens, f->shares * share, NO_FACTOR, may_align,
                      access);
}

Tile tile_create_factor(const Tiling *t, HeadSlice slice, Contraction contraction, int tokens,
                        int columns, FactorRole role) {
  BufferAccess access = streamed_access(t->k->program, slice.storage, tokens, 0);
  return create_sized(t, slice, contraction, tokens, columns, role, false,
                      access.may_fail ? (BufferAccess){0} : access);
}

Tile tile_create(const Tiling *t, HeadSlice slice, Contraction contraction, int tokens,
                 bool may_align) {
  return create(t, slice, contraction, tokens, may_align,
                proven_access(t->k->program, slice.storage, tokens));
}

Tile tile_create_streamed(const Tiling *t, HeadSlice slice, Contraction contraction, int tokens,
                          bool may_align) {
  int most_pages = may_align ? t->threads / t->k->target->wave_size : 0;
  return create(t, slice, contraction, tokens, may_align,
                streamed_access(t->k->program, slice.storage, tokens, most_pages));
}

Tile tile_create_by_address(const Tiling *t, HeadSlice slice, Contraction contraction, int tokens) {
  return create(t, slice, contraction, tokens, false, (BufferAccess){0});
}

void tiles_share_layout(Tile *by_columns, Tile *by_tokens) {
  Kernel *k = by_columns->tiling->k;
  KERNEL_INVARIANT(k, !by_tokens->is_transposed && by_tokens->columns <= by_columns->columns);
  const LdsAccess accesses[MAX_LAYOUT_ACCESSES] = {
      tile_read_access(by_columns, 0, 0, 0), tile_read_access(by_tokens, 0, 0, 0),
      write_access(by_columns, locate_subtile(by_columns, 0), 0)};
  by_columns->layout = by_tokens->layout =
      lds_layout(k->target, by_columns->columns, by_columns->layout.element_bytes, accesses,
                 COUNT_OF(accesses));
}

void tile_afresh(Tile *tile, Tiling *afresh) {
  *afresh = *tile->tiling;
  afresh->at.of[INDEX_THREAD] = tile->slice.at.of[INDEX_THREAD] = fresh_thread(afresh->k);
  tile->tiling = afresh;
}

int tile_alignment(const Tile *tile) {
  if (tile->page_tokens && !tile->is_scattered)
    return tile->page_tokens;
  if (tile->stretch.tokens)
    return tile->stretch.alignment;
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
  if (tile->formula)
    return source_registers(tile);
  Val *registers = NEW(k->arena, Val, tile->passes * tile->runs);
  for (int n = 0; n < tile->passes * tile->runs; n++)
    registers[n] = variable(k, LLVMGetPoison(run_type(tile)));
  return registers;
}

bool tile_can_be_copied(const Tile *tile) {
  const Target *target = tile->tiling->k->target;
  if (!target->copies_to_lds || tile->formula || tile->runs > 1 || tile->piece < tile->run_length)
    return false;
  if (!target->has_buffers)
    return tile->run_axis == AXIS_COLUMN;
  return tile->buffer_stride && subtile_count(tile) % team_threads(tile) == 0;
}

void tile_copy(const Tile *tile, Val lds, Val first_token, TokenRange range) {
  if (tile->tiling->k->target->has_buffers)
    copy_through_buffer(tile, lds, first_token, range);
  else
    copy_by_address(tile, lds, first_token, range);
}

void tile_fetch(const Tile *tile, Val *registers, Val first_token, TokenRange range) {
  if (tile->formula)
    fetch_other_sources(tile, registers, first_token, range);
  if (tile->is_scattered)
    fetch_scattered(tile, registers, range);
  else if (tile->buffer_stride || tile->page_tokens)
    fetch_through_buffer(tile, registers, first_token, range);
  else if (!tile->formula)
    fetch_by_address(tile, registers, first_token, range);
}

const Val *tile_reread(const Tile *tile, const Tile *from, Val lds) {
  Kernel *k = tile->tiling->k;
  Val *registers = NEW(k->arena, Val, tile->passes * tile->runs);
  for (int n = 0; n < tile->passes * tile->runs; n++) {
    Subtile at = locate_piece(tile, locate_subtile(tile, n / tile->runs), n % tile->runs, 0);
    registers[n] = variable(k, load(k, run_type(tile), lds_address(from, lds, at.token, at.column),
                                    tile->run_length * tile->layout.element_bytes));
  }
  return registers;
}

static Val clear_outside(const Tile *tile, Val run, Val first, TokenRange range) {
  Kernel *k = tile->tiling->k;
  LLVMTypeRef element = piece_type(k, tile->layout.element_bytes);
  Val elements = reinterpret(k, run, LLVMVectorType(element, tile->run_length));
  for (int n = 0; n < tile->run_length; n++) {
    Val token = plus(k, first, n);
    Val is_inside = both(k, less(k, token, range.end), negation(k, less(k, token, range.begin)));
    elements = insert(k, elements, n,
                      choose(k, is_inside, extract(k, elements, n), LLVMConstNull(element)));
  }
  return reinterpret(k, elements, run_type(tile));
}

bool tile_needs_clearing(const Tile *tile) {
  return tile->run_axis == AXIS_TOKEN && tile->holds_values;
}

void tile_clear_outside(const Tile *tile, const Val *registers, Val first_token, TokenRange range) {
  Kernel *k = tile->tiling->k;
  for (int n = 0; tile_needs_clearing(tile) && n < tile->passes * tile->runs; n++) {
    Val token = emit_of_thread(tile->tiling, locate_subtile(tile, n / tile->runs).token);
    set(k, registers[n],
        clear_outside(tile, get(k, registers[n]), add(k, first_token, token), range));
  }
}

static Val join_halves_of(Kernel *k, Val first, Val second, int n) {
  Val later = extract(k, second, n / 2);
  return k->vendor->join_halves(k, extract(k, first, n / 2), later, n % 2);
}

// Byte `n` of four runs.
static Val join_bytes_of(Kernel *k, const Val *runs, int n) {
  Val pairs[2];
  for (int p = 0; p < 2; p++) {
    Val later = extract(k, runs[2 * p + 1], n / 4);
    pairs[p] = k->vendor->zip_bytes(k, extract(k, runs[2 * p], n / 4), later, n / 2 % 2);
  }
  return k->vendor->join_halves(k, pairs[0], pairs[1], n % 2);
}

// Element `n` of each run, as two words.
static Val turn(const Tile *tile, const Val *runs, int n) {
  Kernel *k = tile->tiling->k;
  Val words[2];
  for (int w = 0; w < 2; w++)
    words[w] = tile->layout.element_bytes == 4 ? extract(k, runs[w], n)
               : tile->layout.element_bytes == 1
                   ? join_bytes_of(k, runs + 4 * w, n)
                   : join_halves_of(k, runs[2 * w], runs[2 * w + 1], n);
  return gather_vector(k, words, 2);
}

void tile_commit(const Tile *tile, const Val *registers, Val lds) {
  Kernel *k = tile->tiling->k;
  for (int pass = 0; pass < tile->passes; pass++) {
    Subtile subtile = locate_subtile(tile, pass);
    Val runs[CHUNK_BYTES / 2] = {0};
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

// In a loop, to need few registers: each thread stands in for several that have one subtile each.
void tile_stage_by_address(const Tile *tile, Val lds, Val first_token, TokenRange range) {
  Kernel *k = tile->tiling->k;
  Loop passes = begin_loop(k, int32(k, 0), int32(k, tile->passes), int32(k, 1));
  Tiling numbered = *tile->tiling;
  Tile once = *tile;
  once.tiling = &numbered;
  once.passes = 1;
  numbered.threads *= tile->passes;
  Val thread = add(k, times(k, fresh_thread(k), tile->passes), passes.counter);
  numbered.thread =
      bind_index(k, &numbered.at, INDEX_THREAD, expr_constant(k->exprs, numbered.threads), thread);
  once.slice.at.of[INDEX_THREAD] = thread;
  once.main = NULL;
  Val *registers = tile_registers(&once);
  (tile->formula ? fetch_other_sources : fetch_by_address)(&once, registers, first_token, range);
  tile_commit(&once, tile_compute(&once, registers, first_token, range), lds);
  end_loop(k, passes);
}
