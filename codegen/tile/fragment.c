#include "codegen/tile/fragment.h"

#include "codegen/tile/formula.h"
#include "codegen/tile/multiply.h"

#include <string.h>

Val join_pieces(Kernel *k, const Val *pieces, int count) {
  LLVMTypeRef type = LLVMTypeOf(pieces[0]);
  if (type == k->i8 || type == k->i16)
    return reinterpret(k, gather_vector(k, pieces, count),
                       piece_type(k, (int)LLVMGetIntTypeWidth(type) / 8 * count));
  if (type == k->i32 || count == 1)
    return gather_vector(k, pieces, count);
  Val words[] = {extract(k, pieces[0], 0), extract(k, pieces[0], 1), extract(k, pieces[1], 0),
                 extract(k, pieces[1], 1)};
  return gather_vector(k, words, CHUNK_WORDS);
}

Val *fragment_load(const Tiling *t, const HeadSlice *slice, Val token) {
  Kernel *k = t->k;
  const Fragments loaded_fragments = as_loaded(&t->fragments), *f = &loaded_fragments;
  int width = slice_width(slice);
  int piece = storage_run(k->exprs, slice->storage, AXIS_COLUMN, f->chunk);
  int bytes = piece * f->element_bytes, count = operand_words(t, share_depth(f, width));
  const Expr *own =
      f->operand_groups > 1 ? group_position(k->exprs, f, t->thread) : expr_constant(k->exprs, 0);
  own = expr_add(k->exprs, own, share_start(k->exprs, f, t->thread, share_depth(f, width)));
  Val *words = NEW(k->arena, Val, count);
  for (int chunk = 0; chunk * CHUNK_WORDS < count; chunk++) {
    if (slice->storage->formula) {
      const Expr *column = expr_offset(k->exprs, own, chunk * f->operand_groups * f->chunk);
      const Run run = {slice->storage->formula, slice, token, column, f->chunk};
      memcpy((void *)&words[chunk * CHUNK_WORDS], (const void *)run_load_words(k, &run),
             CHUNK_WORDS * sizeof *words);
      continue;
    }
    Val pieces[CHUNK_BYTES] = {0};
    for (int n = 0; n * piece < f->chunk; n++) {
      const Expr *column =
          expr_offset(k->exprs, own, chunk * f->operand_groups * f->chunk + n * piece);
      pieces[n] = LLVMConstNull(piece_type(k, bytes));
      if (column->min >= width)
        continue;
      const Expr *inside = expr_min(k->exprs, column, expr_constant(k->exprs, width - piece));
      Val address = slice_address(k, slice, token, inside);
      Val loaded = load_invariant(k, piece_type(k, bytes), address, bytes);
      pieces[n] = inside == column ? loaded
                                   : choose(k, less(k, emit_of_thread(t, column), int32(k, width)),
                                            loaded, pieces[n]);
    }
    Val joined = join_pieces(k, pieces, f->chunk / piece);
    for (int n = 0; n < CHUNK_WORDS; n++)
      words[chunk * CHUNK_WORDS + n] = extract(k, joined, n);
  }
  return words;
}

Val *pack_words(Kernel *k, Element element, const Val *values, int count) {
  int bytes = element_info[element].bytes;
  Val *words = NEW(k->arena, Val, count * bytes / 4);
  LLVMTypeRef narrow = element == ELEMENT_F16 ? k->f16 : LLVMBFloatTypeInContext(k->context);
  for (int n = 0; n < count * bytes / 4; n++)
    if (bytes == 1) {
      Val bits[4];
      for (int b = 0; b < 4; b++)
        bits[b] = to_bits(k, element, values[4 * n + b]);
      words[n] = join_pieces(k, bits, 4);
    } else if (bytes == 2) {
      Val pair = gather_vector(k, values + 2 * n, 2);
      words[n] =
          reinterpret(k, LLVMBuildFPTrunc(k->builder, pair, LLVMVectorType(narrow, 2), ""), k->i32);
    } else {
      Val bits = to_bits(k, element, values[n * 4 / bytes]);
      words[n] = extract(k, reinterpret(k, bits, piece_type(k, bytes)), n % 2);
    }
  return words;
}

