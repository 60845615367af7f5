// Which tokens a workgroup of DqDkDv owns, which of the other side's meet them, and what it knows
// of a query.
#include "codegen/kernels/backward/backward.h"

#include "codegen/tile/softmax.h"
#include "ir/bounds.h"

#include <math.h>

Share locate_share(const Tiling *t, const Backward *backward, const Role *role, Val number) {
  Kernel *k = t->k;
  const Problem *problem = backward->problem;
  const Storage *tensors[] = {problem->q, problem->k},
                *starts[] = {problem->query_starts, problem->key_starts};
  Share share = {.backward = backward, .role = role, .tiling = t};
  int own = role->side;
  // Under a causal mask, early keys and late queries have the most work, and so they start first.
  Val head_set, block = deal_workgroup(k, number, role->head_sets, role->blocks, &head_set);
  if (own == ATTENTION_Q)
    block = sub(k, plus(k, emit_expr32(k, role->blocks), -1), block);
  Val heads = emit_expr32(k, tensors[own]->type->dims[AXIS_HEAD]),
      group = emit_expr32(k, problem->group);
  Val head = modulo(k, head_set, heads);
  k->indices[SCORE_BATCH] = quotient(k, head_set, heads);
  k->indices[INDEX_KEY_HEAD] = own == ATTENTION_K ? head : quotient(k, head, group);
  k->indices[SCORE_HEAD] = share.first_head = own == ATTENTION_K ? mul(k, head, group) : head;
  share.head_count = own == ATTENTION_K ? group : int32(k, 1);
  Stretch stretch = {0};
  if (starts[own]) {
    const Packing packing = {starts[own], tensors[own]->type->dims[AXIS_TOKEN],
                             expr_constant(k->exprs, 1), backward->rows};
    stretch = find_stretch(k, &packing, &block);
    share.is_outside = stretch.is_outside;
  }
  for (int side = ATTENTION_Q; side <= ATTENTION_K; side++) {
    const Expr *tokens = tensors[side]->type->dims[AXIS_TOKEN];
    Span span = !starts[side] ? (Span){int32(k, 0), emit_expr32(k, tokens)}
                : side == own ? stretch.tokens
                              : sequence_span(k, starts[side], tokens);
    share.starts[side] = span.begin;
    k->indices[SCORE_QUERY_COUNT + side] = share.counts[side] = sub(k, span.end, span.begin);
  }
  share.first_row = times(k, block, backward->rows);
  share.row = add(k, share.first_row, emit_expr32(k, lane_row(t)));
  if (starts[own])
    return_if(k, negation(k, less(k, share.first_row, share.counts[own])));
  return share;
}

Val share_clamp(const Share *share, int side, Val token) {
  Kernel *k = share->tiling->k;
  return minimum(k, token, plus(k, share->counts[side], -1));
}

Val load_of_query(const Share *share, const Storage *storage, Val query, int column) {
  Kernel *k = share->tiling->k;
  Sheet sheet = query_sheet(k, share->backward->problem, storage);
  Val token = add(k, share->starts[ATTENTION_Q], share_clamp(share, ATTENTION_Q, query));
  const Expr *offset = sheet_offset(k, &sheet, token, expr_constant(k->exprs, column));
  return load_invariant(k, k->f32, element_address(k, storage, offset), 4);
}

Statistics statistics_load(const Share *share, Val query) {
  const Backward *backward = share->backward;
  Statistics loaded;
  loaded.of[STATISTIC_MEAN] = load_of_query(share, backward->means, query, 0);
  loaded.of[STATISTIC_PEAK] = load_of_query(share, backward->totals, query, 0);
  loaded.of[STATISTIC_OFFSET] = keeps_sums(backward)
                                    ? load_of_query(share, backward->totals, query, 1)
                                    : float32(share->tiling->k, 1);
  return loaded;
}

