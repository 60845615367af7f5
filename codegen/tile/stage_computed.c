// A computed tile travels as the pieces of its sources, and is worked out just before it goes into
// LDS. The registers have the main source's runs first, as they would have a stored tile's.
#include "codegen/tile/subtile.h"

#include <string.h>

static int run_count(const Tile *tile) {
  return tile->passes * tile->runs;
}

static bool is_loaded_by_address(const Tile *tile, const MapSource *source) {
  return source != tile->main && source_varies(source);
}

static Val *piece_slot(const Tile *tile, Val *registers, int run, int source, int piece) {
  return &registers[run_count(tile) + (run * MAX_SOURCES + source) * MAX_RUN + piece];
}

// With a token that is in range, so that every load may be made.
static Run locate_run(const Tile *tile, int n, Val first, TokenRange range) {
  Kernel *k = tile->tiling->k;
  Subtile at = locate_piece(tile, locate_subtile(tile, n / tile->runs), n % tile->runs, 0);
  Val token = add(k, first, emit_of_thread(tile->tiling, at.token));
  token = maximum(k, minimum(k, token, plus(k, range.end, -1)), range.begin);
  return (Run){tile->formula, &tile->slice, token, at.column, tile->run_length};
}

void load_fixed_sources(Tile *tile) {
  Kernel *k = tile->tiling->k;
  const Formula *formula = tile->formula;
  const Run run = {formula, &tile->slice, int32(k, 0), expr_constant(k->exprs, 0),
                   tile->run_length};
  tile->fixed = NEW(k->arena, RunPieces, MAX_SOURCES);
  for (int s = 0; s < formula->source_count; s++)
    if (!source_varies(&formula->sources[s]))
      tile->fixed[s] = run_load(k, &run, &formula->sources[s]);
}

Val *source_registers(const Tile *tile) {
  Kernel *k = tile->tiling->k;
  const Formula *formula = tile->formula;
  Val *registers = NEW(k->arena, Val, run_count(tile) * (1 + MAX_SOURCES * MAX_RUN));
  for (int s = 0; s < formula->source_count; s++) {
    const MapSource *source = &formula->sources[s];
    int span = run_span(source, tile->run_length);
    Val unset = LLVMGetPoison(piece_type(k, piece_bytes(source, span)));
    for (int n = 0; n < run_count(tile); n++) {
      if (source == tile->main)
        registers[n] = variable(k, unset);
      for (int p = 0; is_loaded_by_address(tile, source) && p * span < tile->run_length; p++)
        *piece_slot(tile, registers, n, s, p) = variable(k, unset);
    }
  }
  return registers;
}

static void fetch_source(const Tile *tile, Val *registers, int source, Val first,
                         TokenRange range) {
  Kernel *k = tile->tiling->k;
  for (int n = 0; n < run_count(tile); n++) {
    Run run = locate_run(tile, n, first, range);
    RunPieces pieces = run_load(k, &run, &tile->formula->sources[source]);
    set_all(k, piece_slot(tile, registers, n, source, 0), pieces.of, pieces.count);
  }
}

// Whether each pass takes whole tokens, and a stretch has those of several.
static bool passes_lie_evenly(const Tile *tile) {
  int apart = tile->tokens / tile->passes;
  return tile->stretch.tokens > apart && !expr_equals(tile->stretch.stride, 0) && tile->runs == 1 &&
         apart * tile->columns == tile->tiling->threads * tile->run_length &&
         apart * tile->passes == tile->tokens;
}

// In a tile that is all in range, most addresses are one addition away from the one before.
static void fetch_by_stretches(const Tile *tile, Val *registers, int number, Val first,
                               TokenRange range) {
  Kernel *k = tile->tiling->k;
  const MapSource *source = &tile->formula->sources[number];
  Stretch stretch = tile->stretch;
  int apart = tile->tokens / tile->passes, bytes = piece_bytes(source, tile->run_length);
  Val is_whole = both(k, negation(k, less(k, first, range.begin)),
                      less(k, plus(k, first, tile->tokens - 1), range.end));
  Val is_aligned = equal(k, both(k, first, int32(k, stretch.alignment - 1)), int32(k, 0));
  Branch branch = begin_if(k, both(k, is_whole, is_aligned));
  Val address = NULL, step = emit_size(k, expr_scale(k->exprs, stretch.stride, apart));
  for (int n = 0; n < tile->passes; n++) {
    Run run = locate_run(tile, n, first, range);
    address = n * apart % stretch.tokens ? byte_address(k, address, step)
                                         : run_address(k, &run, source, 0);
    set(k, *piece_slot(tile, registers, n, number, 0),
        load_invariant(k, piece_type(k, bytes), address, bytes));
  }
  branch = begin_else(k, branch);
  fetch_source(tile, registers, number, first, range);
  end_if(k, branch);
}

void fetch_other_sources(const Tile *tile, Val *registers, Val first, TokenRange range) {
  for (int s = 0; s < tile->formula->source_count; s++) {
    const MapSource *source = &tile->formula->sources[s];
    if (source == tile->formula->main && passes_lie_evenly(tile))
      fetch_by_stretches(tile, registers, s, first, range);
    else if (is_loaded_by_address(tile, source))
      fetch_source(tile, registers, s, first, range);
  }
}

// A buffer gives zeros outside the range, of which a formula may make a NaN. An address gives
// copies, which only a weight of 0 can drop.
static Val is_sound(const Tile *tile, int n, const Run *run, Val first) {
  Kernel *k = tile->tiling->k;
  if (!tile->holds_values || (tile->main ? tile->formula->only_widens : !tile->role))
    return LLVMConstAllOnes(k->i1);
  Subtile at = locate_piece(tile, locate_subtile(tile, n / tile->runs), n % tile->runs, 0);
  return equal(k, run->token, add(k, first, emit_of_thread(tile->tiling, at.token)));
}

const Val *tile_compute(const Tile *tile, Val *registers, Val first, TokenRange range) {
  if (!tile->formula)
    return registers;
  Kernel *k = tile->tiling->k;
  Val *computed = NEW(k->arena, Val, run_count(tile));
  for (int n = 0; n < run_count(tile); n++) {
    RunPieces pieces[MAX_SOURCES];
    memcpy(pieces, tile->fixed, sizeof pieces);
    for (int s = 0; s < tile->formula->source_count; s++) {
      const MapSource *source = &tile->formula->sources[s];
      if (!source_varies(source))
        continue;
      pieces[s].count = tile->run_length / run_span(source, tile->run_length);
      for (int p = 0; p < pieces[s].count; p++)
        pieces[s].of[p] =
            get(k, source == tile->main ? registers[n] : *piece_slot(tile, registers, n, s, p));
    }
    Run run = locate_run(tile, n, first, range);
    Val words = gather_vector(k, run_words(k, &run, pieces),
                              tile->run_length * tile->layout.element_bytes / 4);
    computed[n] = variable(
        k, choose(k, is_sound(tile, n, &run, first), words, LLVMConstNull(LLVMTypeOf(words))));
  }
  return computed;
}
