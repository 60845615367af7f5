// Chooses the kernels of a gradient, and lays out their workspace.
#include "codegen/schedule/backward.h"

// Registers that a lane may keep for its own rows and their gradients, out of 256 or out of 512.
enum { KEPT_OF_256 = 160, KEPT_OF_512 = 256 };

static int width_of(const Problem *problem, int pair) {
  return pair ? problem->value_dim : problem->head_dim;
}

TaskLds task_lds(const Target *target, const Backward *backward, const Task *task) {
  const Fragments *f = &backward->fragments;
  int column_bytes = backward->step * f->element_bytes;
  TaskLds lds = {0};
  for (int pair = 0; pair < 2; pair++) {
    int width = width_of(backward->problem, pair);
    lds.by_columns[pair] = lds.bytes;
    lds.bytes += task_multiplies(task, pair) * padded_depth(f, width) * column_bytes;
    lds.by_tokens[pair] = lds.bytes;
    lds.bytes += task->wants[pair] * padded_rows(f, width) * column_bytes;
  }
  lds.exchange = lds.bytes;
  lds.statistics = lds.exchange + task->adds_to_dq * backward->rows * column_bytes;
  int waves = BACKWARD_THREADS / target->wave_size;
  lds.votes = lds.statistics + waves * STATISTIC_COUNT * backward->step * 4;
  lds.bytes = lds.votes + flushes_subnormals(target, backward->problem->element) * waves * 4;
  return lds;
}

static int kept_registers(const Backward *backward, const Task *task) {
  const Fragments *f = &backward->fragments;
  int registers = 0;
  for (int pair = 0; pair < 2; pair++) {
    int width = width_of(backward->problem, pair);
    registers += task_multiplies(task, pair) * padded_depth(f, width) * f->element_bytes / 4 /
                 f->operand_groups;
    registers += task->wants[pair] * padded_rows(f, width) / f->groups;
  }
  return registers * f->rows;
}

static void add_task(ExprPool *pool, Backward *backward, Task task) {
  const Problem *problem = backward->problem;
  bool owns_keys = task.side == ATTENTION_K;
  const Expr *const *dims = (owns_keys ? problem->k : problem->q)->type->dims;
  const Expr *rows = expr_constant(pool, backward->rows);
  task.head_sets = expr_mul(pool, dims[AXIS_BATCH], dims[AXIS_HEAD]);
  task.blocks = (owns_keys ? problem->key_starts : problem->query_starts)
                    ? packed_block_count(pool, problem, dims[AXIS_TOKEN], backward->rows)
                    : expr_ceil_div(pool, dims[AXIS_TOKEN], rows);
  backward->tasks[backward->task_count++] = task;
}

// Adding to dQ from the owners of keys saves two products of seven, where registers allow it.
static void choose_tasks(const Program *program, Backward *backward) {
  const Target *target = program->compilation->target;
  const Problem *problem = backward->problem;
  int widest = problem_widest_dim(problem);
  const Fragments f =
      fragments_of(target, target_matrix(target, problem->element, widest > 128 ? 16 : 32), 1);
  backward->fragments = f;
  backward->rows = BACKWARD_THREADS / target->wave_size * f.wave_rows;
  backward->step = padded_depth(&f, padded_rows(&f, 1));
  if (f.matrix->size == 32 && widest <= 64)
    backward->step *= 2;
  bool is_deterministic = program->compilation->options.deterministic ||
                          problem->op->attr.attention.gradient_options.is_deterministic;
  Task keys = {.side = ATTENTION_K,
               .wants = {true, true},
               .adds_to_dq = !is_deterministic && target->adds_atomically && f.element_bytes == 2};
  bool is_split =
      task_lds(target, backward, &keys).bytes > target->lds_bytes ||
      kept_registers(backward, &keys) > (target->max_registers > 256 ? KEPT_OF_512 : KEPT_OF_256);
  keys.wants[1] = !is_split;
  add_task(program->exprs, backward, keys);
  if (!keys.adds_to_dq)
    add_task(program->exprs, backward, (Task){.side = ATTENTION_Q, .wants = {true, false}});
  if (is_split)
    add_task(program->exprs, backward, (Task){.side = ATTENTION_K, .wants = {false, true}});
}

