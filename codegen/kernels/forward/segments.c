#include "codegen/kernels/forward/segments.h"

#include "codegen/kernels/forward/results.h"
#include "codegen/schedule/group_forward.h"
#include "codegen/schedule/splits.h"
#include "codegen/tile/fragment.h"

#include <float.h>

static void give_places(Segments *segments, const Forward *forward, const Softmax *softmax) {
  const Tiling *t = softmax->tiling;
  Kernel *k = t->k;
  LLVMTypeRef sums = LLVMGetAllocatedType(softmax->output[0]);
  int bytes = (int)(sizeof(float) * LLVMGetVectorSize(sums));
  segments->pitch = forward->joins_in_lds ? bytes * t->threads : bytes;
  int count =
      accumulator_count(t, softmax->width) + (forward->schedule.groups ? t->fragments.rows : 0);
  if (forward->joins_in_lds)
    segments->lds =
        byte_address(k, lds_at(k, group_lds(forward).joined), times(k, k->thread, bytes));
  else
    segments->scratch = unset_variable(k, LLVMArrayType2(sums, count));
}

const Segments *segments_create(const RowBlock *block, const Softmax *softmax) {
  if (!block->forward->problem->is_invariant)
    return NULL;
  const Tiling *t = softmax->tiling;
  Kernel *k = t->k;
  Segments segments = {.first_key = variable(k, int32(k, INT32_MAX)),
                       .has_output = variable(k, LLVMConstNull(k->i1)),
                       .owes_join = variable(k, LLVMConstNull(k->i1))};
  give_places(&segments, block->forward, softmax);
  for (int row = 0; row < t->fragments.rows; row++) {
    Val peak = float32(k, -FLT_MAX), sum = float32(k, 0), sink = row_sink(block, row);
    if (sink) {
      peak = maximum(k, sink, peak);
      sum = relative_weight(k, sink, peak);
    }
    segments.peak[row] = variable(k, peak);
    segments.sum[row] = variable(k, sum);
  }
  return arena_copy(k->arena, &segments, 1, sizeof segments);
}

Val step_leaves_segment(Kernel *k, const Segments *segments, Val step_key) {
  return less(k, step_key, get(k, segments->first_key));
}

// What a row's two outputs are multiplied by.
typedef struct Join {
  Val earlier, own;
  Val is_empty; // the softmax has no weight
} Join;

static Val place_at(Kernel *k, const Segments *segments, Val first, int number) {
  return byte_address(k, first, int32(k, number * segments->pitch));
}

static Val first_place(Kernel *k, const Segments *segments) {
  return segments->lds ? segments->lds : spilled_address(k, segments->scratch);
}

// The arithmetic is that of the merge, operation for operation.
static Join join_totals(const Segments *segments, const Softmax *softmax, int row) {
  Kernel *k = softmax->tiling->k;
  RowTotal total = softmax_finish(softmax, row, NULL);
  Val before = get(k, segments->peak[row]), peak = maximum(k, before, total.peak);
  Join join = {.earlier = relative_weight(k, before, peak), .is_empty = total.is_empty};
  join.own = relative_weight(k, total.peak, peak);
  set(k, segments->peak[row], peak);
  set(k, segments->sum[row],
      multiply_add(k, join.own, total.sum, mul(k, join.earlier, get(k, segments->sum[row]))));
  return join;
}

static int first_row_of(const Softmax *softmax, int accumulator) {
  const Matrix *matrix = softmax->tiling->fragments.matrix;
  return accumulator / (softmax->width / matrix->size) * matrix->lane_rows;
}

// A row that has no weight may have met a NaN in V, at a key of another row.
static void clear_empty_rows(const Softmax *softmax, const Join *joins) {
  const Fragments *f = &softmax->tiling->fragments;
  Kernel *k = softmax->tiling->k;
  Val has_one = LLVMConstNull(k->i1);
  for (int row = 0; row < f->rows; row++)
    has_one = either(k, has_one, joins[row].is_empty);
  Branch rare = begin_rare_if(k, in_any_lane(k, has_one));
  for (int number = 0; number < accumulator_count(softmax->tiling, softmax->width); number++) {
    Val sums = get(k, softmax->output[number]);
    for (int n = 0; n < f->accumulated * f->matrix->lane_rows; n++) {
      Val is_empty = joins[first_row_of(softmax, number) + n / f->accumulated].is_empty;
      sums = insert(k, sums, n, choose(k, is_empty, float32(k, 0), extract(k, sums, n)));
    }
    set(k, softmax->output[number], sums);
  }
  end_if(k, rare);
}

// Of accumulator `number`. `earlier` is NULL for zeros.
static Val join_sums(const Softmax *softmax, const Join *joins, int number, Val earlier) {
  const Fragments *f = &softmax->tiling->fragments;
  Kernel *k = softmax->tiling->k;
  Val sums = get(k, softmax->output[number]), zero = float32(k, 0);
  joins += first_row_of(softmax, number);
  for (int n = 0; n < f->accumulated * f->matrix->lane_rows; n++) {
    const Join *join = &joins[n / f->accumulated];
    Val own = mul(k, extract(k, sums, n), softmax_undo_lift(softmax));
    Val rest = earlier ? mul(k, join->earlier, extract(k, earlier, n)) : zero;
    sums = insert(k, sums, n, multiply_add(k, join->own, own, rest));
  }
  return sums;
}

