// The two stages that only pass over the rows.
#include "codegen/kernels/backward/pieces.h"
#include "codegen/kernels/backward/statistics.h"
#include "codegen/kernels/backward/table_gradient.h"
#include "codegen/kernels/kernels.h"
#include "codegen/tile/fragment.h"
#include "codegen/tile/workgroups.h"

#include <math.h>

typedef struct RowPass {
  Matrix shape; // never multiplied: it only deals a row out to lanes
  Tiling tiling;
  Indices at; // the batch, head and token of the lane's row
  Val has_row;
} RowPass;

static void deal_rows(Kernel *k, Element element, RowPass *pass) {
  pass->shape = (Matrix){.element = element,
                         .size = ROWS_PER_WAVE,
                         .depth = 1,
                         .lane_rows = 1,
                         .row_stride = 1,
                         .group_stride = ROWS_PER_WAVE};
  pass->tiling = tiling_create(k, fragments_of(k->target, &pass->shape, 1), BACKWARD_THREADS);
  pass->tiling.outputs = pass->tiling.fragments;
}

static void begin_rows(Kernel *k, const Backward *backward, Val workgroup, Element element,
                       RowPass *pass) {
  deal_rows(k, element, pass);
  const Expr *const *dims = backward->means->type->dims;
  Val count = emit_size(k, type_element_count(k->exprs, backward->means->type));
  Val first = times(k, resize(k, workgroup, k->i64), rows_per_workgroup(k->target));
  Val row = add(k, first, emit_of_thread(&pass->tiling, lane_row(&pass->tiling, 0)));
  pass->has_row = less(k, row, count);
  row = resize(k, minimum(k, row, plus(k, count, -1)), LLVMTypeOf(count));
  pass->at = thread_indices(k);
  for (int axis = AXIS_TOKEN; axis >= AXIS_BATCH; axis--) {
    Val dim = emit_size(k, dims[axis]);
    pass->at.of[axis] = resize(k, axis ? modulo(k, row, dim) : row, k->i32);
    row = quotient(k, row, dim);
  }
}

static int lane_elements(const RowPass *pass, const Storage *storage) {
  const Fragments *f = &pass->tiling.fragments;
  return padded_rows(f, (int)storage->type->dims[AXIS_COLUMN]->number) / f->groups;
}

static Val *load_floats(const RowPass *pass, const Storage *storage) {
  Kernel *k = pass->tiling.k;
  HeadSlice slice = {storage, pass->at};
  Val *words = fragment_load(&pass->tiling, &slice, pass->at.of[AXIS_TOKEN]);
  Val *floats = NEW(k->arena, Val, lane_elements(pass, storage));
  for (int n = 0; n < lane_elements(pass, storage); n++) {
    Val bits = pass->shape.element == ELEMENT_F32
                   ? words[n]
                   : extract(k, reinterpret(k, words[n / 2], LLVMVectorType(k->i16, 2)), n % 2);
    floats[n] = from_bits(k, pass->shape.element, bits);
  }
  return floats;
}

static void store_floats(const RowPass *pass, const Storage *storage, const Val *floats) {
  Kernel *k = pass->tiling.k;
  HeadSlice slice = {storage, pass->at};
  fragment_store(&pass->tiling, &slice, pass->at.of[AXIS_TOKEN],
                 (int)storage->type->dims[AXIS_COLUMN]->number, floats, NULL,
                 LLVMConstAllOnes(k->i1));
}

static void clear_row(const RowPass *pass, const Storage *storage) {
  Kernel *k = pass->tiling.k;
  Val *zeros = NEW(k->arena, Val, lane_elements(pass, storage));
  for (int n = 0; n < lane_elements(pass, storage); n++)
    zeros[n] = float32(k, 0);
  store_floats(pass, storage, zeros);
}

// DqDkDv writes the bias's gradient only where a query sees a key.
static void clear_bias(const RowPass *pass, const Backward *backward) {
  Kernel *k = pass->tiling.k;
  const Problem *problem = backward->problem;
  const Storage *bias = backward->of_bias;
  if (!bias || (problem_sees_all(problem) && !backward->mapped))
    return;
  const Expr *width = bias->type->dims[AXIS_COLUMN];
  Loop loop = begin_loop(k, quotient(k, k->lane, int32(k, ROWS_PER_WAVE)), emit_size32(k, width),
                         int32(k, pass->tiling.fragments.groups));
  Indices at = pass->at;
  at.of[AXIS_COLUMN] = loop.counter;
  store_element(k, &at, bias, bias->offset, float32(k, 0));
  end_loop(k, loop);
}

