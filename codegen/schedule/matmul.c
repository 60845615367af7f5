#include "codegen/schedule/matmul.h"

#include "codegen/schedule/bands.h"
#include "codegen/schedule/tiled_tensors.h"

enum { TRIAL_BAND = 64, LINE_BYTES = 128 };

static Banding banding_of(const Matmul *matmul, Dimension side) {
  return matmul->factors[side].has_depth_in_columns
             ? (Banding){side, DIM_DEPTH, matmul->tile[DIM_DEPTH]}
             : (Banding){DIM_DEPTH, side, matmul->tile[side]};
}

// Returns whether both factors are then loaded in whole chunks.
static bool orient_factors(const Program *program, const Product *product, Matmul *matmul) {
  bool are_chunks = true;
  for (Dimension side = DIM_ROWS; side <= DIM_COLUMNS; side++) {
    const Banding by_depth = {side, DIM_DEPTH, TRIAL_BAND}, by_side = {DIM_DEPTH, side, TRIAL_BAND};
    int along = access_width(program, factor_bands(program, product, side, by_depth));
    int across = access_width(program, factor_bands(program, product, side, by_side));
    matmul->factors[side].has_depth_in_columns = along >= across;
    are_chunks &= max_i64(along, across) * element_info[product->element].bytes >= CHUNK_BYTES;
  }
  return are_chunks;
}

static const Expr *block_count(ExprPool *pool, const Expr *const *sizes, int rows, int columns) {
  const Expr *down = expr_ceil_div(pool, sizes[DIM_ROWS], expr_constant(pool, rows));
  const Expr *across = expr_ceil_div(pool, sizes[DIM_COLUMNS], expr_constant(pool, columns));
  return expr_mul(pool, sizes[DIM_BATCH], expr_mul(pool, down, across));
}

static int turn_bytes(const Matmul *matmul) {
  return matmul->waves[DIM_DEPTH] * matmul->turn_rows * matmul->tile[DIM_COLUMNS] * SUM_BYTES;
}

// A block, the waves that share its rows, its columns and its depth, and the bytes of a step.
typedef struct Shape {
  int rows, columns;
  int row_waves, column_waves, depth_waves;
  int depth_bytes, stages;
} Shape;

// Copies into LDS take no registers, so several can be in flight. Otherwise one stage leaves room
// for more workgroups, which cover one another's barriers.
static int stage_count(const Target *target, bool are_chunks, int when_copied) {
  return are_chunks && target->copies_to_lds && !target->has_buffers ? when_copied : 1;
}

// Narrow blocks give every compute unit a part of the large factor, and deep steps keep much of it
// in flight. Where its columns lie together, a block has a whole line of them.
static Shape shape_for_few_rows(const Target *target, const Product *product, const Factor *large,
                                bool are_chunks) {
  Shape shape = {16, 32, 1, 1, 4, 2 * LINE_BYTES, stage_count(target, are_chunks, 4)};
  if (are_chunks && product->sizes[DIM_ROWS]->min > shape.rows)
    shape.rows *= 2;
  if (are_chunks && !large->has_depth_in_columns)
    shape.columns = LINE_BYTES / element_info[product->element].bytes;
  else if (shape.stages > 1 && shape.rows < shape.columns)
    shape.depth_bytes *= 2;
  return shape;
}

// Large blocks load half as much. They pay where the instruction is fast and they fill the chip.
static Shape shape_for_many_rows(const Program *program, const Product *product, bool are_chunks) {
  enum { LARGE = 128, SMALL = 64 };
  const Target *target = program->compilation->target;
  const Expr *const *sizes = product->sizes;
  int depth_bytes = are_chunks ? LINE_BYTES : LINE_BYTES / 2;
  Shape shape = {SMALL, SMALL, 2, 2, 1, depth_bytes, stage_count(target, are_chunks, 3)};
  bool is_fast = product->element != ELEMENT_F32 && !flushes_subnormals(target, product->element) &&
                 target_matrix(target, product->element, 0)->intrinsic;
  if (!is_fast || !are_chunks || sizes[DIM_COLUMNS]->max <= SMALL ||
      block_count(program->exprs, sizes, LARGE, LARGE)->max <=
          program->compilation->compute_units * 3 / 4)
    return shape;
  shape.rows = shape.columns = LARGE;
  // A tile that passes through registers needs more threads to hold it.
  if (shape.stages == 1)
    shape.row_waves = 2 * SMALL / target->wave_size;
  int workgroups = shape.stages == 1 ? 4 : 2; // that should share a compute unit
  if (workgroups * shape.stages * SIDES * LARGE * LINE_BYTES > target->unit_lds_bytes)
    shape.depth_bytes /= 2;
  return shape;
}

