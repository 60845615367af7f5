// Where the elements of a view come from.
#include "ir/ir.h"

// The axes of a type that are longer than 1, from `begin` up to `end`.
typedef struct Axes {
  int begin, end;
  int positions[MAX_RANK];
  const Expr *dims[MAX_RANK];
} Axes;

static Axes long_axes(const Type *type) {
  Axes axes = {0};
  for (int k = 0; k < type->rank; k++)
    if (!expr_equals(type->dims[k], 1)) {
      axes.positions[axes.end] = k;
      axes.dims[axes.end++] = type->dims[k];
    }
  return axes;
}

static Axes part_of(const Axes *axes, int count, bool from_back) {
  Axes part = *axes;
  if (from_back)
    part.begin = part.end - count;
  else
    part.end = part.begin + count;
  return part;
}

static void drop(Axes *axes, int count, bool from_back) {
  if (from_back)
    axes->end -= count;
  else
    axes->begin += count;
}

static const Expr *count_in(ExprPool *pool, const Axes *axes) {
  return dims_product(pool, axes->dims + axes->begin, axes->end - axes->begin);
}

static void map_group(ExprPool *pool, const Axes *result, const Axes *source,
                      const Expr *const *index, const Expr **source_index) {
  const Expr *linear = expr_constant(pool, 0);
  for (int k = result->begin; k < result->end; k++)
    linear = expr_add(pool, expr_mul(pool, linear, result->dims[k]), index[result->positions[k]]);
  for (int k = source->end - 1; k > source->begin; k--) {
    source_index[source->positions[k]] = expr_mod(pool, linear, source->dims[k]);
    linear = expr_div(pool, linear, source->dims[k]);
  }
  if (source->begin < source->end)
    source_index[source->positions[source->begin]] = linear;
}

// Maps and drops the fewest axes at one end that hold as many elements on both sides.
static bool map_end_group(ExprPool *pool, Axes *result, Axes *source, bool from_back,
                          const Expr *const *index, const Expr **source_index) {
  for (int m = 1; m <= result->end - result->begin; m++) {
    Axes result_part = part_of(result, m, from_back);
    const Expr *count = count_in(pool, &result_part);
    for (int n = 1; n <= source->end - source->begin; n++) {
      Axes source_part = part_of(source, n, from_back);
      if (count_in(pool, &source_part) != count)
        continue;
      map_group(pool, &result_part, &source_part, index, source_index);
      drop(result, m, from_back);
      drop(source, n, from_back);
      return true;
    }
  }
  return false;
}

// Group by group, so that an axis which the reshape leaves alone is never divided.
static void reshape_source_index(ExprPool *pool, const Type *to, const Type *from,
                                 const Expr *const *index, const Expr **source_index) {
  Axes result = long_axes(to), source = long_axes(from);
  for (int k = 0; k < from->rank; k++)
    source_index[k] = expr_constant(pool, 0);
  while (map_end_group(pool, &result, &source, false, index, source_index) ||
         map_end_group(pool, &result, &source, true, index, source_index)) {
  }
  map_group(pool, &result, &source, index, source_index);
}

const Expr *expr_load(ExprPool *pool, Value *tensor, const Expr *const *indices) {
  const Type *type = tensor->type;
  return expr_element(pool, tensor, tensor->id, element_min(type->element),
                      element_max(type->element), indices, type->rank);
}

const Expr *clamp_to_axis(ExprPool *pool, const Expr *index, const Expr *dim) {
  return expr_clamp(pool, index, expr_constant(pool, 0), expr_offset(pool, dim, -1));
}

static const Expr *source_on_axis(Module *module, const Op *view, const Expr *const *index,
                                  int axis) {
  ExprPool *pool = module->exprs;
  const Type *source = view->operands[0]->type;
  int rank = view->results->type->rank;
  const Expr *dim = source->dims[axis];
  switch (view->kind) {
  case OP_TRANSPOSE: {
    int k = 0;
    while (view->attr.order[k] != axis)
      k++;
    return index[k];
  }
  case OP_SLICE:
    return expr_add(pool, view->attr.slice->starts[axis],
                    expr_scale(pool, index[axis], view->attr.slice->steps[axis]));
  case OP_BROADCAST:
    return expr_equals(dim, 1) ? expr_constant(pool, 0) : index[axis + rank - source->rank];
  case OP_GATHER:
    if (axis == view->attr.axis)
      return clamp_to_axis(pool, expr_load(pool, view->operands[1], index + axis), dim);
    return index[axis < view->attr.axis ? axis : axis + rank - source->rank];
  case OP_VIEW:
    // Clamping first lets the variables' own extents prove it needless.
    return expr_substitute(pool, clamp_to_axis(pool, view->attr.indices[axis], dim), index, rank);
  default: UNREACHABLE(module->context);
  }
}

void view_source_index(Module *module, const Op *view, const Expr *const *index,
                       const Expr **source_index) {
  const Type *source = view->operands[0]->type;
  const Expr *found[MAX_RANK]; // apart, since the two arrays may be one
  if (view->kind == OP_RESHAPE)
    reshape_source_index(module->exprs, view->results->type, source, index, found);
  else
    for (int k = 0; k < source->rank; k++)
      found[k] = source_on_axis(module, view, index, k);
  for (int k = 0; k < source->rank; k++)
    source_index[k] = found[k];
}
