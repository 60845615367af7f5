// Products of a tile in LDS with a fragment in registers.
#include "codegen/tile.h"

enum { MAX_ROUND_WORDS = 8 };

// The bits that a value of an expression over the thread's index may have set.
static int64_t possible_bits(const Expr *e) {
  int64_t all = 0, bits = 0;
  while (all < e->max)
    all = 2 * all + 1;
  for (int n = 0; e->kind == EXPR_SUM && n < e->operand_count; n++) {
    int64_t factor = e->factors[n], term = possible_bits(e->operands[n]) * factor;
    if (factor & (factor - 1) || bits & term)
      return all;
    bits |= term;
  }
  return e->kind == EXPR_SUM ? bits : all;
}

// Takes a constant out of `e` when XOR would put it back, and returns it.
static int split_constant(ExprPool *pool, const Expr **e, int64_t swizzled_bits) {
  int64_t constant = (*e)->kind == EXPR_SUM || expr_is_constant(*e) ? (*e)->number : 0;
  const Expr *rest = expr_offset(pool, *e, -constant);
  if (constant < 0 || rest->min < 0 || possible_bits(rest) & constant & swizzled_bits)
    return 0;
  *e = rest;
  return (int)constant;
}

Val swizzle_of_row(const Tile *tile, Val row) {
  Kernel *k = tile->tiling->k;
  Val mask = int32(k, 0);
  for (int bit = 0; bit < SWIZZLED_ROW_BITS; bit++) {
    Val is_set = both(k, LLVMBuildLShr(k->builder, row, int32(k, bit), ""), int32(k, 1));
    if (tile->layout.masks[bit])
      mask = LLVMBuildXor(k->builder, mask, times(k, is_set, tile->layout.masks[bit] * CHUNK_BYTES),
                          "");
  }
  return mask;
}

// One register for each value of the XOR, and the rest as the instruction's own offset.
Val lds_address(const Tile *tile, Val lds, const Expr *row, const Expr *column) {
  Kernel *k = tile->tiling->k;
  const LdsLayout *layout = &tile->layout;
  int swizzled = (layout->span - 1) * CHUNK_BYTES;
  const Expr *within = expr_scale(k->exprs, column, layout->element_bytes);
  int more_rows = split_constant(k->exprs, &row, (1 << SWIZZLED_ROW_BITS) - 1);
  int more_bytes = split_constant(k->exprs, &within, swizzled + CHUNK_BYTES - 1);
  more_bytes += more_rows * layout->pitch;
  Val row_value = emit_expr32(k, row);
  Val offset = add(k, times(k, row_value, layout->pitch), emit_expr32(k, within));
  offset = LLVMBuildXor(k->builder, offset, swizzle_of_row(tile, row_value), "");
  offset = LLVMBuildXor(k->builder, offset,
                        int32(k, lds_swizzle(layout, more_rows) ^ (more_bytes & swizzled)), "");
  return byte_address(k, byte_address(k, lds, offset), int32(k, more_bytes & ~swizzled));
}

static bool read_transposes(const Tile *tile) {
  return tile->contraction == OVER_TOKENS && !tile->is_transposed;
}

LdsAccess tile_read_access(const Tile *tile, int first_token, int block, int chunk) {
  const Tiling *t = tile->tiling;
  const Fragments *f = &t->fragments;
  ExprPool *pool = t->k->exprs;
  const Expr *depth =
      f->operand_groups > 1 ? group_position(pool, f, t->thread) : expr_constant(pool, 0);
  depth = expr_offset(pool, depth, chunk * f->operand_groups * f->chunk);
  const Expr *m = t->thread;
  if (read_transposes(tile)) {
    // Of each 16 lanes, lane i points at token i / 4 and at the four rows that lanes 4 * (i % 4) on
    // get.
    const Expr *four = expr_constant(pool, 4), *sixteen = expr_constant(pool, 16);
    depth = expr_add(pool, depth, expr_div(pool, expr_mod(pool, m, sixteen), four));
    m = expr_add(pool, expr_scale(pool, expr_div(pool, m, sixteen), 16),
                 expr_scale(pool, expr_mod(pool, m, four), 4));
  }
  const Fragments *result = tile->contraction == OVER_TOKENS ? &t->outputs : f;
  const Expr *row = expr_offset(pool, operand_row(pool, result, m),
                                result_position(result, block * f->accumulated));
  if (tile->contraction == OVER_COLUMNS)
    return (LdsAccess){expr_offset(pool, row, first_token), depth, CHUNK_BYTES, false};
  depth = expr_offset(pool, depth, first_token);
  return tile->is_transposed ? (LdsAccess){row, depth, CHUNK_BYTES, false}
                             : (LdsAccess){depth, row, CHUNK_BYTES / 2, false};
}

