// Chooses the forward kernels of an attention, and their launches.
#include "codegen/schedule/forward.h"

#include "codegen/schedule/forward_schedule.h"

static void pack_heads(ExprPool *pool, Forward *forward) {
  const Problem *problem = forward->problem;
  // Heads with masks of their own would keep each other from skipping tiles, and dropout's draws
  // are shared only within a head.
  bool packs =
      forward->is_decode || (!bounds_read(&problem->visible, SCORE_HEAD) &&
                             !problem->gates.hide_by_head && !problem->op->attr.attention.dropout);
  forward->packed_heads = packs ? problem->group : expr_constant(pool, 1);
  forward->head_sets = packs ? problem->k->type->dims[1] : problem->heads;
}

typedef enum Variant { PREFILL, DECODE, LONE_DECODE, VARIANT_COUNT } Variant;

// Where each kernel is launched, if that is not negative.
typedef struct Uses {
  const Expr *of[VARIANT_COUNT];
  const Expr *both; // prefill, and one for decode
} Uses;

// Packed sequences go by their mean, unless that shows chunks of a prefill among them.
static const Expr *has_few_rows(const Problem *problem) {
  ExprPool *pool = problem->exprs;
  const Expr *queries =
      problem->query_starts ? expr_div(pool, problem->queries, problem->batch) : problem->queries;
  const Expr *rows = expr_mul(pool, queries, problem->group);
  const Expr *spare = expr_sub(pool, expr_constant(pool, LONE_WAVE_ROWS), rows);
  return problem->query_starts && problem->group->max <= LONE_WAVE_ROWS
             ? expr_max(pool, spare, expr_offset(pool, rows, -DECODE_ROWS - 1))
             : spare;
}

// With a run-time number of queries both kernels are built. Packed sequences may need both at once,
// unless they have about a token each. That is a guess, but either kernel can take any sequence.
static Uses choose_uses(const Program *program, const Problem *problem) {
  ExprPool *pool = problem->exprs;
  const Expr *longest = problem->queries, *never = expr_constant(pool, -1);
  bool may_share = problem->query_starts && !program->compilation->options.split_kv;
  if (problem->query_starts && !may_share)
    longest = expr_div(pool, longest, problem->batch);
  if (may_share) {
    const Expr *spare = expr_sub(pool, longest, problem->batch);
    spare = expr_max(pool, spare, expr_scale(pool, spare, -1));
    longest = expr_min(pool, longest, expr_offset(pool, spare, 1));
  }
  const Expr *prefill =
      expr_offset(pool, expr_mul(pool, longest, problem->group), -DECODE_ROWS - 1);
  const Expr *decode = expr_sub(pool, never, prefill), *both = never;
  if (may_share) {
    const Expr *may_be_short =
        expr_min(pool, expr_offset(pool, problem->batch, -2),
                 expr_sub(pool, expr_constant(pool, DECODE_ROWS), problem->group));
    both = expr_min(pool, prefill, may_be_short);
    decode = expr_max(pool, decode, may_be_short);
  }
  if (!suits_lone_waves(program->compilation->target, problem))
    return (Uses){{prefill, decode, never}, both};
  const Expr *few = has_few_rows(problem);
  return (Uses){
      {prefill, expr_min(pool, decode, expr_sub(pool, never, few)), expr_min(pool, decode, few)},
      both};
}

static Forward *plan_kernel(Program *program, Forward start, Variant variant) {
  ExprPool *pool = program->exprs;
  Forward *forward = arena_copy(program->arena, &start, 1, sizeof start);
  forward->is_decode = variant != PREFILL;
  forward->has_lone_waves = variant == LONE_DECODE;
  pack_heads(pool, forward);
  if (!choose_forward_kernel(program, forward))
    return NULL;
  const Expr *rows = expr_mul(pool, forward->problem->queries, forward->packed_heads);
  forward->row_blocks = expr_ceil_div(pool, rows, expr_constant(pool, forward->rows));
  choose_splits(program, forward);
  return forward;
}

static void add_launches(Program *program, const Forward *forward, const Expr *use) {
  const Splitting *splitting = &forward->splitting;
  ExprPool *pool = program->exprs;
  const Expr *none = expr_constant(pool, 0);
  Launch helper = {.op = forward->problem->op, .forward = forward};
  if (forward->problem->query_starts)
    use = expr_min(pool, use, expr_offset(pool, forward->problem->queries, -1));
  if (splitting->piece_fields) {
    const Expr *lists = expr_min(pool, use, expr_min(pool, splitting->deals, splitting->is_listed));
    helper.kind = KERNEL_DEAL;
    helper.grid = expr_select(pool, lists, expr_constant(pool, SIZE_CLASSES), none);
    helper.threads = program->compilation->target->wave_size;
    program_add_launch(program, helper);
  }
  Launch launch = forward_launch(program, forward);
  launch.grid =
      expr_select(pool, use, expr_mul(pool, piece_bound(forward), forward->head_sets), none);
  program_add_launch(program, launch);
  helper.kind = KERNEL_MERGE;
  helper.grid = expr_select(pool, use, splitting->slots, none);
  helper.threads = MERGE_THREADS;
  program_add_launch(program, helper);
}

bool lower_forward(Program *program, const Problem *problem, const Storage *out,
                   const Storage *lse) {
  const Uses uses = choose_uses(program, problem);
  const Forward start = {.problem = problem,
                         .schedule.stacked = 1,
                         .splitting.is_shared = uses.both,
                         .out = out,
                         .lse = lse};
  Forward *kernels[VARIANT_COUNT];
  const Expr *launched[VARIANT_COUNT];
  int count = 0;
  for (Variant variant = PREFILL; variant < VARIANT_COUNT; variant++) {
    if (uses.of[variant]->max < 0)
      continue;
    launched[count] = uses.of[variant];
    kernels[count] = plan_kernel(program, start, variant);
    if (!kernels[count++])
      return false;
  }
  allocate_splits(program, kernels, count);
  for (int n = 0; n < count; n++)
    add_launches(program, kernels[n], launched[n]);
  return true;
}
