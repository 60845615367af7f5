#include "codegen/kernels/backward/backward.h"

enum { INDEX_FIRST_KEY = INDEX_SPLIT + 1, INDEX_LAST_KEY };

Val clear_non_finite(Kernel *k, Element element, Val words) {
  int64_t exponent = element == ELEMENT_F32 ? 0x7F800000 : element == ELEMENT_F16 ? 0x7C00 : 0x7F80;
  LLVMTypeRef type = LLVMTypeOf(words), bits = element == ELEMENT_F32 ? k->i32 : k->i16;
  int count = (type == k->i32 ? 1 : (int)LLVMGetVectorSize(type)) * 4 / element_info[element].bytes;
  Val elements = reinterpret(k, words, LLVMVectorType(bits, count)), zero = LLVMConstNull(bits);
  for (int n = 0; n < count; n++) {
    Val x = extract(k, elements, n), all_ones = int_like(zero, exponent);
    elements = insert(k, elements, n, choose(k, equal(k, both(k, x, all_ones), all_ones), zero, x));
  }
  return reinterpret(k, elements, type);
}

// K turned over, so that a lane's row is a column of it over `count` keys.
static Sheet turned_keys(const Share *share, Val first, int count) {
  Kernel *k = share->tiling->k;
  ExprPool *pool = k->exprs;
  const Problem *problem = share->backward->problem;
  const Expr *const *own = problem->k->type->dims;
  const Expr *dims[] = {own[AXIS_BATCH], own[AXIS_HEAD], own[AXIS_COLUMN],
                        expr_constant(pool, count)};
  Val start = share->starts[ATTENTION_K],
      last = add(k, start, plus(k, share->counts[ATTENTION_K], -1));
  const Expr *key = expr_add(
      pool, bind_index(k, INDEX_FIRST_KEY, problem->keys, minimum(k, add(k, start, first), last)),
      expr_index(pool, AXIS_COLUMN, dims[AXIS_COLUMN]));
  const Expr *swapped[AXIS_COUNT] = {
      [AXIS_TOKEN] = expr_min(pool, key, bind_index(k, INDEX_LAST_KEY, problem->keys, last)),
      [AXIS_COLUMN] = expr_index(pool, AXIS_TOKEN, dims[AXIS_TOKEN])};
  Storage *turned = arena_copy(k->arena, problem->k, 1, sizeof *turned);
  turned->type = type_get(k->program->function->module, problem->element, AXIS_COUNT, dims);
  turned->offset = expr_substitute(pool, problem->k->offset, swapped, AXIS_COUNT);
  Sheet sheet = key_sheet(k, problem, problem->k);
  sheet.storage = turned;
  return sheet;
}

// Waves share out the columns, and when those run short, the keys.
QueryAdder adder_create(const Share *share, Val lds) {
  const Tiling *t = share->tiling;
  Kernel *k = t->k;
  ExprPool *pool = k->exprs;
  const Backward *backward = share->backward;
  int size = t->fragments.matrix->size, width = backward->problem->head_dim, span = size;
  while (span < width && span < backward->rows)
    span *= 2;
  QueryAdder adder = {.share = share,
                      .tile = exchange_create(t, span, backward->step),
                      .count = (width + span - 1) / span};
  Val part = from_first_lane(k, quotient(k, emit_expr32(k, lane_row(t)), int32(k, span)));
  adder.lds = byte_address(k, lds, times(k, part, tile_bytes(&adder.tile)));
  adder.columns = NEW(k->arena, const Expr *, adder.count);
  adder.keys = NEW(k->arena, Val *, adder.count);
  Sheet keys = turned_keys(share, add(k, share->first_row, times(k, part, span)), span);
  for (int n = 0; n < adder.count; n++) {
    adder.columns[n] =
        expr_offset(pool, expr_mod(pool, lane_row(t), expr_constant(pool, span)), n * span);
    adder.keys[n] = row_load(
        t, &keys, emit_expr32(k, expr_min(pool, adder.columns[n], expr_constant(pool, width - 1))));
    for (int w = 0; w < operand_words(t, span); w++)
      adder.keys[n][w] = clear_non_finite(k, backward->problem->element, adder.keys[n][w]);
  }
  Val zeros[MAX_TILE_KEYS];
  for (int w = 0; w < operand_words(t, backward->step); w++)
    zeros[w] = int32(k, 0);
  exchange_write(&adder.tile, adder.lds, zeros);
  return adder;
}

Val *adder_multiply(const QueryAdder *adder) {
  const Tiling *t = adder->share->tiling;
  int step = adder->tile.columns;
  Val *products = zero_accumulators(t, adder->count * step);
  for (int n = 0; n < adder->count; n++)
    tile_multiply(&adder->tile, adder->lds, 0, adder->tile.tokens, adder->keys[n], NULL,
                  products + accumulator_count(t, n * step));
  return accumulated_elements(t, products, adder->count * step);
}

// The buffer's range check drops the queries past the end.
void adder_add(const QueryAdder *adder, const Val *products, Val query, Val scale) {
  const Share *share = adder->share;
  const Tiling *t = share->tiling;
  Kernel *k = t->k;
  const Problem *problem = share->backward->problem;
  int step = adder->tile.columns, per_lane = step / t->fragments.groups, width = problem->head_dim;
  const Tile sums = {.tiling = t,
                     .sheet = query_sheet(k, problem, share->backward->query_sums),
                     .tokens = step,
                     .buffer_stride = expr_constant(k->exprs, 4 * width)};
  Val start = share->starts[ATTENTION_Q];
  Val buffer = describe_buffer(&sums, add(k, start, query),
                               (TokenRange){.end = add(k, start, share->counts[ATTENTION_Q])});
  Val group = emit_expr32(k, group_position(k->exprs, &t->outputs, t->thread));
  for (int n = 0; n < adder->count; n++) {
    Val column = emit_expr32(k, adder->columns[n]);
    Val offset = times(k, add(k, times(k, group, width), column), 4);
    if (adder->columns[n]->max >= width)
      offset = choose(k, less(k, column, int32(k, width)), offset, int32(k, 1 << 30));
    for (int e = 0; e < per_lane; e++) {
      Val term = mul(k, products[n * per_lane + e], scale);
      k->vendor->buffer_add(k, buffer, plus(k, offset, result_position(&t->outputs, e) * 4 * width),
                            term);
    }
  }
}
