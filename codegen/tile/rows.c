#include "codegen/tile/rows.h"

static Val prefix_sum(Kernel *k, const Storage *starts, Val position, const Expr *tokens) {
  const Expr *count = starts->type->dims[0];
  Val inside = maximum(k, minimum(k, position, plus(k, emit_expr32(k, count), -1)), int32(k, 0));
  const Expr *index = bind_index(k, INDEX_TOKEN, count, inside);
  Val start = minimum(k, load_element(k, starts, &index), emit_expr32(k, tokens));
  return resize(k, maximum(k, start, int32(k, 0)), k->i32);
}

Span sequence_span(Kernel *k, const Storage *starts, const Expr *tokens) {
  Val begin = prefix_sum(k, starts, k->indices[SCORE_BATCH], tokens);
  return (Span){
      begin, maximum(k, prefix_sum(k, starts, plus(k, k->indices[SCORE_BATCH], 1), tokens), begin)};
}

static Val last_stretch(Kernel *k, const Packing *packing) {
  return emit_expr32(k, packing->starts->type->dims[0]);
}

// Stretch 0 is the tokens before the first sequence, and the last is those after the last sequence.
static Val stretch_start(Kernel *k, const Packing *packing, Val stretch) {
  Val start = prefix_sum(k, packing->starts, plus(k, stretch, -1), packing->tokens);
  Val is_past = less(k, last_stretch(k, packing), stretch);
  return choose(k, equal(k, stretch, int32(k, 0)), int32(k, 0),
                choose(k, is_past, emit_expr32(k, packing->tokens), start));
}

// Each stretch's blocks are numbered from here, which leaves it room for a last, partial one.
static Val first_block(Kernel *k, const Packing *packing, Val stretch) {
  Val rows = mul(k, stretch_start(k, packing, stretch), emit_expr32(k, packing->rows_per_token));
  return add(k, quotient(k, rows, int32(k, packing->block_rows)), stretch);
}

Stretch find_stretch(Kernel *k, const Packing *packing, Val *block) {
  Val last = last_stretch(k, packing), found = variable(k, int32(k, 0));
  Val spare_bits = call_overloaded(k, "llvm.ctlz", VALS(last, LLVMConstNull(k->i1)));
  Loop loop = begin_loop(k, spare_bits, int32(k, 32), int32(k, 1));
  Val bit = LLVMBuildShl(k->builder, int32(k, 1), sub(k, int32(k, 31), loop.counter), "");
  Val candidate = minimum(k, either(k, get(k, found), bit), last);
  Val is_later = less(k, *block, first_block(k, packing, candidate));
  set(k, found, choose(k, is_later, get(k, found), candidate));
  end_loop(k, loop);
  Val stretch = from_first_lane(k, get(k, found)), begin = stretch_start(k, packing, stretch);
  k->indices[SCORE_BATCH] = plus(k, stretch, -1);
  *block = sub(k, *block, first_block(k, packing, stretch));
  Val end = maximum(k, stretch_start(k, packing, plus(k, stretch, 1)), begin);
  return (Stretch){{begin, end},
                   either(k, equal(k, stretch, int32(k, 0)), equal(k, stretch, last))};
}

// Returns the block's number within its sequence.
static Val find_sequence(Kernel *k, RowBlock *block, Val number) {
  const Forward *forward = block->forward;
  const Problem *problem = forward->problem;
  const Packing packing = {problem->query_starts, problem->queries, forward->packed_heads,
                           forward->rows};
  Stretch stretch = find_stretch(k, &packing, &number);
  block->is_outside = stretch.is_outside;
  block->first_query = stretch.tokens.begin;
  k->indices[SCORE_QUERY_COUNT] = sub(k, stretch.tokens.end, stretch.tokens.begin);
  if (problem->key_starts) {
    Span keys = sequence_span(k, problem->key_starts, problem->keys);
    block->first_key = keys.begin;
    k->indices[SCORE_KEY_COUNT] = sub(k, keys.end, keys.begin);
  }
  return number;
}

