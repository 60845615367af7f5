// Joins the splits of each block, each weighed by its share of the softmax's sum. There is a
// workgroup for each slot, and those of one block divide its rows and columns among them.
#include "codegen/kernels/kernels.h"

#include "codegen/kernels/forward/results.h"
#include "codegen/tile/formula.h"
#include "codegen/tile/softmax.h"

#include <float.h>

enum {
  WIDE_RUN = 4,    // columns that a lane takes
  FEWEST_RUNS = 4, // that a wave takes, so that it reads 64 bytes together
  BATCH = 4,       // splits that a lane loads at once
  LARGE_BATCH = 8,
  MAX_BATCH = 32,
  FEW_RESULTS = 2048, // of a block
};

// Some splits' results for one run, weighed against the peak.
enum { PEAK, SUM, OUTPUT, MOST_MERGED = OUTPUT + WIDE_RUN };
typedef struct Merged {
  int count;
  Val of[MOST_MERGED];
} Merged;

typedef struct Merge {
  const Forward *forward;
  Val slot[SLOT_FIELDS];
  Val first_slot, slots; // that hold the block's results
  int run, runs_per_row;
  // Where splits are many, several lanes share a run. They lie so far apart, a power of two.
  Val wave_runs;
  // The lane's:
  Val row;
  Indices at;
  const Expr *column;
} Merge;

static Merged join(Kernel *k, const Merged *parts, int count) {
  Merged merged = parts[0];
  for (int n = 1; n < count; n++)
    merged.of[PEAK] = maximum(k, merged.of[PEAK], parts[n].of[PEAK]);
  for (int n = 0; n < count; n++) {
    Val weight = relative_weight(k, parts[n].of[PEAK], merged.of[PEAK]);
    for (int c = SUM; c < merged.count; c++)
      merged.of[c] =
          n ? multiply_add(k, weight, parts[n].of[c], merged.of[c]) : mul(k, weight, merged.of[c]);
  }
  return merged;
}

static Merged get_merged(Kernel *k, const Merged *variables) {
  Merged merged = *variables;
  for (int c = 0; c < merged.count; c++)
    merged.of[c] = get(k, variables->of[c]);
  return merged;
}

// The time is all latency, so an idle split's results are read along with the sum of 0 that says
// they were never written.
static Merged load_split(Kernel *k, const Merge *merge, Val split) {
  Val exists = less(k, split, merge->slots), zero = float32(k, 0);
  HeadSlice slice = {merge->forward->partial_sum, merge->at};
  slice.at.of[AXIS_HEAD] = add(k, merge->first_slot, choose(k, exists, split, int32(k, 0)));
  Val pair = load_invariant(k, LLVMVectorType(k->f32, 2),
                            slice_address(k, &slice, merge->row, expr_constant(k->exprs, 0)), 8);
  slice.storage = merge->forward->partial_out;
  Val run = load_invariant(k, LLVMVectorType(k->f32, merge->run),
                           slice_address(k, &slice, merge->row, merge->column), 4 * merge->run);
  Merged merged = {
      OUTPUT + merge->run,
      {[PEAK] = extract(k, pair, 0), [SUM] = choose(k, exists, extract(k, pair, 1), zero)}};
  for (int c = 0; c < merge->run; c++)
    merged.of[OUTPUT + c] = choose(k, equal(k, merged.of[SUM], zero), zero, extract(k, run, c));
  return merged;
}

static Merged merge_run(Kernel *k, const Merge *merge) {
  int wave_size = k->target->wave_size;
  bool has_many = merge->forward->splits->max > BATCH * wave_size / FEWEST_RUNS;
  bool is_invariant = merge->forward->problem->is_invariant;
  int batch = is_invariant ? (merge->run == 1 ? MAX_BATCH : MAX_BATCH / 2)
              : merge->forward->is_decode && has_many ? LARGE_BATCH
                                                      : BATCH;
  Merged variables = {.count = OUTPUT + merge->run}, parts[MAX_BATCH + 1];
  for (int c = 0; c < variables.count; c++)
    variables.of[c] = variable(k, float32(k, c == PEAK ? -FLT_MAX : 0));
  Val ways = quotient(k, int32(k, wave_size), merge->wave_runs);
  Loop loop = begin_loop(k, int32(k, 0), merge->slots, times(k, ways, batch));
  loop.stays_rolled = true;
  Val first = add(k, loop.counter, quotient(k, k->lane, merge->wave_runs));
  parts[0] = get_merged(k, &variables);
  for (int n = 0; n < batch; n++)
    parts[n + 1] = load_split(k, merge, add(k, first, times(k, ways, n)));
  // The bits of a batch-invariant result depend on joining one at a time.
  for (int n = 0, each = is_invariant ? 1 : batch; n < batch; n += each)
    parts[n + each] = join(k, parts + n, each + 1);
  set_all(k, variables.of, parts[batch].of, variables.count);
  end_loop(k, loop);
  for (int distance = FEWEST_RUNS; distance < wave_size; distance *= 2) {
    Branch shared = begin_if(k, less(k, merge->wave_runs, int32(k, 2 * distance)));
    parts[0] = get_merged(k, &variables);
    for (int c = 0; c < variables.count; c++)
      parts[1].of[c] = from_lane_xor(k, parts[0].of[c], distance);
    set_all(k, variables.of, join(k, parts, 2).of, variables.count);
    end_if(k, shared);
  }
  return get_merged(k, &variables);
}

