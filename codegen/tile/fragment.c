// Loads and stores of a lane's own row.
#include "codegen/tile/tile.h"

Tiling tiling_create(Kernel *k, Fragments fragments, int threads) {
  Fragments outputs = fragments;
  // A transposing read takes four rows to a lane, and would use half the banks if it skipped the
  // next four.
  if (k->target->has_transposing_read && fragments.accumulated < fragments.chunk)
    outputs.chunk = fragments.accumulated;
  return (Tiling){k, fragments, outputs, threads,
                  expr_index(k->exprs, INDEX_THREAD, expr_constant(k->exprs, threads))};
}

const Expr *sheet_offset(Kernel *k, const Sheet *sheet, Val token, const Expr *column) {
  const Expr *indices[AXIS_COUNT] = {
      sheet->batch, sheet->head,
      bind_index(k, INDEX_TOKEN, sheet->storage->type->dims[AXIS_TOKEN], token), column};
  return expr_substitute(k->exprs, sheet->storage->offset, indices, AXIS_COUNT);
}

Val round_position(const Tiling *t, const ElementLoop *loop) {
  Val first = times(t->k, loop->round, loop->unrolled), chunk = int32(t->k, t->fragments.chunk);
  Val chunks = quotient(t->k, first, chunk);
  return add(t->k, times(t->k, chunks, t->fragments.chunk * t->fragments.groups),
             modulo(t->k, first, chunk));
}

Val join_pieces(Kernel *k, const Val *pieces, int count) {
  LLVMTypeRef type = LLVMTypeOf(pieces[0]);
  if (type == k->i16)
    return reinterpret(k, gather_vector(k, pieces, count), piece_type(k, 2 * count));
  if (type == k->i32 || count == 1)
    return gather_vector(k, pieces, count);
  Val words[] = {extract(k, pieces[0], 0), extract(k, pieces[0], 1), extract(k, pieces[1], 0),
                 extract(k, pieces[1], 1)};
  return gather_vector(k, words, CHUNK_WORDS);
}

Val *row_load(const Tiling *t, const Sheet *sheet, Val token) {
  Kernel *k = t->k;
  const Fragments *f = &t->fragments;
  int width = (int)sheet->storage->type->dims[AXIS_COLUMN]->number;
  int piece = storage_run(k->exprs, sheet->storage, AXIS_COLUMN, f->chunk);
  int bytes = piece * f->element_bytes, count = operand_words(t, padded_depth(f, width));
  const Expr *own =
      f->operand_groups > 1 ? group_position(k->exprs, f, t->thread) : expr_constant(k->exprs, 0);
  Val *words = NEW(k->arena, Val, count);
  for (int chunk = 0; chunk * CHUNK_WORDS < count; chunk++) {
    Val pieces[CHUNK_BYTES / 2] = {0};
    for (int n = 0; n * piece < f->chunk; n++) {
      const Expr *column =
          expr_offset(k->exprs, own, chunk * f->operand_groups * f->chunk + n * piece);
      pieces[n] = LLVMConstNull(piece_type(k, bytes));
      if (column->min >= width)
        continue;
      const Expr *inside = expr_min(k->exprs, column, expr_constant(k->exprs, width - piece));
      Val address = element_address(k, sheet->storage, sheet_offset(k, sheet, token, inside));
      Val loaded = load_invariant(k, piece_type(k, bytes), address, bytes);
      pieces[n] = inside == column ? loaded
                                   : choose(k, less(k, emit_expr(k, column), int32(k, width)),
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
    if (bytes == 2) {
      Val pair = gather_vector(k, values + 2 * n, 2);
      words[n] =
          reinterpret(k, LLVMBuildFPTrunc(k->builder, pair, LLVMVectorType(narrow, 2), ""), k->i32);
    } else {
      Val bits = to_bits(k, element, values[n * 4 / bytes]);
      words[n] = extract(k, reinterpret(k, bits, piece_type(k, bytes)), n % 2);
    }
  return words;
}

void store_run(Kernel *k, const Sheet *sheet, Val token, const Expr *first, const Expr *column,
               int width, const Val *words, int count) {
  int element_bytes = element_info[sheet->storage->type->element].bytes;
  int most = count * element_bytes < CHUNK_BYTES ? count : CHUNK_BYTES / element_bytes;
  int piece = storage_run(k->exprs, sheet->storage, AXIS_COLUMN, most);
  int bytes = piece * element_bytes;
  for (int n = 0; n * piece < count && column->min + n * piece < width; n++) {
    const Expr *at = expr_offset(k->exprs, column, n * piece);
    Val value = bytes == 2
                    ? extract(k, reinterpret(k, words[n / 2], LLVMVectorType(k->i16, 2)), n % 2)
                    : gather_vector(k, words + n * bytes / 4, bytes / 4);
    Branch inside = begin_if(k, at->max < width ? LLVMConstAllOnes(k->i1)
                                                : less(k, emit_expr(k, at), int32(k, width)));
    const Expr *offset = sheet_offset(k, sheet, token, expr_add(k->exprs, first, at));
    store(k, value, element_address(k, sheet->storage, offset), bytes);
    end_if(k, inside);
  }
}

void row_store(const Tiling *t, const Sheet *sheet, Val token, const Expr *first, int width,
               const Val *elements, Val is_zero) {
  Kernel *k = t->k;
  const Fragments *f = &t->outputs;
  Element element = sheet->storage->type->element;
  for (int n = 0; result_position(f, n) < width; n += f->chunk) {
    Val *words = pack_words(k, element, elements + n, f->chunk);
    for (int w = 0; is_zero && w < f->chunk * element_info[element].bytes / 4; w++)
      words[w] = choose(k, is_zero, int32(k, 0), words[w]);
    const Expr *column =
        expr_offset(k->exprs, group_position(k->exprs, f, t->thread), result_position(f, n));
    store_run(k, sheet, token, first, column, width, words, f->chunk);
  }
}

Val *in_any_row(const Tiling *t, const Val *conditions, int count) {
  Kernel *k = t->k;
  int size = t->fragments.matrix->size;
  Val *holds = NEW(k->arena, Val, count);
  for (int n = 0; n < count; n++) {
    Val lanes = lanes_where(k, conditions[n]);
    Val group = resize(k, both(k, k->indices[INDEX_LANE], int32(k, -size)), LLVMTypeOf(lanes));
    Val own = resize(k, LLVMBuildLShr(k->builder, lanes, group, ""), size == 32 ? k->i32 : k->i16);
    holds[n] = negation(k, equal(k, own, int_like(own, 0)));
  }
  return holds;
}

void cast_vote(const Tiling *t, Val votes, Val condition) {
  Kernel *k = t->k;
  Val vote = resize(k, in_any_lane(k, condition), k->i32);
  Val wave = quotient(k, k->indices[INDEX_THREAD], int32(k, k->target->wave_size));
  Branch writer = begin_if(k, equal(k, k->indices[INDEX_LANE], int32(k, 0)));
  store(k, vote, byte_address(k, votes, times(k, wave, 4)), 4);
  end_if(k, writer);
}

Val any_vote(const Tiling *t, Val votes) {
  Kernel *k = t->k;
  Val voter = both(k, k->indices[INDEX_LANE], int32(k, t->threads / k->target->wave_size - 1));
  Val vote = load(k, k->i32, byte_address(k, votes, times(k, voter, 4)), 4);
  return in_any_lane(k, less(k, int32(k, 0), vote));
}
