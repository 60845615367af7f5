#include "codegen/schedule/formula.h"

#include "codegen/schedule/problem.h"
#include "ir/inspect.h"

Storage *source_storage(const Program *program, const Op *load, const Storage *tensor,
                        const Type *type, const Expr *const *indices) {
  const Expr *own[MAX_RANK + 1] = {0};
  axis_indices(program->exprs, type, own);
  Storage *storage = arena_copy(program->arena, tensor, 1, sizeof *tensor);
  storage->type =
      type_get(program->function->module, tensor->type->element, AXIS_COUNT, type->dims);
  storage->offset = expr_substitute(program->exprs,
                                    storage_offset(program->exprs, tensor, load->attr.load.indices),
                                    indices ? indices : own, COUNT_OF(own));
  return storage;
}

bool source_varies(const MapSource *source) {
  return expr_reads(source->storage->offset, AXIS_TOKEN) ||
         expr_reads(source->storage->offset, AXIS_COLUMN);
}

// How many adjacent columns have one element, as a group has its scale.
static int sharing_columns(ExprPool *pool, const Storage *storage) {
  enum { WHICH_RUN = MAX_RANK, WITHIN_RUN };
  const Expr *width = storage->type->dims[AXIS_COLUMN];
  int count = MAX_RUN;
  for (; count > 1 && expr_reads(storage->offset, AXIS_COLUMN); count /= 2) {
    const Expr *length = expr_constant(pool, count);
    const Expr *which = expr_index(pool, WHICH_RUN, expr_ceil_div(pool, width, length));
    const Expr *indices[AXIS_COUNT] = {
        [AXIS_COLUMN] =
            expr_add(pool, expr_scale(pool, which, count), expr_index(pool, WITHIN_RUN, length))};
    if (!expr_reads(expr_substitute(pool, storage->offset, indices, AXIS_COUNT), WITHIN_RUN))
      break;
  }
  return count;
}

static int bytes_of(const MapSource *source) {
  return element_info[source->storage->type->element].bytes;
}

static MapSource describe_source(const Program *program, const Op *load, const Type *type,
                                 const Expr *const *indices) {
  MapSource source = {load, .storage = source_storage(program, load,
                                                      program->storage[load->attr.load.tensor->id],
                                                      type, indices)};
  source.span = sharing_columns(program->exprs, source.storage);
  source.is_shared = source.span > 1;
  if (!source.is_shared)
    source.span = storage_run(program->exprs, source.storage, AXIS_COLUMN,
                              (int)min_i64(MAX_RUN, CHUNK_BYTES / bytes_of(&source)));
  return source;
}

// A table's entries name pages that exist, as for a stored cache.
bool source_is_plain_view(ExprPool *pool, const MapSource *source) {
  const Type *loaded = source->load->attr.load.tensor->type;
  for (int axis = 0; axis < loaded->rank; axis++) {
    const Expr *index = source->load->attr.load.indices[axis];
    if (!index->has_load && may_miss_empty_axis(pool, index, loaded->dims[axis]))
      return false;
  }
  return source->storage->home != HOME_VALUE;
}

static bool can_be_main(ExprPool *pool, const MapSource *source, const Type *type) {
  int bytes = element_info[type->element].bytes;
  return source_is_plain_view(pool, source) && !source->is_shared &&
         expr_reads(source->storage->offset, AXIS_TOKEN) && bytes_of(source) <= bytes &&
         source->span * bytes >= CHUNK_BYTES;
}

static bool gives_wide_float(const Value *value, OpKind kind) {
  return defined_by(value, kind) && element_info[value->type->element].is_float &&
         !element_is_f8(value->type->element);
}

// What it is before any casts to floats of 16 bits or more.
static const Value *before_casts(const Value *value) {
  while (gives_wide_float(value, OP_CAST))
    value = value->op->operands[0];
  return value;
}

static bool is_widened_byte(const Value *value) {
  value = before_casts(value);
  return defined_by(value, OP_LOAD) && element_info[value->type->element].bytes == 1;
}

const Formula *describe_formula(const Program *program, const Op *map, const Type *type,
                                const Value *given, const Expr *const *indices) {
  const Value *value = map->region->results.items[0];
  Formula *formula = NEW(program->arena, Formula, 1);
  *formula = (Formula){map, given, indices, .only_widens = is_widened_byte(value), .value = value};
  for (size_t n = 0; n < map->region->ops.count; n++) {
    const Op *op = map->region->ops.items[n];
    if (op->kind != OP_LOAD || op->attr.load.tensor == given)
      continue;
    MapSource *source = &formula->sources[formula->source_count++];
    *source = describe_source(program, op, type, indices);
    if (!formula->main && can_be_main(program->exprs, source, type))
      formula->main = source;
  }
  return formula;
}

static bool is_one_for_a_head(const Formula *formula, const Value *value) {
  value = before_casts(value);
  for (int s = 0; s < formula->source_count; s++)
    if (formula->sources[s].load == value->op)
      return !source_varies(&formula->sources[s]);
  return defined_by(value, OP_CONSTANT);
}

const Storage *leave_out_scale(const Program *program, const Storage *storage) {
  const Formula *formula = storage->formula;
  const Value *product = formula ? before_casts(formula->value) : NULL;
  if (!product || !gives_wide_float(product, OP_MUL))
    return storage;
  for (int n = 0; n < 2; n++) {
    const Value *number = product->op->operands[n], *scale = product->op->operands[1 - n];
    if (!is_widened_byte(number) || !is_one_for_a_head(formula, scale))
      continue;
    Formula *unscaled = arena_copy(program->arena, formula, 1, sizeof *formula);
    if (formula->main)
      unscaled->main = unscaled->sources + (formula->main - formula->sources);
    unscaled->only_widens = true;
    unscaled->value = number;
    unscaled->scale = scale;
    Storage *copy = arena_copy(program->arena, storage, 1, sizeof *storage);
    copy->formula = unscaled;
    return copy;
  }
  return storage;
}

int other_source_registers(const Formula *formula, const MapSource *main, int columns) {
  enum { ADDRESS = 3 };
  int count = 0;
  for (const MapSource *source = formula->sources;
       source < formula->sources + formula->source_count; source++) {
    int span = run_span(source, columns), words = (piece_bytes(source, span) + 3) / 4;
    if (source != main && source_varies(source))
      count += columns / span * words + ADDRESS;
  }
  return count;
}
