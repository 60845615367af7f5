#include "codegen/tile/multiply.h"

#include "codegen/tile/fragment.h"

enum { MAX_OPERAND_WORDS = 8 };

static bool read_transposes(const Tile *tile) {
  return tile->contraction == OVER_TOKENS && !tile->is_transposed;
}

static bool reads_in_order(const Tile *tile) {
  const Fragments *f = &tile->tiling->fragments;
  bool results_are_in_order = f->chunk == f->accumulated;
  return (tile->contraction == OVER_COLUMNS || tile->role || results_are_in_order) &&
         tile->tiling->k->vendor->read_tile_in_order;
}

// A read of own rows gives one instruction's operand as it stands. So the reads for a lane's
// `lane_rows` rows each take some words of them all.
static const Expr *aim_at_own_rows(const Tiling *t, int row, const Expr *m, const Expr **depth) {
  const Fragments *f = &t->fragments;
  ExprPool *pool = t->k->exprs;
  int size = f->matrix->size, rows = f->matrix->lane_rows;
  m = expr_offset(pool, expr_mod(pool, m, expr_constant(pool, size)), row / rows * rows * size);
  if (rows == 1)
    return m;
  const Expr *word = expr_mod(pool, expr_div(pool, t->thread, expr_constant(pool, size)),
                              expr_constant(pool, CHUNK_WORDS));
  const Expr *in_row =
      expr_div(pool, expr_offset(pool, word, row % rows * CHUNK_WORDS), expr_constant(pool, rows));
  *depth = expr_add(pool, *depth, expr_scale(pool, expr_sub(pool, in_row, word), f->chunk));
  return expr_add(pool, m, expr_scale(pool, expr_mod(pool, word, expr_constant(pool, rows)), size));
}

LdsAccess tile_read_access(const Tile *tile, int first_token, int block, int chunk) {
  const Tiling *t = tile->tiling;
  const Fragments loaded = as_loaded(&t->fragments), *f = &loaded;
  ExprPool *pool = t->k->exprs;
  const Expr *depth =
      f->operand_groups > 1 ? group_position(pool, f, t->thread) : expr_constant(pool, 0);
  const Expr *m = expr_div(pool, t->thread, expr_constant(pool, f->matrix->row_stride));
  if (read_transposes(tile))
    t->k->vendor->aim_transposed_read(pool, f, t->thread, &depth, &m);
  if (reads_in_order(tile)) {
    const Expr *group = expr_div(pool, t->thread, expr_constant(pool, f->matrix->size));
    depth = expr_scale(pool, expr_mod(pool, group, expr_constant(pool, f->groups)), f->chunk);
    m = read_transposes(tile) ? expr_constant(pool, 0) : t->thread;
    if (read_transposes(tile))
      depth =
          expr_add(pool, depth, expr_mod(pool, t->thread, expr_constant(pool, f->matrix->size)));
  }
  depth = expr_offset(pool, depth, chunk * f->operand_groups * f->chunk);
  const Fragments *result = tile->contraction == OVER_TOKENS ? &t->outputs : &t->fragments;
  const Expr *row = expr_offset(pool, operand_row(pool, result, m),
                                result_position(result, block * f->accumulated));
  if (tile->role == FACTOR_OF_ROWS)
    row = aim_at_own_rows(t, block, m, &depth);
  const Expr *share = share_start(pool, f, t->thread, tile->columns / f->shares);
  if (tile->contraction == OVER_COLUMNS)
    return (LdsAccess){expr_offset(pool, row, first_token), expr_add(pool, depth, share),
                       CHUNK_BYTES, false};
  row = expr_add(pool, row, share);
  depth = expr_offset(pool, depth, first_token);
  return tile->is_transposed ? (LdsAccess){row, depth, CHUNK_BYTES, false}
                             : (LdsAccess){depth, row, t->k->target->transposing_read_bytes, false};
}

