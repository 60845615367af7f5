// The launches of one attention op.
#include "codegen/schedule/attention.h"

#include "codegen/schedule/f8_products.h"
#include "codegen/schedule/formula.h"
#include "codegen/schedule/group_forward.h"
#include "codegen/schedule/tile_map.h"

// The prefill kernel once more, on the loop that can go over its keys a second time.
static bool add_repair(Program *program, const Problem *problem, const Forward *forward) {
  Problem *repair = arena_copy(program->arena, problem, 1, sizeof *repair);
  repair->is_repair = true;
  size_t kept = program->launches.count;
  if (!lower_forward(program, repair, forward->out, forward->lse))
    return false;
  while (kept < program->launches.count && !program->launches.items[kept].forward->is_decode)
    kept++;
  program->launches.count = kept;
  return true;
}

bool lower_whole_forward(Program *program, const Problem *problem, const Storage *out,
                         const Storage *lse) {
  size_t first = program->launches.count;
  if (!lower_forward(program, problem, out, lse))
    return false;
  const Forward *to_repair = NULL;
  const Expr *map_readers = NULL;
  for (size_t n = first; n < program->launches.count; n++) {
    const Launch *launch = &program->launches.items[n];
    if (launch->kind == KERNEL_GROUP_FORWARD && needs_repair(problem))
      to_repair = launch->forward;
    if (launch_is_forward(launch) && problem->map && !maps_in_place(launch->forward))
      map_readers =
          map_readers ? expr_max(program->exprs, map_readers, launch->grid) : launch->grid;
  }
  if (map_readers)
    tile_map_require(program, problem->map, first, map_readers);
  return !to_repair || add_repair(program, problem, to_repair);
}

static void leave_out_scales(const Program *program, Problem *problem) {
  // Another graph may store the same K or V, and so round them with their scales.
  if (problem->is_invariant)
    return;
  const Storage *keys = leave_out_scale(program, problem->k);
  // V may be read from K's tile, and then has its scale if K has.
  if (keys != problem->k || !problem_values_lie_in_keys(problem))
    problem->v = leave_out_scale(program, problem->v);
  problem->k = keys;
}

bool lower_attention(Program *program, const Op *op) {
  Problem *problem = NEW(program->arena, Problem, 1);
  if (!problem_describe(program, op, problem))
    return false;
  choose_product_type(program, problem);
  leave_out_scales(program, problem);
  tile_map_attach(program, problem);
  return lower_whole_forward(program, problem, program->storage[op->results[0].id],
                             op->result_count > 1 ? program->storage[op->results[1].id] : NULL);
}