static void read_chunk(const Tile *tile, Val lds, LdsAccess access, Val *words) {
  Kernel *k = tile->tiling->k;
  if (!read_transposes(tile)) {
    Val chunk = load(k, piece_type(k, CHUNK_BYTES),
                     lds_address(tile, lds, access.row, access.column), CHUNK_BYTES);
    keep_apart(k, chunk, false);
    for (int n = 0; n < CHUNK_WORDS; n++)
      words[n] = extract(k, chunk, n);
    return;
  }
  for (int half = 0; half < 2; half++) {
    Val address =
        lds_address(tile, lds, expr_offset(k->exprs, access.row, 4 * half), access.column);
    Val four =
        call(k, "llvm.amdgcn.ds.read.tr16.b64.v4i16", LLVMVectorType(k->i16, 4), VALS(address));
    keep_apart(k, four, false);
    for (int n = 0; n < 2; n++)
      words[2 * half + n] = extract(k, reinterpret(k, four, piece_type(k, 8)), n);
  }
}

static Val multiply(const Tiling *t, const Val *a_words, const Val *b_words, Val c) {
  Kernel *k = t->k;
  const Matrix *matrix = t->fragments.matrix;
  LLVMTypeRef type = matrix->takes_bits                ? k->i16
                     : matrix->element == ELEMENT_F16  ? k->f16
                     : matrix->element == ELEMENT_BF16 ? LLVMBFloatTypeInContext(k->context)
                                                       : k->f32;
  type = matrix->depth > 1 ? LLVMVectorType(type, matrix->depth) : type;
  int words = matrix->depth * t->fragments.element_bytes / 4;
  Val a = reinterpret(k, gather_vector(k, a_words, words), type);
  Val b = reinterpret(k, gather_vector(k, b_words, words), type);
  Val zero = int32(k, 0), no = LLVMConstNull(k->i1);
  switch (matrix->form) {
  case FORM_MFMA: return call(k, matrix->intrinsic, LLVMTypeOf(c), VALS(a, b, c, zero, zero, zero));
  case FORM_WMMA: return call(k, matrix->intrinsic, LLVMTypeOf(c), VALS(a, b, c));
  default:
    return call(k, matrix->intrinsic, LLVMTypeOf(c),
                VALS(no, a, no, b, LLVMConstNull(k->i16), c, no, no));
  }
}

enum { HALF_WAVE = 16 };

// Lane n of each half of the wave has the factor of that half's row n.
static Val add_outer_product(Kernel *k, Val row_factors, Val own_factor, Val sums) {
  for (int n = 0; n < (int)LLVMGetVectorSize(LLVMTypeOf(sums)); n++)
    sums = insert(
        k, sums, n,
        multiply_add(k, from_lane_of_16(k, row_factors, n), own_factor, extract(k, sums, n)));
  return sums;
}

// The word that this half of the wave holds of the lane's row.
static Val word_of_half(Kernel *k, Val word, Val half) {
  Val is_own = equal(k, quotient(k, k->indices[INDEX_LANE], int32(k, HALF_WAVE)), half);
  return choose(k, is_own, word, from_lane_xor(k, word, HALF_WAVE));
}