void store_run(Kernel *k, const HeadSlice *slice, Val token, const Expr *column, int width,
               const Val *words, int count) {
  int element_bytes = element_info[slice->storage->type->element].bytes;
  int most = count * element_bytes < CHUNK_BYTES ? count : CHUNK_BYTES / element_bytes;
  int piece = storage_run(k->exprs, slice->storage, AXIS_COLUMN, most);
  int bytes = piece * element_bytes;
  for (int n = 0; n * piece < count && column->min + n * piece < width; n++) {
    const Expr *at = expr_offset(k->exprs, column, n * piece);
    int each = 4 / bytes; // in a word
    Val value =
        bytes < 4
            ? extract(k,
                      reinterpret(k, words[n / each], LLVMVectorType(piece_type(k, bytes), each)),
                      n % each)
            : gather_vector(k, words + n * bytes / 4, bytes / 4);
    Branch inside =
        begin_if(k, at->max < width ? LLVMConstAllOnes(k->i1)
                                    : less(k, emit_expr(k, &slice->at, at), int32(k, width)));
    store(k, value, slice_address(k, slice, token, at), bytes);
    end_if(k, inside);
  }
}

// Four adjacent lanes that each hold a word of four chunks trade them, for a whole chunk each, or
// back.
static void transpose_words(Kernel *k, Val *words) {
  for (int bit = 1; bit < CHUNK_WORDS; bit *= 2) {
    Val is_low = equal(k, both(k, k->lane, int32(k, bit)), int32(k, 0));
    for (int low = 0; low < CHUNK_WORDS; low++) {
      if (low & bit)
        continue;
      Val traded = from_lane_xor(k, choose(k, is_low, words[low + bit], words[low]), bit);
      words[low] = choose(k, is_low, words[low], traded);
      words[low + bit] = choose(k, is_low, traded, words[low + bit]);
    }
  }
}

Val *fragment_load_by_columns(const Tiling *t, const HeadSlice *slice, Val token) {
  Val *words = fragment_load(t, slice, token);
  int count = operand_words(t, share_depth(&t->fragments, slice_width(slice)));
  for (int n = 0; t->k->vendor->read_tile_in_order && n < count; n += CHUNK_WORDS)
    transpose_words(t->k, words + n);
  return words;
}

// The columns of a result that fall to the wave, and where the lane's fragment of them starts.
static int own_width(const Tiling *t, int width) {
  return t->fragments.shares > 1 ? share_rows(&t->fragments, width) : width;
}

static const Expr *own_start(const Tiling *t, const Fragments *f, int width) {
  ExprPool *pool = t->k->exprs;
  return expr_add(pool, group_position(pool, f, t->thread),
                  share_start(pool, f, t->thread, own_width(t, width)));
}

static void store_by_elements(const Tiling *t, const HeadSlice *slice, Val token,
                              const Val *elements, Val is_zero, Val is_wanted) {
  Kernel *k = t->k;
  const Fragments *f = &t->outputs;
  Branch wanted = begin_if(k, is_wanted);
  int length = (int)min_i64(f->chunk, MAX_RUN);
  for (int n = 0; result_position(f, n) < own_width(t, slice_width(slice)); n += length) {
    Val results[MAX_RUN];
    for (int e = 0; e < length; e++)
      results[e] = is_zero ? choose(k, is_zero, float32(k, 0), elements[n + e]) : elements[n + e];
    const Expr *column =
        expr_offset(k->exprs, own_start(t, f, slice_width(slice)), result_position(f, n));
    run_store(k, &(Run){slice->storage->formula, slice, token, column, length}, results);
  }
  end_if(k, wanted);
}

void fragment_store(const Tiling *t, const HeadSlice *slice, Val token, int width,
                    const Val *elements, Val is_zero, Val is_wanted) {
  Kernel *k = t->k;
  Fragments f = t->outputs;
  Element element = slice->storage->type->element;
  int bytes = element_info[element].bytes;
  bool fills_words = f.chunk * bytes % 4 == 0;
  if (slice->storage->formula || !fills_words) {
    store_by_elements(t, slice, token, elements, is_zero, is_wanted);
    return;
  }
  // Stores of one word would each fill half a sector. The accumulators cover whole rounds of
  // trades.
  bool trades = f.chunk * bytes == 4 && f.matrix->group_stride == 1 && f.groups == CHUNK_WORDS &&
                f.element_bytes <= 2;
  f.chunk *= trades ? CHUNK_WORDS : 1;
  int count = (own_width(t, width) + f.chunk * f.groups - 1) / (f.chunk * f.groups) * f.chunk;
  Val *words = pack_words(k, element, elements, count);
  for (int w = 0; is_zero && w < count * bytes / 4; w++)
    words[w] = choose(k, is_zero, int32(k, 0), words[w]);
  for (int w = 0; trades && w < count * bytes / 4; w += CHUNK_WORDS)
    transpose_words(k, words + w);
  Branch wanted = begin_if(k, is_wanted);
  for (int n = 0; n < count; n += f.chunk) {
    const Expr *column = expr_offset(k->exprs, own_start(t, &f, width), result_position(&f, n));
    store_run(k, slice, token, column, width, words + n * bytes / 4, f.chunk);
  }
  end_if(k, wanted);
}