// Workgroups go to the dies in turn. Taking as many streams at a time keeps what each one reads in
// one die's cache.
Val deal_workgroup(Kernel *k, Val number, const Expr *streams, const Expr *blocks, Val *stream) {
  ExprPool *pool = k->exprs;
  const Expr *dies = expr_constant(pool, k->target->dies > 1 ? k->target->dies : 8);
  Val abreast = emit_expr32(
      k, expr_select(pool, expr_scale(pool, expr_mod(pool, streams, dies), -1), dies, streams));
  Val count = emit_expr32(k, blocks), turn = quotient(k, number, abreast);
  *stream = add(k, mul(k, quotient(k, turn, count), abreast), modulo(k, number, abreast));
  return modulo(k, turn, count);
}

// Later rows see more keys under a causal mask, so they start first.
static Val order_workgroups(Kernel *k, RowBlock *block) {
  const Forward *forward = block->forward;
  Val stream, number = deal_workgroup(k, k->indices[INDEX_WORKGROUP],
                                      expr_mul(k->exprs, forward->head_sets, forward->splits),
                                      forward->row_blocks, &stream);
  // Split by split, so that those which have work at a short length start side by side.
  Val head_sets = emit_expr32(k, forward->head_sets);
  block->split = modulo(k, quotient(k, stream, head_sets), emit_expr32(k, forward->splits));
  block->split_index = bind_index(k, INDEX_SPLIT, forward->splits, block->split);
  block->head_set = modulo(k, stream, head_sets);
  return sub(k, plus(k, emit_expr32(k, forward->row_blocks), -1), number);
}

// Returns the row, brought inside the sequence.
static Val bind_row(Kernel *k, const RowBlock *block, Val row) {
  Val packed = emit_expr32(k, block->forward->packed_heads);
  row = minimum(k, row, plus(k, block->row_count, -1));
  k->indices[SCORE_QUERY] = quotient(k, row, packed);
  k->indices[SCORE_HEAD] = add(k, mul(k, block->head_set, packed), modulo(k, row, packed));
  return row;
}

RowBlock locate_rows(Kernel *k, const Forward *forward) {
  const Problem *problem = forward->problem;
  RowBlock block = {.forward = forward, .first_query = int32(k, 0), .first_key = int32(k, 0)};
  Val number = order_workgroups(k, &block), packed = emit_expr32(k, forward->packed_heads);
  k->indices[SCORE_QUERY_COUNT] = emit_expr32(k, problem->queries);
  k->indices[SCORE_KEY_COUNT] = emit_expr32(k, problem->keys);
  if (problem->query_starts) {
    number = find_sequence(k, &block, number);
  } else {
    Val per_batch = emit_expr32(k, expr_div(k->exprs, problem->heads, forward->packed_heads));
    k->indices[SCORE_BATCH] = quotient(k, block.head_set, per_batch);
    block.head_set = modulo(k, block.head_set, per_batch);
  }
  block.row_count = mul(k, k->indices[SCORE_QUERY_COUNT], packed);
  block.first_row = times(k, number, forward->rows);
  if (problem->query_starts)
    return_if(k, negation(k, less(k, block.first_row, block.row_count)));
  k->indices[INDEX_KEY_HEAD] = forward->packed_heads == problem->group
                                   ? block.head_set
                                   : quotient(k, block.head_set, emit_expr32(k, problem->group));
  int size = forward->schedule.matrix_size;
  Val wave =
      from_first_lane(k, quotient(k, k->indices[INDEX_THREAD], int32(k, k->target->wave_size)));
  Val wave_row = add(k, block.first_row, times(k, wave, size));
  Val row = add(k, wave_row, both(k, k->indices[INDEX_LANE], int32(k, size - 1)));
  block.wave_has_rows = less(k, wave_row, block.row_count);
  block.has_row = less(k, row, block.row_count);
  block.row = bind_row(k, &block, row);
  block.query_token = add(k, block.first_query, k->indices[SCORE_QUERY]);
  return block;
}