static Val load_of_row(const RowPass *pass, const Storage *storage, int column) {
  Kernel *k = pass->tiling.k;
  const Expr *indices[AXIS_COUNT];
  axis_indices(k->exprs, storage->type, indices);
  indices[AXIS_COLUMN] = expr_constant(k->exprs, column);
  return load_element(k, &pass->at, storage, indices);
}

// Settled, and without the mean.
static Statistics row_statistics(const RowPass *pass, const Backward *backward) {
  Statistics loaded = {0};
  loaded.of[STATISTIC_PEAK] = load_of_row(pass, backward->totals, 0);
  if (keeps_sums(backward))
    loaded.of[STATISTIC_OFFSET] = load_of_row(pass, backward->totals, 1);
  return statistics_settle(pass->tiling.k, backward, loaded);
}

// What comes back for a log-sum-exp of -inf is often NaN, which a weight of 0 would not stop.
static Val lse_gradient(const RowPass *pass, const Backward *backward) {
  Kernel *k = pass->tiling.k;
  Val is_empty = equal(k, row_statistics(pass, backward).of[STATISTIC_PEAK], float32(k, INFINITY));
  return choose(k, is_empty, float32(k, 0), load_of_row(pass, backward->lse_gradient, 0));
}

void emit_ograd_dot_o(Kernel *k, const Launch *launch) {
  const Backward *backward = launch->backward;
  Val workgroup = k->workgroup;
  if (backward->of_table)
    table_clear(k, backward->of_table);
  if (backward->pieces.first_slots) {
    Branch first = begin_if(k, equal(k, workgroup, int32(k, 0)));
    return_if(k, less(k, int32(k, 0), wave_number(k)));
    deal_slots_to_sequences(k, backward);
    return_from(k, first);
    workgroup = plus(k, workgroup, -1);
  }
  if (backward->of_table)
    return_if(k,
              negation(k, less(k, workgroup, emit_size(k, row_workgroups(k->program, backward)))));
  RowPass pass;
  begin_rows(k, backward, workgroup, backward->problem->element, &pass);
  Val *gradient = load_floats(&pass, backward->gradient),
      *output = load_floats(&pass, backward->output);
  Val mean = float32(k, 0);
  for (int n = 0; n < lane_elements(&pass, backward->output); n++)
    mean = multiply_add(k, gradient[n], output[n], mean);
  mean = across_row(&pass.tiling, mean, add);
  Val largest = float32(k, 0);
  for (int n = 0; n < lane_elements(&pass, backward->output); n++)
    largest = maximum(k, largest, call_overloaded(k, "llvm.fabs", VALS(gradient[n])));
  largest = across_row(&pass.tiling, largest, maximum);
  return_if(k, negation(k, pass.has_row));
  if (backward->query_sums)
    clear_row(&pass, backward->query_sums);
  clear_bias(&pass, backward);
  return_if(k, negation(k, is_first_of_row(&pass.tiling)));
  if (backward->lse_gradient)
    mean = sub(k, mean, lse_gradient(&pass, backward));
  store_element(k, &pass.at, backward->means, backward->means->offset, mean);
  if (backward->magnitudes)
    store_element(k, &pass.at, backward->magnitudes, backward->magnitudes->offset, largest);
}

// The row as its region sees it. One outside every packed sequence gets some valid indices.
static Indices score_indices(const RowPass *pass, const Problem *problem) {
  Kernel *k = pass->tiling.k;
  Indices at = pass->at;
  if (!problem->query_starts)
    return at;
  Val token = at.of[AXIS_TOKEN];
  Val sequence = at.of[SCORE_BATCH] =
      sequence_of_token(k, problem->query_starts, problem->queries, token);
  Range queries = sequence_tokens(k, problem->query_starts, problem->queries, sequence);
  at.of[SCORE_QUERY] = maximum(k, sub(k, token, queries.begin), int32(k, 0));
  at.of[SCORE_QUERY_COUNT] = sub(k, queries.end, queries.begin);
  if (problem->key_starts) {
    Range keys = sequence_tokens(k, problem->key_starts, problem->keys, sequence);
    at.of[SCORE_KEY_COUNT] = sub(k, keys.end, keys.begin);
  }
  return at;
}