static void read_chunk(const Tile *tile, Val lds, LdsAccess access, Val *words) {
  Kernel *k = tile->tiling->k;
  if (!read_transposes(tile)) {
    Val address = lds_address(tile, lds, access.row, access.column);
    Val chunk =
        (reads_in_order(tile) ? k->vendor->read_tile_in_order : k->vendor->read_tile)(k, address);
    for (int n = 0; n < CHUNK_WORDS; n++)
      words[n] = extract(k, chunk, n);
    return;
  }
  for (int first = 0; first < CHUNK_WORDS; first += access.bytes / 4) {
    Val address =
        lds_address(tile, lds, expr_offset(k->exprs, access.row, 2 * first), access.column);
    Val read =
        reinterpret(k, k->vendor->read_tile_transposed(k, address), piece_type(k, access.bytes));
    for (int n = 0; n < access.bytes / 4; n++)
      words[first + n] = extract(k, read, n);
  }
}

void tile_read_own(const Tile *tile, Val lds, Val **rows) {
  const Tiling *t = tile->tiling;
  int words = operand_words(t, tile->contraction == OVER_COLUMNS ? tile->columns : tile->tokens);
  int together = t->fragments.matrix->lane_rows;
  for (int row = 0; row < t->fragments.rows; row++)
    rows[row] = NEW(t->k->arena, Val, words);
  for (int first = 0; first < words; first += CHUNK_WORDS)
    for (int row = 0; row < t->fragments.rows; row++) {
      Val read[CHUNK_WORDS] = {0};
      read_chunk(tile, lds, tile_read_access(tile, 0, row, first / CHUNK_WORDS), read);
      for (int n = 0; n < CHUNK_WORDS; n++)
        rows[row - row % together + n % together]
            [first + (row % together * CHUNK_WORDS + n) / together] = read[n];
    }
}

// One instruction. It takes `count` words from `first` on, of as many rows as it has.
static Val multiply(const Tiling *t, const Matrix *matrix, const Val *from_tile, Val *const *rows,
                    int first, int count, Val sums) {
  Val own[MAX_OPERAND_WORDS];
  for (int n = 0; n < count * matrix->lane_rows; n++)
    own[n] = rows[n % matrix->lane_rows][first + n / matrix->lane_rows];
  return matrix->own == OPERAND_A ? t->k->vendor->multiply(t->k, matrix, own, from_tile, sums)
                                  : t->k->vendor->multiply(t->k, matrix, from_tile, own, sums);
}

// Word `n` in the order in which the instructions take them, so that a chunk is one's operand.
static Val *parked_word(const Tiling *t, const OwnOperands *operands, int n) {
  int lane_rows = t->fragments.matrix->lane_rows, each = operands->parked * lane_rows;
  int row = n / each * lane_rows + n % lane_rows;
  return &operands->rows[row][operands->words - operands->parked + n % each / lane_rows];
}

static Val parked_address(const Tiling *t, const OwnOperands *operands, int n) {
  int places = t->threads / t->fragments.groups * t->fragments.operand_groups;
  return byte_address(t->k, operands->lds, int32(t->k, n / CHUNK_WORDS * places * CHUNK_BYTES));
}

void operands_park(const Tiling *t, OwnOperands *operands, int parked, Val lds) {
  Kernel *k = t->k;
  operands->parked = parked;
  // Lanes that have the same operand share a place.
  const Fragments unstacked = fragments_of(k->target, t->fragments.matrix, 1);
  const Expr *place =
      t->fragments.matrix->is_replicated ? own_row(k->exprs, &unstacked, t->thread, 0) : t->thread;
  operands->lds = byte_address(k, lds, times(k, emit_of_thread(t, place), CHUNK_BYTES));
  for (int n = 0; n < parked * t->fragments.rows; n += CHUNK_WORDS) {
    Val words[CHUNK_WORDS];
    for (int w = 0; w < CHUNK_WORDS; w++)
      words[w] = *parked_word(t, operands, n + w);
    store(k, gather_vector(k, words, CHUNK_WORDS), parked_address(t, operands, n), CHUNK_BYTES);
  }
}

// Reads words `first` to `first + count` of each row again, as far as they are parked.
static void recall(const Tiling *t, const OwnOperands *operands, int first, int count) {
  int lane_rows = t->fragments.matrix->lane_rows, each = operands->parked * lane_rows;
  for (int n = 0; n < operands->parked * t->fragments.rows; n += CHUNK_WORDS) {
    int word = operands->words - operands->parked + n % each / lane_rows;
    if (word < first || word >= first + count)
      continue;
    Val words = t->k->vendor->read_tile(t->k, parked_address(t, operands, n));
    for (int w = 0; w < CHUNK_WORDS; w++)
      *parked_word(t, operands, n + w) = extract(t->k, words, w);
  }
}