Sheet query_sheet(Kernel *k, const Problem *problem, const Storage *storage) {
  return (Sheet){storage,
                 problem->query_starts ? expr_constant(k->exprs, 0) : problem->indices[SCORE_BATCH],
                 problem->indices[SCORE_HEAD]};
}

Sheet key_sheet(Kernel *k, const Problem *problem, const Storage *storage) {
  return (Sheet){storage,
                 problem->key_starts ? expr_constant(k->exprs, 0) : problem->indices[SCORE_BATCH],
                 expr_index(k->exprs, INDEX_KEY_HEAD, storage->type->dims[AXIS_HEAD])};
}

void row_spans(Kernel *k, const KeySet *set, Span *spans) {
  for (int n = 0; n < set->count; n++) {
    spans[n].begin = emit_expr32(k, set->begin[n]);
    spans[n].end = emit_expr32(k, set->end[n]);
  }
}

// The index variables that differ from one row of a block to another, as bits.
static uint32_t row_indices(bool spans_heads) {
  return 1U << SCORE_QUERY | (spans_heads ? 1U << SCORE_HEAD : 0);
}

static bool range_varies(const Forward *forward, const KeySet *set, int n) {
  return (set->begin[n]->indices | set->end[n]->indices) &
         row_indices(!expr_equals(forward->packed_heads, 1));
}

Span empty_span(Kernel *k) {
  return (Span){int32(k, INT32_MAX), int32(k, 0)};
}

static Val has_keys(Kernel *k, Span span) {
  return less(k, span.begin, span.end);
}

static Span choose_span(Kernel *k, Val condition, Span if_true, Span if_false) {
  Val begin = choose(k, condition, if_true.begin, if_false.begin);
  return (Span){begin, choose(k, condition, if_true.end, if_false.end)};
}

Span widen(Kernel *k, Span hull, Span span) {
  span = choose_span(k, has_keys(k, span), span, empty_span(k));
  Val begin = minimum(k, hull.begin, span.begin);
  return (Span){begin, maximum(k, hull.end, span.end)};
}

// The first 16 lanes are reached by permuting, which is quicker than going through LDS.
static Val across_wave(Kernel *k, Val value, Combine *combine, int lanes) {
  value = across_lanes(k, value, combine, 1, lanes < 16 ? lanes : 16);
  Val result = from_first_lane(k, value);
  for (int lane = 16; lane < lanes; lane += 16)
    result = combine(k, result, from_lane(k, value, lane));
  return result;
}

Span hull_of_lanes(Kernel *k, Span own, int lanes) {
  Val begin = across_wave(k, own.begin, minimum, lanes);
  Val end = across_wave(k, own.end, maximum, lanes);
  return (Span){minimum(k, begin, end), end};
}

static Span block_hull(Kernel *k, const RowBlock *block, const KeySet *set, int n) {
  bool varies = range_varies(block->forward, set, n);
  int rows = varies ? block->forward->rows : 1, wave_size = k->target->wave_size;
  int lanes = rows < wave_size ? rows : wave_size;
  Val head = k->indices[SCORE_HEAD], query = k->indices[SCORE_QUERY];
  Span hull = empty_span(k), spans[MAX_KEY_RANGES];
  for (int first = 0; first < rows; first += lanes) {
    Val lane = both(k, k->indices[INDEX_LANE], int32(k, lanes - 1));
    bind_row(k, block, add(k, plus(k, block->first_row, first), lane));
    row_spans(k, set, spans);
    hull = widen(k, hull, spans[n]);
  }
  k->indices[SCORE_HEAD] = head;
  k->indices[SCORE_QUERY] = query;
  return hull_of_lanes(k, hull, lanes);
}

// Where split `number` of `working` starts among `count` keys.
static Val split_boundary(Kernel *k, Val number, Val working, Val count) {
  enum { GRAIN = 16 };
  Val whole = mul(k, quotient(k, count, working), number);
  Val part = quotient(k, mul(k, modulo(k, count, working), number), working);
  return choose(k, less(k, number, working), both(k, add(k, whole, part), int32(k, -GRAIN)), count);
}

