#include "codegen/schedule/tiled_tensors.h"

#include "codegen/schedule/formula.h"
#include "codegen/schedule/problem.h"
#include "ir/builder.h"

#include <string.h>

// Launches a plain kernel that stores a scalar argument in the workspace.
static const Storage *store_argument(Program *program, Value *argument, Location location) {
  Function *function = program->function;
  size_t old_count = function->value_count;
  Block apart = {0}; // the op does not join the function
  Builder b = {function, &apart, .location = location, .on_error = ON_ERROR_GIVE_UP}, region;
  Op *copy = begin_map(&b, argument->type, (Map){0}, &region);
  build_yield(&b, copy, (Value *[]){build_load(&region, argument, NULL)}, 1);
  const Storage **storage = NEW(program->arena, const Storage *, function->value_count);
  memcpy((void *)storage, (const void *)program->storage, old_count * sizeof *storage);
  program->storage = storage;
  storage[copy->results->id] = program_allocate(program, "scalar", argument->type);
  lower_map(program, copy);
  return storage[copy->results->id];
}

// A tile is loaded from an address, even where the tensor is a broadcast of one value.
static void give_address(Program *program, const Value *tensor, Location location) {
  const Storage *value = program->storage[tensor->id];
  if (value->home != HOME_VALUE)
    return;
  Value *argument = program->function->body.arguments.items[value->position];
  Storage *stored =
      arena_copy(program->arena, store_argument(program, argument, location), 1, sizeof *stored);
  stored->type = value->type;
  program->storage[tensor->id] = stored;
}

typedef struct Raise {
  Program *program;
  int run;          // the elements that are to be moved at once
  bool is_required; // raise a stride only as far as the function's requirements promise
} Raise;

static const Expr *raise_stride(void *data, const Expr *leaf) {
  const Raise *raise = data;
  const Function *function = raise->program->function;
  if (leaf->kind != EXPR_SIZE || !function->sizes.items[leaf->number].is_stride)
    return NULL;
  const Value *owner = function->body.arguments.items[function->sizes.items[leaf->number].argument];
  int multiple =
      (int)min_i64(raise->run, FULL_ALIGNMENT / element_info[owner->type->element].bytes);
  while (raise->is_required && !program_keeps_multiple(raise->program, leaf, multiple))
    multiple /= 2;
  if (multiple <= leaf->multiple_of)
    return NULL;
  return expr_size(raise->program->exprs, (int)leaf->number, leaf->max - leaf->max % multiple,
                   multiple);
}

// The tensor's storage, if its buffer and its run-time strides were aligned to such runs.
static const Storage *raised(Raise raise, const Value *tensor) {
  Program *program = raise.program;
  Storage *storage = arena_copy(program->arena, program->storage[tensor->id], 1, sizeof *storage);
  int alignment =
      (int)min_i64(raise.run * element_info[tensor->type->element].bytes, FULL_ALIGNMENT);
  storage->alignment = alignment > storage->alignment ? alignment : storage->alignment;
  storage->offset = expr_rewrite(program->exprs, storage->offset, raise_stride, &raise);
  return storage;
}

static void ask_for_multiple(void *data, const Expr *node) {
  Program *program = data;
  if (node->kind == EXPR_SIZE && node->multiple_of > program->size_multiples[node->number])
    program->size_multiples[node->number] = (int)node->multiple_of;
}

// Asks the host for what raised() supposes, so that the kernels may count on it.
static void ask_for(Raise raise, const Value *tensor) {
  Program *program = raise.program;
  const Storage *storage = program->storage[tensor->id] = raised(raise, tensor);
  expr_visit(storage->offset, ask_for_multiple, program);
  int *alignments = storage->home == HOME_INPUT    ? program->input_alignments
                    : storage->home == HOME_OUTPUT ? program->output_alignments
                                                   : NULL;
  if (alignments && storage->alignment > alignments[storage->position])
    alignments[storage->position] = storage->alignment;
}

static void align_axis(Raise raise, const Value *tensor, int axis) {
  raise.run = CHUNK_BYTES / element_info[tensor->type->element].bytes;
  raise.run = storage_run(raise.program->exprs, raised(raise, tensor), axis, raise.run);
  ask_for(raise, tensor);
}

static void align_rows(Program *program, const Value *tensor) {
  align_axis((Raise){.program = program}, tensor, AXIS_COLUMN);
}