// The outcome goes to memory, or for the last segment to the softmax's own output.
static void join_outputs(const Segments *segments, const Softmax *softmax, const Join *joins,
                         bool has_output, bool is_last) {
  Kernel *k = softmax->tiling->k;
  LLVMTypeRef type = LLVMGetAllocatedType(softmax->output[0]);
  Val first = first_place(k, segments);
  for (int n = 0; n < accumulator_count(softmax->tiling, softmax->width); n++) {
    Val address = place_at(k, segments, first, n);
    Val sums =
        join_sums(softmax, joins, n, has_output ? load(k, type, address, CHUNK_BYTES) : NULL);
    if (is_last)
      set(k, softmax->output[n], sums);
    else
      store(k, sums, address, CHUNK_BYTES);
  }
}

static void apply_joins(const Segments *segments, const Softmax *softmax, const Join *joins,
                        bool is_last) {
  Kernel *k = softmax->tiling->k;
  clear_empty_rows(softmax, joins);
  Branch branch = begin_if(k, get(k, segments->has_output));
  join_outputs(segments, softmax, joins, true, is_last);
  branch = begin_else(k, branch);
  join_outputs(segments, softmax, joins, false, is_last);
  end_if(k, branch);
  set(k, segments->has_output, LLVMConstAllOnes(k->i1));
}

static void join_segment(const Segments *segments, const Softmax *softmax, bool is_last) {
  Join joins[MAX_LANE_ROWS] = {0};
  for (int row = 0; row < softmax->tiling->fragments.rows; row++)
    joins[row] = join_totals(segments, softmax, row);
  apply_joins(segments, softmax, joins, is_last);
}

static void enter_segment(Kernel *k, const Segments *segments, Val step_key) {
  set(k, segments->first_key, both(k, step_key, int32(k, -SEGMENT_KEYS)));
}

void segments_advance(const Segments *segments, const Softmax *softmax, Val step_key) {
  const Tiling *t = softmax->tiling;
  Kernel *k = t->k;
  Val is_empty = LLVMConstAllOnes(k->i1);
  for (int row = 0; row < t->fragments.rows; row++)
    is_empty = both(k, is_empty, equal(k, get(k, softmax->rows[row].sum), float32(k, 0)));
  Branch weighs = begin_if(k, in_any_lane(k, negation(k, is_empty)));
  join_segment(segments, softmax, false);
  end_if(k, weighs);
  softmax_clear(softmax);
  enter_segment(k, segments, step_key);
}

void segments_advance_rows(const Segments *segments, const Softmax *softmax, Val step_key) {
  Kernel *k = softmax->tiling->k;
  Val first = first_place(k, segments);
  int count = accumulator_count(softmax->tiling, softmax->width);
  for (int row = 0; row < softmax->tiling->fragments.rows; row++) {
    Join join = join_totals(segments, softmax, row);
    Val is_empty = choose(k, join.is_empty, float32(k, 1), float32(k, 0));
    store(k, gather_vector(k, VALS(join.earlier, join.own, is_empty, is_empty)),
          place_at(k, segments, first, count + row), CHUNK_BYTES);
  }
  set(k, segments->owes_join, less(k, get(k, segments->first_key), int32(k, INT32_MAX)));
  softmax_clear_rows(softmax);
  enter_segment(k, segments, step_key);
}

void segments_pay_join(const Segments *segments, const Softmax *softmax) {
  Kernel *k = softmax->tiling->k;
  Branch owed = begin_rare_if(k, get(k, segments->owes_join));
  Join joins[MAX_LANE_ROWS] = {0};
  Val first = first_place(k, segments);
  int count = accumulator_count(softmax->tiling, softmax->width);
  for (int row = 0; row < softmax->tiling->fragments.rows; row++) {
    Val join = load(k, LLVMVectorType(k->f32, CHUNK_WORDS),
                    place_at(k, segments, first, count + row), CHUNK_BYTES);
    joins[row] = (Join){extract(k, join, 0), extract(k, join, 1),
                        less(k, float32(k, 0), extract(k, join, 2))};
  }
  apply_joins(segments, softmax, joins, false);
  softmax_clear_output(softmax);
  set(k, segments->owes_join, LLVMConstNull(k->i1));
  end_if(k, owed);
}

void segments_finish(const Segments *segments, Softmax *softmax) {
  const Tiling *t = softmax->tiling;
  Kernel *k = t->k;
  join_segment(segments, softmax, true);
  softmax->unit = 1;
  softmax->lift = 0;
  for (int row = 0; row < t->fragments.rows; row++) {
    set(k, softmax->rows[row].running_max, get(k, segments->peak[row]));
    set(k, softmax->rows[row].sum,
        choose(k, is_first_of_row(t), get(k, segments->sum[row]), float32(k, 0)));
  }
}