static void take_split(Kernel *k, const RowBlock *block, Span *spans, int count) {
  Val keys = int32(k, 0);
  for (int n = 0; n < count; n++)
    keys = add(k, keys, sub(k, spans[n].end, spans[n].begin));
  Val working = minimum(k, quotient(k, keys, int32(k, MIN_SPLIT_KEYS)),
                        emit_expr32(k, block->forward->splits));
  working = maximum(k, working, int32(k, 1));
  Val skipped = split_boundary(k, block->split, working, keys);
  Val taken = split_boundary(k, plus(k, block->split, 1), working, keys);
  for (int n = 0; n < count; n++) {
    Val begin = spans[n].begin, length = sub(k, spans[n].end, begin);
    Val before = minimum(k, skipped, length), through = minimum(k, taken, length);
    spans[n].begin = from_first_lane(k, add(k, begin, before));
    spans[n].end = from_first_lane(k, add(k, begin, through));
    skipped = sub(k, skipped, before);
    taken = sub(k, taken, through);
  }
}

void block_spans(Kernel *k, const RowBlock *block, const KeySet *set, Span *spans) {
  for (int n = 0; n < set->count; n++)
    spans[n] = block_hull(k, block, set, n);
  if (set->count == 2) {
    Val latest_begin = maximum(k, spans[0].begin, spans[1].begin);
    Val overlap = less(k, latest_begin, minimum(k, spans[0].end, spans[1].end));
    spans[0] = choose_span(k, overlap, widen(k, spans[0], spans[1]), spans[0]);
    spans[1].end = choose(k, overlap, spans[1].begin, spans[1].end);
  }
  if (block->forward->partial_out)
    take_split(k, block, spans, set->count);
}

Span wave_span(Kernel *k, const RowBlock *block, const KeySet *set, const Span *own) {
  Span hull = empty_span(k);
  bool varies = false;
  for (int n = 0; n < set->count; n++) {
    hull = widen(k, hull, own[n]);
    varies |= range_varies(block->forward, set, n);
  }
  hull = hull_of_lanes(k, hull, varies ? block->forward->schedule.matrix_size : 1);
  hull.end = choose(k, block->wave_has_rows, hull.end, hull.begin);
  return hull;
}

// Whether a bound moves on by at most one key from one query to the next. Where it wraps, it is far
// outside the keys on both sides.
static bool creeps(const Expr *bound) {
  if (!expr_reads(bound, SCORE_QUERY) || bound->kind == EXPR_INDEX)
    return true;
  bool is_sum = bound->kind == EXPR_SUM;
  if (!is_sum && bound->kind != EXPR_MIN && bound->kind != EXPR_MAX &&
      !(bound->kind == EXPR_WRAP && bound->number == 32))
    return false;
  int moving = 0;
  for (int n = 0; n < bound->operand_count; n++)
    if (expr_reads(bound->operands[n], SCORE_QUERY) &&
        (!creeps(bound->operands[n]) || (is_sum && (bound->factors[n] != 1 || moving++))))
      return false;
  return true;
}

bool keys_may_have_holes(const Problem *problem, const KeySet *set, bool spans_heads) {
  const Block *region = problem->op->region;
  for (size_t n = 0; n < region->ops.count; n++) {
    const Op *op = region->ops.items[n];
    if (op->kind == OP_MASK && op->operand_count > 0 && op->attr.mask->names)
      return true;
  }
  uint32_t rows = row_indices(spans_heads), heads = rows & 1U << SCORE_HEAD;
  for (int n = 0; n < set->count; n++) {
    const Expr *begin = set->begin[n], *end = set->end[n];
    bool shares_an_end = !(begin->indices & rows) || !(end->indices & rows);
    if (!shares_an_end &&
        ((begin->indices | end->indices) & heads || !creeps(begin) || !creeps(end)))
      return true;
  }
  return false;
}