static void store_merged(Kernel *k, const Merge *merge, Merged merged) {
  const Forward *forward = merge->forward;
  Val packed = emit_size32(k, forward->packed_heads), zero = float32(k, 0);
  Val row = add(k, merge->slot[SLOT_FIRST_ROW], merge->row), sum = merged.of[SUM];
  Val token = add(k, merge->slot[SLOT_FIRST_QUERY], quotient(k, row, packed));
  HeadSlice out = {forward->out, merge->at};
  out.at.of[AXIS_BATCH] = merge->slot[SLOT_BATCH];
  out.at.of[AXIS_HEAD] = add(k, mul(k, merge->slot[SLOT_HEAD_SET], packed), modulo(k, row, packed));
  Val factor = choose(k, equal(k, sum, zero), zero, fast_reciprocal(k, sum));
  for (int c = OUTPUT; c < merged.count; c++)
    merged.of[c] = normalize(k, forward->problem, merged.of[c], factor);
  run_store(k, &(Run){out.storage->formula, &out, token, merge->column, merge->run},
            merged.of + OUTPUT);
  if (!forward->lse)
    return;
  Branch first = begin_if(k, equal(k, merge->at.of[INDEX_FIRST], int32(k, 0)));
  out.storage = forward->lse;
  store_total(k, &out, token, merged.of[PEAK], sum);
  end_if(k, first);
}

// So that a lane has about one batch of splits.
static Val count_wave_runs(Kernel *k, Val splits) {
  Val others = quotient(k, plus(k, splits, -1), int32(k, BATCH));
  Val halvings =
      sub(k, int32(k, 32), call_overloaded(k, "llvm.ctlz", VALS(others, LLVMConstNull(k->i1))));
  int most = __builtin_ctz(k->target->wave_size / FEWEST_RUNS);
  return LLVMBuildLShr(k->builder, int32(k, k->target->wave_size),
                       minimum(k, halvings, int32(k, most)), "");
}

void emit_merge(Kernel *k, const Launch *launch) {
  const Forward *forward = launch->forward;
  const Splitting *splitting = &forward->splitting;
  bool is_invariant = forward->problem->is_invariant;
  // Where one lane must join all the slots, few rows need short runs to keep more lanes busy.
  bool has_few_results = forward->is_decode &&
                         forward->problem->group->min * forward->problem->value_dim <= FEW_RESULTS;
  Merge merge = {.forward = forward, .run = is_invariant && has_few_results ? 1 : WIDE_RUN};
  merge.runs_per_row = (forward->problem->value_dim + merge.run - 1) / merge.run;
  for (int field = 0; field < SLOT_FIELDS; field++)
    merge.slot[field] = load_field(k, splitting->slot_fields, k->workgroup, field);
  if (splitting->is_dealt) {
    Val pieces = load_field(k, splitting->piece_counts, int32(k, 0), COUNT_OF_SPLIT_PIECES);
    Val is_filled = less(k, k->workgroup, mul(k, pieces, emit_size32(k, forward->head_sets)));
    return_if(k, both(k, emit_holds(k, splitting->deals), negation(k, is_filled)));
  }
  Val splits = merge.slot[SLOT_SPLITS], runs = times(k, merge.slot[SLOT_ROWS], merge.runs_per_row);
  merge.first_slot =
      mul(k, sub(k, k->workgroup, merge.slot[SLOT_SPLIT]), emit_size32(k, splitting->slots_each));
  merge.slots = is_invariant ? merge.slot[SLOT_PARTS] : splits;
  merge.wave_runs = is_invariant ? int32(k, k->target->wave_size) : count_wave_runs(k, splits);
  Val wave = add(k, mul(k, wave_number(k), splits), merge.slot[SLOT_SPLIT]);
  Val waves = times(k, splits, launch->threads / k->target->wave_size);
  Loop loop = begin_loop(k, mul(k, wave, merge.wave_runs), runs, mul(k, waves, merge.wave_runs));
  loop.stays_rolled = true;
  Val run = add(k, loop.counter, both(k, k->lane, plus(k, merge.wave_runs, -1)));
  Val is_writer = both(k, less(k, run, runs), less(k, k->lane, merge.wave_runs));
  run = minimum(k, run, plus(k, runs, -1));
  Val per_row = int32(k, merge.runs_per_row);
  merge.row = quotient(k, run, per_row);
  merge.column =
      expr_scale(k->exprs,
                 bind_index(k, &merge.at, INDEX_FIRST, expr_constant(k->exprs, merge.runs_per_row),
                            modulo(k, run, per_row)),
                 merge.run);
  Merged merged = merge_run(k, &merge);
  Branch writer = begin_if(k, is_writer);
  store_merged(k, &merge, merged);
  end_if(k, writer);
  end_loop(k, loop);
}