// Left alone, the driver hoists so many reads that it has to spill.
static void hold_back_reads(Kernel *k) {
  if (!k->launch->holds_products) {
    keep_order(k);
    return;
  }
  LLVMBasicBlockRef once = begin_repeat(k);
  keep_order(k);
  never_repeat(k, once);
}

void tile_multiply_own(const Tile *tile, Val lds, int first_token, int tokens,
                       const OwnOperands *own, Val *accumulators) {
  const Val *mask = own->mask;
  Val *const *operands = own->rows;
  const Tiling *t = tile->tiling;
  const Fragments *f = &t->fragments;
  bool over_columns = tile->contraction == OVER_COLUMNS;
  int columns = tile->columns / f->shares;
  int blocks = (over_columns ? tokens : columns) / f->matrix->size;
  int words = operand_words(t, over_columns ? columns : tokens);
  if (!f->matrix->intrinsic) {
    recall(t, own, 0, words);
    for (int row = 0; row < f->rows; row++)
      multiply_on_vector_unit(tile, lds, first_token, blocks, words, operands[row], mask,
                              accumulators + row * blocks);
    return;
  }
  int step = f->matrix->depth * f->element_bytes / 4;
  int round = step > CHUNK_WORDS ? step : CHUNK_WORDS;
  KERNEL_INVARIANT(t->k,
                   round <= MAX_OPERAND_WORDS && step * f->matrix->lane_rows <= MAX_OPERAND_WORDS);
  Matrix matrix = *f->matrix;
  matrix.own_is_e5m2 = own->are_residuals;
  // A narrow instruction is too short to wait for the one before, so blocks take turns.
  int reads = 0, lead = t->k->launch->read_lead;
  int together = f->matrix->size < 16 && f->rows == f->matrix->lane_rows && blocks % 2 == 0 ? 2 : 1;
  for (int first = 0; first < words; first += round)
    for (int block = 0; block < blocks; block += together) {
      if (t->k->target->driver_compiles && lead && (reads += together) % lead == 0)
        hold_back_reads(t->k);
      if (block == 0)
        recall(t, own, first, round);
      Val read[2][MAX_OPERAND_WORDS] = {0};
      for (int b = 0; b < together; b++) {
        for (int n = 0; n < round; n += CHUNK_WORDS)
          read_chunk(tile, lds,
                     tile_read_access(tile, first_token, block + b, (first + n) / CHUNK_WORDS),
                     read[b] + n);
        for (int n = 0; mask && n < round; n++)
          read[b][n] = both(t->k, read[b][n], mask[first + n]);
      }
      for (int n = 0; n < round; n += step)
        for (int b = 0; b < together; b++)
          for (int row = 0; row < f->rows; row += f->matrix->lane_rows) {
            Val *sums = &accumulators[row / f->matrix->lane_rows * blocks + block + b];
            *sums = multiply(t, &matrix, read[b] + n, operands + row, first + n, step, *sums);
          }
    }
}

void tile_multiply(const Tile *tile, Val lds, int first_token, int tokens, Val *const *operands,
                   const Val *mask, Val *accumulators) {
  OwnOperands own = {.mask = mask};
  for (int row = 0; row < tile->tiling->fragments.rows; row++)
    own.rows[row] = operands[row];
  tile_multiply_own(tile, lds, first_token, tokens, &own, accumulators);
}

int accumulator_count(const Tiling *t, int length) {
  const Fragments *f = &t->fragments;
  return f->rows / f->matrix->lane_rows * (length / f->matrix->size);
}

int operand_words(const Tiling *t, int length) {
  return length / t->fragments.operand_groups * t->fragments.element_bytes / 4;
}

Val *zero_accumulators(const Tiling *t, int length) {
  Val *accumulators = NEW(t->k->arena, Val, accumulator_count(t, length));
  for (int n = 0; n < accumulator_count(t, length); n++)
    accumulators[n] = LLVMConstNull(
        LLVMVectorType(t->k->f32, t->fragments.accumulated * t->fragments.matrix->lane_rows));
  return accumulators;
}

