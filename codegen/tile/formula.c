#include "codegen/tile/formula.h"

#include "codegen/emit/f8.h"
#include "codegen/tile/fragment.h"
#include "ir/inspect.h"

// For an access to so many columns, from column `n` of the run on.
static const Expr *column_inside(Kernel *k, const Run *run, int n, int span) {
  ExprPool *pool = k->exprs;
  const Expr *last = expr_offset(pool, run->slice->storage->type->dims[AXIS_COLUMN], -1);
  last = expr_scale(pool, expr_div(pool, last, expr_constant(pool, span)), span);
  return expr_min(pool, expr_offset(pool, run->column, n), last);
}

static Val has_run_column(Kernel *k, const Run *run, int n) {
  return slice_has_column(k, run->slice, &run->slice->at, expr_offset(k->exprs, run->column, n));
}

Val run_address(Kernel *k, const Run *run, const MapSource *source, int piece) {
  const HeadSlice slice = {source->storage, run->slice->at};
  int span = run_span(source, run->length);
  return slice_address(k, &slice, run->token, column_inside(k, run, piece * span, span));
}

RunPieces run_load(Kernel *k, const Run *run, const MapSource *source) {
  const Op *op = source->load;
  int span = run_span(source, run->length), bytes = piece_bytes(source, span);
  RunPieces pieces = {.count = run->length / span};
  for (int n = 0; n < pieces.count; n++) {
    if (source->storage->home == HOME_VALUE) {
      pieces.of[n] = kernel_value(k, source->storage);
      continue;
    }
    Val address = zeros_if_empty(k, run_address(k, run, source, n), op->attr.load.tensor->type,
                                 op->attr.load.indices);
    pieces.of[n] = load_invariant(k, piece_type(k, bytes), address, bytes);
  }
  return pieces;
}

static Val unpack(Kernel *k, const Run *run, const MapSource *source, const RunPieces *pieces,
                  int n) {
  Element element = source->storage->type->element;
  int span = run_span(source, run->length), bytes = element_info[element].bytes;
  LLVMTypeRef bits = LLVMIntTypeInContext(k->context, 8 * bytes);
  Val piece = pieces->of[n / span];
  if (source->storage->home == HOME_VALUE)
    return from_bits(k, element, resize(k, piece, bits));
  if (source->is_shared || span == 1)
    return from_bits(k, element, reinterpret(k, piece, bits));
  n %= span;
  if (bytes > 1)
    return from_bits(k, element, extract(k, reinterpret(k, piece, LLVMVectorType(bits, span)), n));
  // Given a vector of bytes, LLVM may keep each in a register of its own.
  Val word = resize(k, extract(k, piece, n / 4), k->i32);
  if (element_is_f8(element))
    return decode_f8_of_word(k, element, word, n % 4);
  return from_bits(k, element,
                   resize(k, LLVMBuildLShr(k->builder, word, int32(k, n % 4 * 8), ""), bits));
}

// A value of the map's region, in column `n` of the run.
static Val evaluate(Kernel *k, const Run *run, const RunPieces *pieces, int n, Val given,
                    const Value *wanted) {
  const Formula *formula = run->formula;
  Val loaded[MAX_SOURCES];
  for (size_t o = 0, count = 0, s = 0; o < formula->map->region->ops.count; o++) {
    const Op *op = formula->map->region->ops.items[o];
    if (op->kind != OP_LOAD)
      continue;
    bool is_given = op->attr.load.tensor == formula->given;
    loaded[count++] = is_given ? given : unpack(k, run, &formula->sources[s], &pieces[s], n);
    s += !is_given;
  }
  Indices at = run->slice->at;
  at.of[AXIS_TOKEN] = run->token;
  at.of[AXIS_COLUMN] = emit_expr32(k, &run->slice->at, column_inside(k, run, n, 1));
  Indices own = at;
  for (int axis = 0; formula->indices && axis < formula->map->results->type->rank; axis++)
    own.of[axis] = emit_expr(k, &at, formula->indices[axis]);
  return emit_map_value(k, &own, formula->map, wanted, loaded);
}