static void take_shape(const Target *target, Element element, Shape shape, Matmul *matmul) {
  const Matrix *matrix = flushes_subnormals(target, element)
                             ? target->exact_f16_matrix
                             : target_matrix(target, element, shape.rows < 32 ? 16 : 32);
  Fragments *f = &matmul->fragments;
  *f = fragments_of(target, matrix, shape.rows / shape.row_waves / matrix_rows(matrix));
  int depth = shape.depth_bytes / f->element_bytes;
  while (depth / 2 >= matmul->sizes[DIM_DEPTH]->max)
    depth /= 2;
  matmul->tile[DIM_ROWS] = shape.rows;
  matmul->tile[DIM_COLUMNS] = shape.columns;
  matmul->tile[DIM_DEPTH] = (int)max_i64(depth, shape.depth_waves * padded_depth(f, 1));
  matmul->waves[DIM_ROWS] = shape.row_waves;
  matmul->waves[DIM_COLUMNS] = shape.column_waves;
  matmul->waves[DIM_DEPTH] = shape.depth_waves;
  matmul->waves[DIM_BATCH] = 1;
  matmul->stages = shape.stages;
  matmul->turn_rows = f->wave_rows;
  while (matmul->turn_rows > matrix_rows(matrix) &&
         turn_bytes(matmul) > matmul->stages * matmul_stage_bytes(matmul))
    matmul->turn_rows /= 2;
}

// No clamp keeps an index inside an empty tensor. It reads as zeros, and so there is nothing to
// sum.
static const Expr *depth_to_sum(ExprPool *pool, const Product *product) {
  const Expr *depth = product->sizes[DIM_DEPTH];
  for (int side = 0; side < SIDES; side++) {
    const Op *load = product->loads[side];
    const Type *type = load->attr.load.tensor->type;
    for (int axis = 0; axis < type->rank; axis++)
      if (may_miss_empty_axis(pool, load->attr.load.indices[axis], type->dims[axis]))
        depth = expr_select(pool, expr_offset(pool, type->dims[axis], -1), depth,
                            expr_constant(pool, 0));
  }
  return depth;
}

// A driver orders the reads well, but beside the parts of f32 factors it hoists them until it
// spills.
static int read_lead(const Target *target, Element element) {
  return !target->driver_compiles || element == ELEMENT_F32 ? 2 : 0;
}

// The kernel runs where `margin` is not negative and a grid can hold its blocks. Returns such a
// margin for both.
static const Expr *add_launch(Program *program, const Product *product, bool has_few_rows,
                              const Expr *margin) {
  const Target *target = program->compilation->target;
  ExprPool *pool = program->exprs;
  if (margin->max < 0)
    return margin;
  Matmul *matmul = NEW(program->arena, Matmul, 1);
  for (int n = 0; n < DIM_COUNT; n++)
    matmul->sizes[n] = product->sizes[n];
  bool are_chunks = orient_factors(program, product, matmul);
  Shape shape = has_few_rows
                    ? shape_for_few_rows(target, product, &matmul->factors[DIM_COLUMNS], are_chunks)
                    : shape_for_many_rows(program, product, are_chunks);
  take_shape(target, product->element, shape, matmul);
  matmul->sizes[DIM_DEPTH] = depth_to_sum(pool, product);
  for (Dimension side = DIM_ROWS; side <= DIM_COLUMNS; side++)
    matmul->factors[side].bands = factor_bands(program, product, side, banding_of(matmul, side));
  matmul->result = result_bands(program, product, shape.columns);
  const Expr *blocks = block_count(pool, product->sizes, shape.rows, shape.columns);
  int threads = shape.row_waves * shape.column_waves * shape.depth_waves * target->wave_size;
  margin =
      expr_min(pool, margin, expr_sub(pool, expr_constant(pool, UINT32_MAX / threads), blocks));
  program_add_launch(program,
                     (Launch){.kind = KERNEL_MATMUL,
                              .op = product->map,
                              .grid = expr_select(pool, margin, blocks, expr_constant(pool, 0)),
                              .threads = threads,
                              .lds_bytes = (int)max_i64(shape.stages * matmul_stage_bytes(matmul),
                                                        turn_bytes(matmul)),
                              .waves_per_simd = target->driver_compiles ? 2 : 0,
                              .read_lead = read_lead(target, product->element),
                              .matmul = matmul});
  return margin;
}