Statistics statistics_settle(const Share *share, Statistics loaded) {
  Kernel *k = share->tiling->k;
  Val peak = loaded.of[STATISTIC_PEAK], sum = loaded.of[STATISTIC_OFFSET], zero = float32(k, 0);
  bool is_pair = keeps_sums(share->backward);
  Val is_empty = is_pair ? equal(k, sum, zero) : equal(k, peak, float32(k, -INFINITY));
  // Against an infinite peak, every weight is 0.
  loaded.of[STATISTIC_PEAK] = choose(k, is_empty, float32(k, INFINITY), peak);
  loaded.of[STATISTIC_OFFSET] =
      is_pair ? choose(k, is_empty, zero, negation(k, math(k, MATH_FAST_LOG2, sum))) : NULL;
  return loaded;
}

Val statistics_show_fill(const Share *share, Statistics statistics) {
  Kernel *k = share->tiling->k;
  return less(k, statistics.of[STATISTIC_PEAK],
              float32(k, share->backward->problem->weak_fill / 2));
}

// Whether a bound never falls from one query to the next, and is the same for all heads.
static bool rises(const Expr *bound) {
  if (expr_reads(bound, SCORE_HEAD))
    return false;
  if (!expr_reads(bound, SCORE_QUERY) || bound->kind == EXPR_INDEX)
    return true;
  if (bound->kind == EXPR_DIV)
    return !bound->operands[1]->indices && rises(bound->operands[0]);
  bool is_sum = bound->kind == EXPR_SUM && !bound->may_overflow;
  bool is_choice = bound->kind == EXPR_SELECT && !expr_reads(bound->operands[0], SCORE_QUERY);
  if (!is_sum && !is_choice && bound->kind != EXPR_MIN && bound->kind != EXPR_MAX)
    return false;
  for (int n = 0; n < bound->operand_count; n++)
    if (!rises(bound->operands[n]) ||
        (is_sum && bound->factors[n] < 0 && expr_reads(bound->operands[n], SCORE_QUERY)))
      return false;
  return true;
}

// The first query whose rising bound is above `key`, or their count. Each round tries a wave's
// worth.
static Val first_query_above(const Share *share, const Expr *bound, Val key) {
  Kernel *k = share->tiling->k;
  int bits = __builtin_ctz(k->target->wave_size);
  Val count = share->counts[ATTENTION_Q], passed = variable(k, int32(k, 0));
  Val top_bit =
      sub(k, int32(k, 31), call_overloaded(k, "llvm.ctlz", VALS(count, LLVMConstNull(k->i1))));
  Val rounds = plus(k, quotient(k, top_bit, int32(k, bits)), 1);
  Loop loop = begin_loop(k, int32(k, 0), rounds, int32(k, 1));
  Val shift = times(k, sub(k, plus(k, rounds, -1), loop.counter), bits);
  Val left = LLVMBuildLShr(k->builder, sub(k, count, get(k, passed)), shift, "");
  Val strides = minimum(k, plus(k, k->indices[INDEX_LANE], 1), left);
  Val query = add(k, plus(k, get(k, passed), -1), LLVMBuildShl(k->builder, strides, shift, ""));
  k->indices[SCORE_QUERY] = maximum(k, query, int32(k, 0));
  Val lanes = lanes_where(k, negation(k, less(k, key, emit_expr32(k, bound))));
  Val below = minimum(k, resize(k, call_overloaded(k, "llvm.ctpop", VALS(lanes)), k->i32), left);
  set(k, passed, add(k, get(k, passed), LLVMBuildShl(k->builder, below, shift, "")));
  end_loop(k, loop);
  return get(k, passed);
}