// Packing rounds two elements at once, and so takes the place of the map's last cast.
static Val evaluate_unrounded(Kernel *k, const Run *run, const RunPieces *pieces, int n) {
  const Value *wanted = run->formula->value;
  if (defined_by(wanted, OP_CAST) &&
      wanted->type->element == run->formula->map->results->type->element) {
    const Value *operand = wanted->op->operands[0];
    Element from = operand->type->element;
    if (from == ELEMENT_F32 || element_info[from].bytes <= 2)
      wanted = operand;
  }
  Val value = evaluate(k, run, pieces, n, NULL, wanted);
  return element_info[wanted->type->element].is_float
             ? LLVMBuildFPCast(k->builder, value, k->f32, "")
             : LLVMBuildSIToFP(k->builder, resize(k, value, k->i32), k->f32, "");
}

Val *run_words(Kernel *k, const Run *run, const RunPieces *pieces) {
  Element element = run->formula->map->results->type->element;
  Val values[MAX_RUN] = {0};
  for (int n = 0; n < run->length; n++)
    values[n] =
        choose(k, has_run_column(k, run, n), evaluate_unrounded(k, run, pieces, n), float32(k, 0));
  bool is_bf16 = element == ELEMENT_BF16;
  if (!run->formula->only_widens ||
      !(is_bf16 || (element == ELEMENT_F16 && k->vendor->join_exact_f16)))
    return pack_words(k, element, values, run->length);
  Val *words = NEW(k->arena, Val, run->length / 2);
  for (int n = 0; n < run->length; n += 2)
    words[n / 2] = is_bf16 ? k->vendor->join_halves(k, reinterpret(k, values[n], k->i32),
                                                    reinterpret(k, values[n + 1], k->i32), true)
                           : k->vendor->join_exact_f16(k, values[n], values[n + 1]);
  return words;
}

static void load_all(Kernel *k, const Run *run, RunPieces *pieces) {
  for (int s = 0; s < run->formula->source_count; s++)
    pieces[s] = run_load(k, run, &run->formula->sources[s]);
}

Val *run_load_words(Kernel *k, const Run *run) {
  RunPieces pieces[MAX_SOURCES] = {0};
  load_all(k, run, pieces);
  return run_words(k, run, pieces);
}

Val left_out_scale(Kernel *k, const HeadSlice *slice) {
  const Formula *formula = slice->storage->formula;
  if (!formula || !formula->scale)
    return NULL;
  const Run run = {formula, slice, int32(k, 0), expr_constant(k->exprs, 0), MAX_RUN};
  RunPieces pieces[MAX_SOURCES] = {0};
  load_all(k, &run, pieces);
  return LLVMBuildFPCast(k->builder, evaluate(k, &run, pieces, 0, NULL, formula->scale), k->f32,
                         "");
}

// What is stored for the result in column `n` of the run.
static Val finish_result(Kernel *k, const Run *run, const RunPieces *pieces, int n, Val result) {
  const Formula *formula = run->formula;
  Element given = formula->given->type->element;
  Val rounded = from_bits(k, given, to_bits(k, given, result));
  return map_element(k, run->slice->storage->type->element,
                     evaluate(k, run, pieces, n, rounded, formula->value));
}

void run_store(Kernel *k, const Run *run, const Val *results) {
  const Storage *out = run->slice->storage;
  Element element = out->type->element;
  int bytes = element_info[element].bytes;
  RunPieces pieces[MAX_SOURCES] = {0};
  if (run->formula)
    load_all(k, run, pieces);
  Val bits[MAX_RUN];
  for (int n = 0; n < run->length; n++)
    bits[n] = to_bits(k, element,
                      run->formula ? finish_result(k, run, pieces, n, results[n]) : results[n]);
  int span =
      storage_run(k->exprs, out, AXIS_COLUMN, (int)min_i64(run->length, CHUNK_BYTES / bytes));
  for (int n = 0; n < run->length; n += span) {
    Branch inside = begin_if(k, has_run_column(k, run, n));
    store(k, reinterpret(k, gather_vector(k, bits + n, span), piece_type(k, span * bytes)),
          slice_address(k, run->slice, run->token, column_inside(k, run, n, span)), span * bytes);
    end_if(k, inside);
  }
}
