// The forward kernel: finds its rows, goes over their keys and stores the results.
#include "codegen/kernels/kernels.h"

#include "codegen/kernels/forward/filled_rows.h"
#include "codegen/kernels/forward/key_loop.h"
#include "codegen/kernels/forward/parts.h"
#include "codegen/kernels/forward/results.h"
#include "ir/bounds.h"

#include <math.h>

// `met_gate` is NULL, or a variable that is set if some cell that it goes over is gated.
static Softmax loop_over_keys(const KeyPass *pass, Val met_gate) {
  Kernel *k = pass->block->tiling->k;
  KeyLoop *loop = key_loop_create(pass->block);
  Weights weights;
  weights_create(&weights, pass);
  RangeLoop ranges = begin_block_ranges(pass->block, &pass->visible, pass_uses_map(pass));
  if (pass_uses_map(pass) && seeks_open_cells(pass->block->forward))
    weights.strip = &ranges.strip;
  key_loop_begin(loop);
  weights_begin_rows(&weights);
  Range keys = each_block_range(k, &ranges);
  if (met_gate) {
    Val cells = both(k, ranges.strip.live, ranges.strip.gated);
    set(k, met_gate, either(k, get(k, met_gate), negation(k, equal(k, cells, int_like(cells, 0)))));
  }
  loop_over_range(loop, &weights, keys);
  end_block_ranges(k, &ranges);
  if (weights.segments)
    segments_finish(weights.segments, &weights.softmax);
  return weights.softmax;
}

// The barrier that ended the last tile has freed the LDS that the votes take.
static Val in_any_wave(const Tiling *t, Val condition) {
  cast_vote(t, t->k->lds, condition);
  barrier(t->k); // all have voted
  Val holds = any_vote(t, t->k->lds);
  barrier(t->k); // all have counted, so tiles may take that LDS again
  return holds;
}

static Val has_nan(const Softmax *softmax) {
  const Tiling *t = softmax->tiling;
  Val holds = LLVMConstNull(t->k->i1);
  for (int row = 0; row < t->fragments.rows; row++)
    holds = either(t->k, holds, output_has_nan(softmax, row));
  return holds;
}

// The kernel before this one has stored NaN for each row that it could not finish.
static void leave_unless_spoilt(const RowBlock *block) {
  const Tiling *t = block->tiling;
  Kernel *k = t->k;
  const Storage *out = block->forward->out;
  Element element = out->type->element;
  int bytes = element_info[element].bytes;
  Val is_spoilt = LLVMConstNull(k->i1);
  for (int row = 0; row < t->fragments.rows; row++) {
    HeadSlice slice = row_slice(block, out, row);
    Val address = slice_address(k, &slice, block->rows[row].token, expr_constant(k->exprs, 0));
    Val bits = load(k, LLVMIntTypeInContext(k->context, 8 * bytes), address, bytes);
    Val first = from_bits(k, element, bits);
    is_spoilt = either(k, is_spoilt, negation(k, equal(k, first, first)));
  }
  return_if(k, negation(k, in_any_wave(t, is_spoilt)));
}

// What the two passes had in common would otherwise be kept in registers all through the first.
typedef struct SecondPass {
  Tiling tiling;
  RowBlock block;
  Branch branch;
  Val *sizes;
} SecondPass;

static void begin_second_pass(SecondPass *second, KeyPass *pass, Val is_needed) {
  second->tiling = *pass->block->tiling;
  Kernel *k = second->tiling.k;
  second->branch = begin_rare_if(k, in_any_wave(&second->tiling, is_needed));
  second->sizes = k->renewed_sizes;
  second->block = relocate_rows(&second->tiling, k->launch, pass->block);
  pass->block = &second->block;
}

static void end_second_pass(const SecondPass *second) {
  Kernel *k = second->tiling.k;
  end_if(k, second->branch);
  k->renewed_sizes = second->sizes;
}

// A weight of 0 does not stop a NaN in V. Clearing V wherever the logits say so would slow every
// step, so only a workgroup that has met a NaN goes over its keys again in that way.
static void redo_dirty_rows(KeyPass pass, const Softmax *softmax) {
  SecondPass second;
  begin_second_pass(&second, &pass, has_nan(softmax));
  Softmax clean = loop_over_keys(&pass, NULL);
  softmax_assign(softmax, &clean);
  end_second_pass(&second);
}

// A filled row still has the graph's own value. Its workgroup goes over the keys a second time,
// with the region as it is written, and keeps only such rows.
static void redo_filled_rows(KeyPass pass, const Val *is_filled) {
  const Tiling *t = pass.block->tiling;
  Kernel *k = t->k;
  Val has_one = is_filled[0];
  for (int row = 1; row < t->fragments.rows; row++)
    has_one = either(k, has_one, is_filled[row]);
  SecondPass second;
  begin_second_pass(&second, &pass, has_one);
  pass.mode = SCORE_AS_WRITTEN;
  pass.visible = pass.certain =
      attention_visible(k->program->function->module, pass.block->forward->problem->op, true);
  Softmax softmax = loop_over_keys(&pass, NULL);
  for (int row = 0; row < t->fragments.rows; row++)
    store_row(pass.block, &softmax, row, is_filled[row]);
  end_second_pass(&second);
}

static void attend(Tiling *tiling, RowBlock block) {
  Kernel *k = tiling->k;
  const Problem *problem = block.forward->problem;
  bool may_be_dirty = attention_hides_outside_bounds(problem->op);
  KeyPass pass = {&block, SCORE_VISIBLE, problem->visible, problem->certain,
                  may_be_dirty && problem->is_repair};
  bool only_gates_hide =
      may_be_dirty && problem->map && gates_cover_selects(&problem->gates, problem->op);
  Val met_gate = variable(k, LLVMConstInt(k->i1, !only_gates_hide, false));
  Softmax softmax = loop_over_keys(&pass, only_gates_hide ? met_gate : NULL);
  pass.has_dirty_values = may_be_dirty;
  if (may_be_dirty && !problem->is_repair) {
    Branch suspect = begin_if(k, get(k, met_gate));
    redo_dirty_rows(pass, &softmax);
    end_if(k, suspect);
  }
  if (k->target->driver_compiles)
    block = relocate_rows(tiling, k->launch, &block);
  Val is_filled[MAX_LANE_ROWS] = {0};
  find_filled_rows(&pass, &softmax, is_filled);
  for (int row = 0; row < tiling->fragments.rows; row++)
    store_row(&block, &softmax, row, negation(k, is_filled[row]));
  if (isfinite(problem->weak_fill))
    redo_filled_rows(pass, is_filled);
}

void emit_forward(Kernel *k, const Launch *launch) {
  const Forward *forward = launch->forward;
  const Problem *problem = forward->problem;
  Tiling tiling = tiling_create(k, forward->fragments, launch->threads);
  RowBlock block = locate_rows(&tiling, launch, k->workgroup);
  leave_if_outside(&block, !problem->is_repair);
  if (problem->is_repair)
    leave_unless_spoilt(&block);
  if (!has_parts(forward)) {
    attend(&tiling, block);
    return;
  }
  Loop parts = begin_parts(&block);
  attend(&tiling, relocate_rows(&tiling, launch, &block));
  end_loop(k, parts);
}