// The first word of that half's chunk. The lower lanes sum rows 0 to 7, and the upper 8 to 15.
static Val read_row_factor(const Tile *tile, Val lds, int first_token, int block, int chunk,
                           Val half) {
  Kernel *k = tile->tiling->k;
  Val lane = k->indices[INDEX_LANE], sixteen = int32(k, HALF_WAVE);
  Val row = modulo(k, add(k, lane, times(k, quotient(k, lane, sixteen), HALF_WAVE / 2)), sixteen);
  Tiling tiling = *tile->tiling;
  tiling.thread = bind_index(k, INDEX_TOKEN, expr_constant(k->exprs, 2 * HALF_WAVE),
                             add(k, times(k, half, HALF_WAVE), row));
  Tile as_seen = *tile;
  as_seen.tiling = &tiling;
  LdsAccess access = tile_read_access(&as_seen, first_token, block, chunk);
  return load(k, k->i32, lds_address(tile, lds, access.row, access.column), 4);
}

// Without a matrix instruction, one position of the contraction takes 8 instructions a block.
// Unrolled, a product would swamp LLVM and the instruction cache. So it is a loop, whose round n
// takes word n of every chunk. The two halves of a wave of 32 hold alternate chunks, and the widest
// tiles take a round for each half. All lanes sum in one order, so that a score has the same bits
// whether a lane owns its query or its key.
static void multiply_on_vector_unit(const Tile *tile, Val lds, int first_token, int blocks,
                                    int words, const Val *operand, const Val *mask,
                                    Val *accumulators) {
  enum { READS_SCHEDULED_TOGETHER = 8, WIDE_TILE = 128 };
  Kernel *k = tile->tiling->k;
  Val *sums = NEW(k->arena, Val, blocks);
  for (int block = 0; block < blocks; block++)
    sums[block] = variable(k, accumulators[block]);
  int halves = tile->columns > WIDE_TILE ? 1 : 2;
  Loop loop = begin_loop(k, int32(k, 0), int32(k, 2 * CHUNK_WORDS / halves), int32(k, 1));
  Val word = modulo(k, loop.counter, int32(k, CHUNK_WORDS));
  lds = byte_address(k, lds, times(k, word, 4));
  for (int n = 0, reads = 0; n < words / CHUNK_WORDS * halves; n++) {
    int chunk = n / halves, first = chunk * CHUNK_WORDS;
    Val half = halves == 2 ? int32(k, n % 2) : quotient(k, loop.counter, int32(k, CHUNK_WORDS));
    Val own = word_of_half(k, pick(k, operand + first, CHUNK_WORDS, 1, word), half);
    Val kept =
        mask ? word_of_half(k, pick(k, mask + first, CHUNK_WORDS, 1, word), half) : int32(k, -1);
    for (int block = 0; block < blocks; block++) {
      Val factors = both(k, read_row_factor(tile, lds, first_token, block, chunk, half), kept);
      set(k, sums[block],
          add_outer_product(k, reinterpret(k, factors, k->f32), reinterpret(k, own, k->f32),
                            get(k, sums[block])));
      if (++reads % READS_SCHEDULED_TOGETHER == 0)
        keep_order(k);
    }
  }
  end_loop(k, loop);
  for (int block = 0; block < blocks; block++)
    accumulators[block] = get(k, sums[block]);
}

void tile_multiply(const Tile *tile, Val lds, int first_token, int tokens, const Val *operand,
                   const Val *mask, Val *accumulators) {
  const Tiling *t = tile->tiling;
  bool over_columns = tile->contraction == OVER_COLUMNS;
  int blocks = accumulator_count(t, over_columns ? tokens : tile->columns);
  int words = operand_words(t, over_columns ? tile->columns : tokens);
  if (t->fragments.matrix->form == FORM_VECTOR) {
    multiply_on_vector_unit(tile, lds, first_token, blocks, words, operand, mask, accumulators);
    return;
  }
  int step = t->fragments.matrix->depth * t->fragments.element_bytes / 4;
  int round = step > CHUNK_WORDS ? step : CHUNK_WORDS;
  for (int first = 0; first < words; first += round)
    for (int block = 0; block < blocks; block++) {
      Val read[MAX_ROUND_WORDS] = {0};
      for (int n = 0; n < round; n += CHUNK_WORDS)
        read_chunk(tile, lds, tile_read_access(tile, first_token, block, (first + n) / CHUNK_WORDS),
                   read + n);
      for (int n = 0; mask && n < round; n++)
        read[n] = both(t->k, read[n], mask[first + n]);
      for (int n = 0; n < round; n += step)
        accumulators[block] = multiply(t, read + n, operand + first + n, accumulators[block]);
    }
}