Val *accumulator_variables(const Tiling *t, int length) {
  Val *slots = zero_accumulators(t, length);
  for (int n = 0; n < accumulator_count(t, length); n++)
    slots[n] = variable(t->k, slots[n]);
  return slots;
}

// Which accumulator holds the row's first results, and from which of its elements on.
static int first_accumulator(const Fragments *f, int length, int row, int *first_element) {
  *first_element = row % f->matrix->lane_rows * f->accumulated;
  return row / f->matrix->lane_rows * (length / f->matrix->size);
}

void scale_accumulators(const Tiling *t, const Val *variables, int length, int row, Val factor) {
  Kernel *k = t->k;
  const Fragments *f = &t->fragments;
  int first = 0;
  variables += first_accumulator(f, length, row, &first);
  for (int n = 0; n < length / f->matrix->size; n++) {
    Val sums = get(k, variables[n]);
    for (int e = first; e < first + f->accumulated; e++)
      sums = insert(k, sums, e, mul(k, extract(k, sums, e), factor));
    set(k, variables[n], sums);
  }
}

Val *accumulated_elements(const Tiling *t, const Val *accumulators, int length, int row) {
  const Fragments *f = &t->fragments;
  int first = 0, count = length / f->groups;
  accumulators += first_accumulator(f, length, row, &first);
  Val *elements = NEW(t->k->arena, Val, count);
  for (int n = 0; n < count; n++)
    elements[n] = extract(t->k, accumulators[n / f->accumulated], first + n % f->accumulated);
  return elements;
}

// Where operands are replicated, the two groups of a wave of 32 trade their chunks.
static Val *share_words(const Tiling *t, Val *words, int length) {
  Kernel *k = t->k;
  if (!t->fragments.matrix->is_replicated)
    return words;
  Val *all = NEW(k->arena, Val, operand_words(t, length));
  Val is_first = is_first_of_row(t);
  for (int n = 0; 2 * n < operand_words(t, length); n++) {
    Val other = from_lane_xor(k, words[n], t->fragments.matrix->group_stride);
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
    words[n] = k->vendor->join_halves(k, low, high, true);
  }
  return words;
}

static Val *round_to_f8(Kernel *k, Element element, const Val *elements, int count) {
  Val *words = NEW(k->arena, Val, count / 4);
  for (int n = 0; n < count / 4; n++)
    words[n] = k->vendor->narrow_f8(k, element, elements + 4 * n);
  return words;
}

static Val *as_rounded_to_f8(const Tiling *t, const Val *elements, int count) {
  Kernel *k = t->k;
  Element element = t->fragments.matrix->element;
  Val *words = round_to_f8(k, element, elements, count), *rounded = NEW(k->arena, Val, count);
  for (int n = 0; n < count; n++)
    rounded[n] = extract(k, k->vendor->widen_f8(k, element, words[n / 4], n / 2 % 2), n % 2);
  return rounded;
}

Val add_as_rounded_to_f8(const Tiling *t, Val sum, const Val *elements, int count) {
  Kernel *k = t->k;
  const Val *rounded = as_rounded_to_f8(t, elements, count);
  for (int n = 0; n < count; n++)
    sum = add(k, sum, rounded[n]);
  return sum;
}

Val *residual_of(const Tiling *t, const Val *elements, int length) {
  bool is_fnuz = t->fragments.matrix->element == ELEMENT_F8E4M3FNUZ;
  int count = length / t->fragments.groups;
  Val *residuals = as_rounded_to_f8(t, elements, count);
  for (int n = 0; n < count; n++)
    residuals[n] = sub(t->k, elements[n], residuals[n]);
  return round_to_f8(t->k, is_fnuz ? ELEMENT_F8E5M2FNUZ : ELEMENT_F8E5M2, residuals, count);
}

Val *operand_of(const Tiling *t, const Val *elements, int length) {
  Element element = t->fragments.matrix->element;
  int count = length / t->fragments.groups;
  if (element_is_f8(element))
    return round_to_f8(t->k, element, elements, count);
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
    int width = 32 / per_word;
    int64_t bits = per_word == 1 ? -1 : ((INT64_C(1) << width) - 1) << (n % per_word * width);
    Val part = choose(k, conditions[n], int32(k, bits), int32(k, 0));
    words[n / per_word] = n % per_word ? either(k, words[n / per_word], part) : part;
  }
  return share_words(t, words, length);
}
