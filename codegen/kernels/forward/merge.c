// Joins the splits of each row, each weighed by its share of the softmax's sum.
#include "codegen/kernels/kernels.h"
#include "codegen/schedule/forward.h"
#include "codegen/tile/fragment.h"
#include "codegen/tile/softmax.h"

#include <float.h>

enum { MERGE_RUN = 4, MERGE_LANES = MERGE_COLUMNS / MERGE_RUN, MAX_MERGE_BATCH = 8 };

// A lane's part of a row: some splits' results for four columns, weighed against `peak`.
typedef struct Merged {
  Val peak, sum, output[MERGE_RUN];
} Merged;

typedef struct MergeRow {
  const Forward *forward;
  HeadSlice out, sums;
  Val token;
  const Expr *column;
} MergeRow;

static Val load_floats(Kernel *k, const HeadSlice *slice, Val token, const Expr *column,
                       int count) {
  Val address = slice_address(k, slice, token, column);
  return load_invariant(k, LLVMVectorType(k->f32, count), address, 4 * count);
}

// The time is all latency, so loads go out in batches, and an idle split's results are read along
// with the sum of 0 that says they were never written.
static Merged merge_splits(Kernel *k, const MergeRow *row, Merged merged, Val first, int stride,
                           int batch) {
  const Forward *forward = row->forward;
  Val splits = emit_size32(k, forward->splits), zero = float32(k, 0);
  Val peaks[MAX_MERGE_BATCH], sums[MAX_MERGE_BATCH], outputs[MAX_MERGE_BATCH];
  Val peak = merged.peak;
  for (int n = 0; n < batch; n++) {
    Val split = plus(k, first, n * stride), exists = less(k, split, splits);
    HeadSlice totals = row->sums, out = row->out;
    const Expr *index =
        bind_index(k, &out.at, INDEX_FIRST, forward->splits, choose(k, exists, split, int32(k, 0)));
    totals.at = out.at;
    Val pair = load_floats(k, &totals, row->token, expr_scale(k->exprs, index, 2), 2);
    peaks[n] = extract(k, pair, 0);
    sums[n] = choose(k, exists, extract(k, pair, 1), zero);
    const Expr *column =
        expr_add(k->exprs, expr_scale(k->exprs, index, forward->partial_width), row->column);
    outputs[n] = load_floats(k, &out, row->token, column, MERGE_RUN);
    peak = maximum(k, peak, peaks[n]);
  }
  Val decay = relative_weight(k, merged.peak, peak);
  merged.peak = peak;
  merged.sum = mul(k, merged.sum, decay);
  for (int c = 0; c < MERGE_RUN; c++)
    merged.output[c] = mul(k, merged.output[c], decay);
  for (int n = 0; n < batch; n++) {
    Val weight = relative_weight(k, peaks[n], peak);
    merged.sum = multiply_add(k, weight, sums[n], merged.sum);
    for (int c = 0; c < MERGE_RUN; c++) {
      Val part = choose(k, equal(k, sums[n], zero), zero, extract(k, outputs[n], c));
      merged.output[c] = multiply_add(k, weight, part, merged.output[c]);
    }
  }
  return merged;
}

static Merged merge_lane(Kernel *k, const MergeRow *row) {
  int stride = k->target->wave_size / MERGE_LANES;
  int64_t batch = (row->forward->splits->max + stride - 1) / stride;
  batch = batch < MAX_MERGE_BATCH ? batch : MAX_MERGE_BATCH;
  Merged slots = {variable(k, float32(k, -FLT_MAX)), variable(k, float32(k, 0)), {0}}, merged;
  for (int c = 0; c < MERGE_RUN; c++)
    slots.output[c] = variable(k, float32(k, 0));
  Loop loop =
      begin_loop(k, int32(k, 0), emit_size32(k, row->forward->splits), int32(k, batch * stride));
  merged = (Merged){get(k, slots.peak), get(k, slots.sum), {0}};
  for (int c = 0; c < MERGE_RUN; c++)
    merged.output[c] = get(k, slots.output[c]);
  Val first = add(k, loop.counter, quotient(k, k->lane, int32(k, MERGE_LANES)));
  merged = merge_splits(k, row, merged, first, stride, (int)batch);
  set(k, slots.peak, merged.peak);
  set(k, slots.sum, merged.sum);
  for (int c = 0; c < MERGE_RUN; c++)
    set(k, slots.output[c], merged.output[c]);
  end_loop(k, loop);
  merged = (Merged){get(k, slots.peak), get(k, slots.sum), {0}};
  for (int c = 0; c < MERGE_RUN; c++)
    merged.output[c] = get(k, slots.output[c]);
  return merged;
}

void emit_merge(Kernel *k, const Launch *launch) {
  const Forward *forward = launch->forward;
  ExprPool *pool = k->exprs;
  const Expr *const *dims = forward->out->type->dims;
  int width = forward->problem->value_dim, wave_size = k->target->wave_size;
  const Expr *extents[] = {dims[AXIS_BATCH], dims[AXIS_HEAD], dims[AXIS_TOKEN],
                           expr_constant(pool, (width + MERGE_COLUMNS - 1) / MERGE_COLUMNS)};
  Indices at = thread_indices(k);
  Val rest = k->workgroup;
  for (int axis = AXIS_COUNT - 1; axis >= 0; axis--) {
    Val extent = emit_size32(k, extents[axis]);
    at.of[axis] = modulo(k, rest, extent);
    rest = quotient(k, rest, extent);
  }
  const Expr *lane = expr_index(pool, INDEX_THREAD, expr_constant(pool, wave_size));
  const Expr *run = expr_mod(pool, lane, expr_constant(pool, MERGE_LANES));
  MergeRow row = {
      forward,
      {forward->partial_out, at},
      {forward->partial_sum, at},
      at.of[AXIS_TOKEN],
      expr_add(pool,
               expr_scale(pool, expr_index(pool, AXIS_COLUMN, extents[AXIS_COLUMN]), MERGE_COLUMNS),
               expr_scale(pool, run, MERGE_RUN))};
  Merged merged = merge_lane(k, &row);
  Val peak = across_lanes(k, merged.peak, maximum, MERGE_LANES, wave_size);
  Val share = relative_weight(k, merged.peak, peak), zero = float32(k, 0);
  Val sum = across_lanes(k, mul(k, merged.sum, share), add, MERGE_LANES, wave_size);
  Val factor = choose(k, equal(k, sum, zero), zero, fast_reciprocal(k, sum));
  for (int c = 0; c < MERGE_RUN; c++)
    merged.output[c] = mul(
        k, factor, across_lanes(k, mul(k, merged.output[c], share), add, MERGE_LANES, wave_size));
  return_if(k, less(k, int32(k, MERGE_LANES - 1), k->lane));
  HeadSlice out = {forward->out, at};
  const Expr *origin = expr_constant(pool, 0);
  store_run(k, &out, row.token, origin, row.column, width,
            pack_words(k, out.storage->type->element, merged.output, MERGE_RUN), MERGE_RUN);
  if (!forward->lse)
    return;
  return_if(k, less(k, int32(k, 0), emit_expr32(k, &at, row.column)));
  out.storage = forward->lse;
  store_total(k, &out, row.token, peak, sum);
}