void backward_explain(Text *text, const Backward *backward) {
  text_format(text, "    DqDkDv: blocks of %d tokens against steps of %d, with workgroups for",
              backward->rows, backward->step);
  for (const Task *task = backward->tasks; task < backward->tasks + backward->task_count; task++) {
    const char *results = task->side == ATTENTION_Q ? "dQ"
                          : !task->wants[1]         ? "dK"
                          : task->wants[0]          ? "dK and dV"
                                                    : "dV";
    text_format(text, "%s %s%s", task == backward->tasks ? "" : "; for", results,
                task->adds_to_dq ? " that add to dQ with atomics" : "");
  }
  text_format(text, "\n");
}

static const Storage *allocate_rows(Program *program, const Problem *problem, const char *name,
                                    Element element, int width) {
  const Expr *const *rows = problem->q->type->dims;
  const Expr *dims[] = {rows[0], rows[1], rows[2], expr_constant(program->exprs, width)};
  return program_allocate(program, name,
                          type_get(program->function->module, element, AXIS_COUNT, dims));
}

static bool place_forward_results(Program *program, Backward *backward, Problem *problem) {
  const Op *op = problem->op;
  const Attention *at = &op->attr.attention;
  if (at->output) {
    backward->output = program->storage[op->operands[at->output]->id];
    backward->totals = program->storage[op->operands[at->lse]->id];
    return true;
  }
  backward->output =
      allocate_rows(program, problem, "output", problem->element, problem->value_dim);
  // A peak may be so far from 0 that adding the log of the sum to it would lose that.
  backward->totals = allocate_rows(program, problem, "maxima and sums", ELEMENT_F32, 2);
  // Another instruction may round the scores differently, and huge logits would magnify that.
  problem->matrix_size = matrix_rows(backward->fragments.matrix);
  return lower_forward(program, problem, backward->output, backward->totals);
}

static Launch main_launch(const Program *program, const Backward *backward) {
  const Target *target = program->compilation->target;
  ExprPool *pool = program->exprs;
  Launch launch = {.grid = expr_constant(pool, 0), .kind = KERNEL_DQDKDV, .waves_per_simd = 4};
  for (const Task *task = backward->tasks; task < backward->tasks + backward->task_count; task++)
    launch.grid = expr_add(pool, launch.grid, expr_mul(pool, task->head_sets, task->blocks));
  // A second wave would halve the registers, and a spill's reload waits behind the atomics.
  if (target->max_registers > 256)
    launch.waves_per_simd = 1;
  launch.read_lead = usual_read_lead(target, backward->problem);
  return launch;
}

static void add_launches(Program *program, const Backward *backward) {
  ExprPool *pool = program->exprs;
  int rows = BACKWARD_THREADS / program->compilation->target->wave_size * ROWS_PER_WAVE;
  const Expr *grid = expr_ceil_div(pool, type_element_count(pool, backward->means->type),
                                   expr_constant(pool, rows));
  Launch stages[] = {[STAGE_PREPROCESS] = {.grid = grid, .kind = KERNEL_OGRAD_DOT_O},
                     [STAGE_MAIN] = main_launch(program, backward),
                     [STAGE_POSTPROCESS] = {.grid = grid, .kind = KERNEL_CONVERT_DQ}};
  Stage only = backward->problem->op->attr.attention.gradient_options.stage;
  for (Stage stage = STAGE_PREPROCESS; stage < STAGE_COUNT; stage++) {
    stages[stage].op = backward->problem->op;
    stages[stage].threads = BACKWARD_THREADS;
    stages[stage].backward = backward;
    if (only == ALL_STAGES || only == stage)
      program_add_launch(program, stages[stage]);
  }
}

bool lower_gradient(Program *program, const Op *op) {
  Problem *problem = NEW(program->arena, Problem, 1);
  Backward *backward = NEW(program->arena, Backward, 1);
  if (!problem_describe(program, op, problem))
    return false;
  *backward =
      (Backward){.problem = problem,
                 .gradient = program->storage[op->operands[op->attr.attention.gradient]->id]};
  for (int n = 0; n < op->result_count; n++)
    backward->results[n] = program->storage[op->results[n].id];
  backward->means = allocate_rows(program, problem, "dO dot O", ELEMENT_F32, 1);
  backward->query_sums =
      allocate_rows(program, problem, "dQ accumulator", ELEMENT_F32, problem->head_dim);
  choose_tasks(program, backward);
  if (!place_forward_results(program, backward, problem))
    return false;
  if (flushes_subnormals(program->compilation->target, problem->element))
    backward->magnitudes = allocate_rows(program, problem, "largest of dO", ELEMENT_F32, 1);
  add_launches(program, backward);
  return true;
}
