#include "codegen/schedule/bands.h"

#include "codegen/schedule/formula.h"
#include "codegen/schedule/problem.h"

// Returns the type that tiles see, and the map's indices at an element of it.
static const Type *banded_type(const Program *program, const Product *product, Banding cut,
                               Element element, const Expr ***indices) {
  ExprPool *pool = program->exprs;
  const Expr *band = expr_constant(pool, cut.band), *zero = expr_constant(pool, 0);
  const Expr *const *sizes = product->sizes, *bands = expr_ceil_div(pool, sizes[cut.columns], band);
  const Expr *first = expr_scale(pool, expr_index(pool, AXIS_HEAD, bands), cut.band);
  const Expr *width = expr_min(pool, band, expr_sub(pool, sizes[cut.columns], first));
  const Expr *positions[DIM_COUNT] = {zero, zero, zero, zero};
  positions[DIM_BATCH] = expr_index(pool, AXIS_BATCH, sizes[DIM_BATCH]);
  positions[cut.tokens] = expr_index(pool, AXIS_TOKEN, sizes[cut.tokens]);
  positions[cut.columns] = expr_add(
      pool, first, expr_index(pool, AXIS_COLUMN, expr_constant(pool, max_i64(width->max, 1))));
  *indices = product_indices(program, product, positions);
  return type_get(program->function->module, element, AXIS_COUNT,
                  (const Expr *[]){sizes[DIM_BATCH], bands, sizes[cut.tokens], width});
}

const Storage *factor_bands(const Program *program, const Product *product, int side, Banding cut) {
  const Op *load = product->loads[side];
  const Storage *tensor = program->storage[load->attr.load.tensor->id];
  const Expr **indices;
  const Type *type = banded_type(program, product, cut, product->element, &indices);
  Storage *bands = source_storage(program, load, tensor, type, indices);
  if (tensor->home != HOME_COMPUTED)
    return bands;
  const Expr **own = NEW(program->arena, const Expr *, MAX_RANK + 1);
  for (int axis = 0; axis < tensor->type->rank; axis++) {
    const Expr *index =
        clamp_to_axis(program->exprs, load->attr.load.indices[axis], tensor->type->dims[axis]);
    own[axis] = expr_substitute(program->exprs, index, indices, MAX_RANK + 1);
  }
  bands->formula = describe_formula(program, tensor->map, type, NULL, own);
  return bands;
}

const Storage *result_bands(const Program *program, const Product *product, int band) {
  const Value *sums = product->map->results;
  const Op *epilogue = program->epilogues[sums->id];
  const Storage *whole = program->storage[stored_result(program, sums)->id];
  Storage *bands = arena_copy(program->arena, whole, 1, sizeof *whole);
  const Expr **indices;
  bands->type = banded_type(program, product, (Banding){DIM_ROWS, DIM_COLUMNS, band},
                            whole->type->element, &indices);
  bands->offset = expr_substitute(program->exprs, whole->offset, indices, MAX_RANK);
  bands->formula =
      epilogue ? describe_formula(program, epilogue, bands->type, sums, indices) : NULL;
  return bands;
}

int access_width(const Program *program, const Storage *bands) {
  if (bands->formula && !bands->formula->given) {
    int widest = 0;
    for (int n = 0; n < bands->formula->source_count; n++) {
      const MapSource *source = &bands->formula->sources[n];
      if (!source->is_shared && expr_reads(source->storage->offset, AXIS_TOKEN))
        widest = (int)max_i64(widest, access_width(program, source->storage));
    }
    return widest;
  }
  return storage_run(program->exprs, bands, AXIS_COLUMN, MAX_RUN) +
         expr_equals(storage_stride(program->exprs, bands, AXIS_COLUMN), 1);
}