// What the bound query adds to the reach, if it sees these keys.
static Span meet(const Share *share, Span hull, const KeySet *set, Val applies) {
  Kernel *k = share->tiling->k;
  Span spans[MAX_KEY_RANGES];
  row_spans(k, set, spans);
  for (Span *span = spans; span < spans + set->count; span++) {
    Val meets = applies;
    if (share->role->side == ATTENTION_K) {
      Val end = minimum(k, span->end, plus(k, share->first_row, share->backward->rows));
      meets = both(k, meets, less(k, maximum(k, span->begin, share->first_row), end));
      *span = (Span){k->indices[SCORE_QUERY], plus(k, k->indices[SCORE_QUERY], 1)};
    }
    hull = widen(k, hull, (Span){span->begin, choose(k, meets, span->end, span->begin)});
  }
  return hull;
}

// Looks at every query that could matter, which serves any bounds.
static Span scan_queries(const Share *share) {
  Kernel *k = share->tiling->k;
  const Problem *problem = share->backward->problem;
  bool has_fills = isfinite(problem->weak_fill),
       by_head = has_fills || bounds_read(&problem->visible, SCORE_HEAD);
  Span queries = {int32(k, 0), share->counts[ATTENTION_Q]}, hull = empty_span(k);
  if (share->role->side == ATTENTION_Q)
    queries = (Span){share->first_row,
                     minimum(k, queries.end, plus(k, share->first_row, share->backward->rows))};
  Span slots = {variable(k, hull.begin), variable(k, hull.end)};
  Loop heads = begin_loop(k, int32(k, 0), by_head ? share->head_count : int32(k, 1), int32(k, 1));
  Loop loop = begin_loop(k, queries.begin, queries.end, int32(k, k->target->wave_size));
  k->indices[SCORE_HEAD] = add(k, share->first_head, heads.counter);
  k->indices[SCORE_QUERY] =
      minimum(k, add(k, loop.counter, k->indices[INDEX_LANE]), plus(k, queries.end, -1));
  hull = meet(share, (Span){get(k, slots.begin), get(k, slots.end)}, &problem->visible,
              LLVMConstAllOnes(k->i1));
  if (has_fills) {
    KeySet unfilled = attention_visible(k->program->function->module, problem->op, true);
    Statistics statistics =
        statistics_settle(share, statistics_load(share, k->indices[SCORE_QUERY]));
    hull = meet(share, hull, &unfilled, statistics_show_fill(share, statistics));
  }
  set(k, slots.begin, hull.begin);
  set(k, slots.end, hull.end);
  end_loop(k, loop);
  end_loop(k, heads);
  k->indices[SCORE_HEAD] = share->first_head;
  return hull_of_lanes(k, (Span){get(k, slots.begin), get(k, slots.end)}, k->target->wave_size);
}

Span share_reach(const Share *share) {
  Kernel *k = share->tiling->k;
  const Problem *problem = share->backward->problem;
  const KeySet *set = &problem->visible;
  bool can_search = share->role->side == ATTENTION_K && !isfinite(problem->weak_fill);
  for (int n = 0; n < set->count; n++)
    can_search &= rises(set->begin[n]) && rises(set->end[n]);
  if (!can_search)
    return scan_queries(share);
  Val last_key =
      share_clamp(share, ATTENTION_K, plus(k, share->first_row, share->backward->rows - 1));
  Span hull = empty_span(k);
  for (int n = 0; n < set->count; n++) {
    Val begin = first_query_above(share, set->end[n], share->first_row);
    hull = widen(k, hull, (Span){begin, first_query_above(share, set->begin[n], last_key)});
  }
  return hull_of_lanes(k, hull, 1);
}

bool share_full_queries(const Share *share, Span *queries) {
  Kernel *k = share->tiling->k;
  const KeySet *set = &share->backward->problem->certain;
  if (share->role->side != ATTENTION_K || set->count > 1 || !rises(set->begin[0]) ||
      !rises(set->end[0]))
    return false;
  Val first_key = from_first_lane(k, share->row);
  queries->begin = first_query_above(
      share, set->end[0], plus(k, first_key, share->backward->fragments.matrix->size - 1));
  queries->end = first_query_above(share, set->begin[0], first_key);
  return true;
}