// Of what a map loads, only a matrix is large enough to gain from wide loads.
static void align_sources(Program *program, const Op *map, const Value *given) {
  for (int n = 0; n < map->capture_count; n++)
    if (map->operands[n] != given && map->operands[n]->type->rank > 1)
      align_matrix(program, map->operands[n]);
}

static void align_tensors(Program *program, const Product *product) {
  for (int side = 0; side < SIDES; side++) {
    const Value *factor = product->loads[side]->attr.load.tensor;
    if (program->storage[factor->id]->home == HOME_COMPUTED)
      align_sources(program, factor->op, NULL);
    else
      align_matrix(program, factor);
  }
  const Value *sums = product->map->results;
  const Op *epilogue = program->epilogues[sums->id];
  align_matrix(program, stored_result(program, sums));
  if (epilogue)
    align_sources(program, epilogue, sums);
}

// Tells the kernels of their limit. Returns a margin that is negative where a size passes it.
static const Expr *limit_sizes(ExprPool *pool, Product *product) {
  const Expr *limit = expr_constant(pool, MAX_DIMENSION), *largest = product->sizes[0];
  for (int n = 0; n < DIM_COUNT; n++) {
    largest = expr_max(pool, largest, product->sizes[n]);
    product->sizes[n] = expr_min(pool, product->sizes[n], limit);
  }
  return expr_sub(pool, limit, largest);
}

const Expr *lower_matmul(Program *program, const Op *map) {
  ExprPool *pool = program->exprs;
  const Expr *never = expr_constant(pool, -1);
  Product product;
  if (!product_describe(program, map, &product))
    return never;
  align_tensors(program, &product);
  const Expr *fits = limit_sizes(pool, &product);
  const Expr *spare_rows = expr_sub(pool, expr_constant(pool, FEW_ROWS), product.sizes[DIM_ROWS]);
  // The kernel for few rows sums in another order.
  if (program->compilation->options.batch_invariant)
    spare_rows = never;
  const Expr *few = add_launch(program, &product, true, expr_min(pool, fits, spare_rows));
  // Results are stored in runs of columns.
  Product turned = product;
  product_transpose(&turned);
  bool turns = access_width(program, result_bands(program, &turned, TRIAL_BAND)) >
               access_width(program, result_bands(program, &product, TRIAL_BAND));
  const Expr *many = add_launch(program, turns ? &turned : &product, false,
                                expr_min(pool, fits, expr_sub(pool, never, spare_rows)));
  return expr_max(pool, few, many);
}

void matmul_explain(Text *text, const Matmul *matmul) {
  const Factor *factors = matmul->factors;
  text_format(text, "    %s blocks of %d x %d, in steps of %d",
              element_info[matmul->fragments.matrix->element].name, matmul->tile[DIM_ROWS],
              matmul->tile[DIM_COLUMNS], matmul->tile[DIM_DEPTH]);
  if (factors[DIM_ROWS].bands->formula || factors[DIM_COLUMNS].bands->formula)
    text_format(text, "; works out a factor");
  text_format(text, matmul->result->formula ? "; does the ops that follow\n" : "\n");
}