int accumulator_count(const Tiling *t, int length) {
  return length / t->fragments.matrix->size;
}

int operand_words(const Tiling *t, int length) {
  return length / t->fragments.operand_groups * t->fragments.element_bytes / 4;
}

Val *zero_accumulators(const Tiling *t, int length) {
  Val *accumulators = NEW(t->k->arena, Val, accumulator_count(t, length));
  for (int n = 0; n < accumulator_count(t, length); n++)
    accumulators[n] = LLVMConstNull(LLVMVectorType(t->k->f32, t->fragments.accumulated));
  return accumulators;
}

Val *accumulator_variables(const Tiling *t, int length) {
  Val *slots = zero_accumulators(t, length);
  for (int n = 0; n < accumulator_count(t, length); n++)
    slots[n] = variable(t->k, slots[n]);
  return slots;
}

void scale_accumulators(const Tiling *t, const Val *variables, int length, Val factor) {
  Kernel *k = t->k;
  for (int n = 0; n < accumulator_count(t, length); n++) {
    Val sums = get(k, variables[n]);
    for (int e = 0; e < t->fragments.accumulated; e++)
      sums = insert(k, sums, e, mul(k, extract(k, sums, e), factor));
    set(k, variables[n], sums);
  }
}

Val *accumulated_elements(const Tiling *t, const Val *accumulators, int length) {
  int each = t->fragments.accumulated, count = length / t->fragments.groups;
  Val *elements = NEW(t->k->arena, Val, count);
  for (int n = 0; n < count; n++)
    elements[n] = extract(t->k, accumulators[n / each], n % each);
  return elements;
}

// Where operands are replicated, the two groups of a wave of 32 trade their chunks.
static Val *share_words(const Tiling *t, Val *words, int length) {
  Kernel *k = t->k;
  if (!t->fragments.matrix->is_replicated)
    return words;
  Val *all = NEW(k->arena, Val, operand_words(t, length));
  Val is_first = less(k, k->indices[INDEX_LANE], int32(k, t->fragments.matrix->size));
  for (int n = 0; 2 * n < operand_words(t, length); n++) {
    Val other = from_lane_xor(k, words[n], t->fragments.matrix->size);
    int at = n / CHUNK_WORDS * 2 * CHUNK_WORDS + n % CHUNK_WORDS;
    all[at] = choose(k, is_first, words[n], other);
    all[at + CHUNK_WORDS] = choose(k, is_first, other, words[n]);
  }
  return all;
}

// To nearest with ties away from zero: three instructions for a pair, where ties to even takes
// eleven. A NaN that arithmetic made stays one.
static Val *round_to_bf16(Kernel *k, const Val *elements, int count) {
  Val *words = NEW(k->arena, Val, count / 2);
  for (int n = 0; n < count / 2; n++) {
    Val low = plus(k, reinterpret(k, elements[2 * n], k->i32), 0x8000);
    Val high = plus(k, reinterpret(k, elements[2 * n + 1], k->i32), 0x8000);
    words[n] = call(k, "llvm.amdgcn.perm", k->i32, VALS(high, low, int32(k, 0x07060302)));
  }
  return words;
}

Val *operand_of(const Tiling *t, const Val *elements, int length) {
  Element element = t->fragments.matrix->element;
  int count = length / t->fragments.groups;
  bool by_hand = element == ELEMENT_BF16 && !t->k->target->converts_bf16;
  return share_words(t,
                     by_hand ? round_to_bf16(t->k, elements, count)
                             : pack_words(t->k, element, elements, count),
                     length);
}

Val *operand_mask(const Tiling *t, const Val *conditions, int length) {
  Kernel *k = t->k;
  int per_word = 4 / t->fragments.element_bytes, count = length / t->fragments.groups;
  Val *words = NEW(k->arena, Val, count / per_word);
  for (int n = 0; n < count; n++) {
    int64_t bits = per_word == 1 ? -1 : INT64_C(0xFFFF) << (n % 2 * 16);
    Val part = choose(k, conditions[n], int32(k, bits), int32(k, 0));
    words[n / per_word] = n % per_word ? either(k, words[n / per_word], part) : part;
  }
  return share_words(t, words, length);
}