// The sink has no row of V, so its dS is -P * mean.
static void add_sink_to_table(const RowPass *pass, const Backward *backward) {
  Kernel *k = pass->tiling.k;
  const Problem *problem = backward->problem;
  ScoreFunction sink = score_function(
      k, problem->op, problem->op->region->results.items[YIELD_SINK], SCORE_AS_WRITTEN);
  TableLoads loads = table_loads(k, &sink);
  if (!loads.count)
    return;
  Branch has_sequences = begin_if(k, less(k, int32(k, 0), emit_size(k, problem->batch)));
  Indices at = score_indices(pass, problem);
  ScoreRow row = score_begin_row(k, &sink, &at);
  Val weight =
      statistics_weight(k, row_statistics(pass, backward), score_evaluate(k, &row, NULL, NULL));
  Val of_sink = negation(k, mul(k, weight, load_of_row(pass, backward->means, 0)));
  Val counts = both(k, both(k, pass->has_row, is_first_of_row(&pass->tiling)),
                    negation(k, equal(k, weight, float32(k, 0))));
  for (size_t n = 0; n < loads.count; n++) {
    Val term = mul(k, of_sink, score_slope(k, &row, loads.items[n]->results));
    table_add(k, backward->of_table, loads.items[n], &at,
              VALS(choose(k, counts, term, float32(k, 0))));
  }
  end_if(k, has_sequences);
}

// The lane's row, summed over `count` slots from the pass's own.
static Val *sum_of_slots(const RowPass *pass, const Storage *slots, Val count) {
  enum { ELEMENTS_IN_FLIGHT = 48 };
  Kernel *k = pass->tiling.k;
  int elements = lane_elements(pass, slots), abreast = (ELEMENTS_IN_FLIGHT - 1) / elements + 1;
  abreast = abreast < 4 ? abreast : 4;
  Val *sums = NEW(k->arena, Val, elements);
  for (int e = 0; e < elements; e++)
    sums[e] = variable(k, float32(k, 0));
  Loop loop = begin_loop(k, int32(k, 0), count, int32(k, abreast));
  loop.stays_rolled = true;
  for (int n = 0; n < abreast; n++) {
    RowPass later = *pass;
    Val piece = plus(k, loop.counter, n);
    later.at.of[AXIS_BATCH] =
        add(k, pass->at.of[AXIS_BATCH], minimum(k, piece, plus(k, count, -1)));
    const Val *terms = load_floats(&later, slots);
    for (int e = 0; e < elements; e++)
      set(k, sums[e],
          add(k, get(k, sums[e]), choose(k, less(k, piece, count), terms[e], float32(k, 0))));
  }
  end_loop(k, loop);
  return get_all(k, sums, elements);
}

// The workgroup takes some rows of one slot, in dK or in dV.
static void add_pieces(Kernel *k, const Backward *backward) {
  Val parts = int32(k, workgroups_per_slot(k->target, backward));
  Val slot = quotient(k, k->workgroup, parts), part = modulo(k, k->workgroup, parts);
  Val count = read_note(k, backward, slot, NOTE_PIECE_COUNT);
  return_if(k, equal(k, count, int32(k, 0)));
  RowPass pass;
  deal_rows(k, ELEMENT_F32, &pass);
  Val row = add(k, times(k, quotient(k, part, int32(k, 2)), rows_per_workgroup(k->target)),
                emit_of_thread(&pass.tiling, lane_row(&pass.tiling, 0)));
  Val rows = minimum(k, read_note(k, backward, slot, NOTE_KEY_COUNT), int32(k, backward->rows));
  RowPass result = pass;
  result.at = thread_indices(k);
  result.at.of[AXIS_BATCH] = read_note(k, backward, slot, NOTE_BATCH);
  result.at.of[AXIS_HEAD] = read_note(k, backward, slot, NOTE_HEAD);
  result.at.of[AXIS_TOKEN] = add(k, read_note(k, backward, slot, NOTE_FIRST_KEY), row);
  return_if(k, negation(k, less(k, row, rows)));
  for (int pair = 0; pair < 2; pair++) {
    Branch own = begin_if(k, equal(k, modulo(k, part, int32(k, 2)), int32(k, pair)));
    HeadSlice slice = slot_slice(k, backward, pair, slot);
    pass.at = slice.at;
    pass.at.of[AXIS_TOKEN] = row;
    store_floats(&result, backward->results[ATTENTION_K + pair],
                 sum_of_slots(&pass, slice.storage, count));
    end_if(k, own);
  }
}

void emit_convert_dq(Kernel *k, const Launch *launch) {
  const Backward *backward = launch->backward;
  Val workgroup = k->workgroup;
  if (has_pieces(&backward->pieces)) {
    Val adders =
        times(k, emit_size32(k, backward->pieces.slots), workgroups_per_slot(k->target, backward));
    Branch adds = begin_if(k, less(k, workgroup, adders));
    add_pieces(k, backward);
    return_from(k, adds);
    workgroup = sub(k, workgroup, adders);
  }
  RowPass pass;
  begin_rows(k, backward, workgroup, ELEMENT_F32, &pass);
  if (adds_sink_to_table(backward))
    add_sink_to_table(&pass, backward);
  return_if(k, negation(k, pass.has_row));
  if (backward->query_sums)
    store_floats(&pass, backward->results[ATTENTION_Q], load_floats(&pass, backward->query_sums));
}