// A tile is loaded along whichever of its axes is contiguous.
static void align_tiles(Program *program, const Value *tensor) {
  align_rows(program, tensor);
  align_axis((Raise){.program = program}, tensor, AXIS_TOKEN);
}

void align_matrix(Program *program, const Value *tensor) {
  for (int axis = 0; axis < tensor->type->rank; axis++)
    align_axis((Raise){program, .is_required = true}, tensor, axis);
}

int run_along_keys(const Program *program, const Op *attention, const Op *load,
                   const Storage *storage) {
  ExprPool *pool = program->exprs;
  const Expr *indices[SCORE_INDEX_COUNT];
  attention_indices(program->function->module, attention, indices);
  if (type_element_count(pool, storage->type)->min < 1)
    return 1;
  int most = CHUNK_BYTES / element_info[attention->operands[ATTENTION_Q]->type->element].bytes;
  return offset_run(pool, storage, storage_offset(pool, storage, load->attr.load.indices),
                    SCORE_KEY, indices[SCORE_KEY_COUNT], most);
}

// A mask or a bias may have any stride, since hosts make them as wide as their keys happen to be.
static void align_region_loads(Program *program, const Op *attention) {
  for (size_t n = 0; n < attention->region->ops.count; n++) {
    const Op *load = attention->region->ops.items[n];
    if (load->kind != OP_LOAD)
      continue;
    const Value *tensor = load->attr.load.tensor;
    Raise raise = {program, .run = FULL_ALIGNMENT, .is_required = true};
    raise.run = run_along_keys(program, attention, load, raised(raise, tensor));
    ask_for(raise, tensor);
  }
}

// Only what differs by token and by column is large enough to gain from wide loads.
static void align_sources(Program *program, const Op *map, const Type *type, const Value *given) {
  for (size_t n = 0; n < map->region->ops.count; n++) {
    const Op *load = map->region->ops.items[n];
    if (load->kind != OP_LOAD || load->attr.load.tensor == given)
      continue;
    const Value *tensor = load->attr.load.tensor;
    Raise raise = {program, .run = (int)min_i64(
                                MAX_RUN, CHUNK_BYTES / element_info[tensor->type->element].bytes)};
    const Storage *source = source_storage(program, load, raised(raise, tensor), type, NULL);
    raise.run = storage_run(program->exprs, source, AXIS_COLUMN, raise.run);
    if (expr_reads(source->offset, AXIS_TOKEN))
      ask_for(raise, tensor);
  }
}

static const Storage *with_formula(Program *program, const Storage *storage, const Op *map,
                                   const Value *given) {
  align_sources(program, map, storage->type, given);
  Storage *copy = arena_copy(program->arena, storage, 1, sizeof *copy);
  copy->formula = describe_formula(program, map, storage->type, given, NULL);
  return copy;
}

static void prepare_operand(Program *program, const Value *operand) {
  const Storage *storage = program->storage[operand->id];
  if (storage->home == HOME_COMPUTED)
    program->storage[operand->id] = with_formula(program, storage, storage->map, NULL);
  else
    align_tiles(program, operand);
}

static void prepare_result(Program *program, const Value *result) {
  const Op *epilogue = program->epilogues[result->id];
  align_rows(program, stored_result(program, result));
  if (epilogue)
    program->storage[result->id] =
        with_formula(program, program->storage[epilogue->results->id], epilogue, result);
}

void prepare_tiled_tensors(Program *program, const Op *op) {
  const Attention *at = &op->attr.attention;
  for (int n = 0; n < op->operand_count; n++)
    if (op->operands[n]->type->rank == AXIS_COUNT)
      give_address(program, op->operands[n], op->location);
  for (int n = ATTENTION_Q; n <= ATTENTION_V; n++)
    prepare_operand(program, op->operands[n]);
  if (at->gradient)
    align_tiles(program, op->operands[at->gradient]);
  // Only forward kernels read a region's tensors in runs, and a gradient that is given O has none.
  if (at->output)
    align_rows(program, op->operands[at->output]);
  else
    align_region_loads(program, op);
  // O, or the gradients of Q, K and V. The other results are stored an element at a time.
  for (int n = 0; n <= (at->gradient ? ATTENTION_V : 0); n++)
    prepare_result(program, &op->results[n]);
}
