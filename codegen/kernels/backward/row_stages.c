// The two stages that only pass over the rows.
#include "codegen/kernels/backward/backward.h"
#include "codegen/kernels/kernels.h"

typedef struct RowPass {
  Matrix shape; // never multiplied: it only deals a row out to lanes
  Tiling tiling;
  Val token, has_row;
} RowPass;

static void begin_rows(Kernel *k, const Backward *backward, Element element, RowPass *pass) {
  pass->shape = (Matrix){.element = element, .size = ROWS_PER_WAVE, .depth = 1};
  pass->tiling = tiling_create(k, fragments_of(k->target, &pass->shape), BACKWARD_THREADS);
  pass->tiling.outputs = pass->tiling.fragments;
  const Expr *const *dims = backward->means->type->dims;
  Val count = emit_expr(k, type_element_count(k->exprs, backward->means->type));
  Val first = times(k, resize(k, k->indices[INDEX_WORKGROUP], k->i64),
                    BACKWARD_THREADS / k->target->wave_size * ROWS_PER_WAVE);
  Val row = add(k, first, emit_expr(k, lane_row(&pass->tiling)));
  pass->has_row = less(k, row, count);
  row = resize(k, minimum(k, row, plus(k, count, -1)), LLVMTypeOf(count));
  for (int axis = AXIS_TOKEN; axis >= AXIS_BATCH; axis--) {
    Val dim = emit_expr(k, dims[axis]);
    k->indices[axis] = resize(k, axis ? modulo(k, row, dim) : row, k->i32);
    row = quotient(k, row, dim);
  }
  pass->token = k->indices[AXIS_TOKEN];
}

static Sheet row_sheet(Kernel *k, const Storage *storage) {
  return (Sheet){storage, expr_index(k->exprs, AXIS_BATCH, storage->type->dims[AXIS_BATCH]),
                 expr_index(k->exprs, AXIS_HEAD, storage->type->dims[AXIS_HEAD])};
}

static int lane_elements(const RowPass *pass, const Storage *storage) {
  const Fragments *f = &pass->tiling.fragments;
  return padded_rows(f, (int)storage->type->dims[AXIS_COLUMN]->number) / f->groups;
}

static Val *load_floats(const RowPass *pass, const Storage *storage) {
  Kernel *k = pass->tiling.k;
  Sheet sheet = row_sheet(k, storage);
  Val *words = row_load(&pass->tiling, &sheet, pass->token);
  Val *floats = NEW(k->arena, Val, lane_elements(pass, storage));
  for (int n = 0; n < lane_elements(pass, storage); n++) {
    Val bits = pass->shape.element == ELEMENT_F32
                   ? words[n]
                   : extract(k, reinterpret(k, words[n / 2], LLVMVectorType(k->i16, 2)), n % 2);
    floats[n] = from_bits(k, pass->shape.element, bits);
  }
  return floats;
}

static void store_floats(const RowPass *pass, const Storage *storage, const Val *floats) {
  Kernel *k = pass->tiling.k;
  Sheet sheet = row_sheet(k, storage);
  row_store(&pass->tiling, &sheet, pass->token, expr_constant(k->exprs, 0),
            (int)storage->type->dims[AXIS_COLUMN]->number, floats, NULL);
}

static void store_of_row(const RowPass *pass, const Storage *storage, Val value) {
  Kernel *k = pass->tiling.k;
  Sheet sheet = row_sheet(k, storage);
  store_element(k, storage, sheet_offset(k, &sheet, pass->token, expr_constant(k->exprs, 0)),
                value);
}

// DqDkDv writes the bias's gradient only where a query sees a key.
static void clear_bias(const RowPass *pass, const Backward *backward) {
  Kernel *k = pass->tiling.k;
  const Problem *problem = backward->problem;
  const Storage *bias = backward->results[GRADIENT_BIAS];
  if (!bias || problem_sees_all(problem))
    return;
  const Expr *width = bias->type->dims[AXIS_COLUMN];
  Loop loop = begin_loop(k, quotient(k, k->indices[INDEX_LANE], int32(k, ROWS_PER_WAVE)),
                         emit_expr32(k, width), int32(k, pass->tiling.fragments.groups));
  Sheet sheet = row_sheet(k, bias);
  const Expr *offset =
      sheet_offset(k, &sheet, pass->token, bind_index(k, AXIS_COLUMN, width, loop.counter));
  store_element(k, bias, offset, float32(k, 0));
  end_loop(k, loop);
}

void emit_ograd_dot_o(Kernel *k, const Launch *launch) {
  const Backward *backward = launch->backward;
  RowPass pass;
  begin_rows(k, backward, backward->problem->element, &pass);
  Val *gradient = load_floats(&pass, backward->gradient),
      *output = load_floats(&pass, backward->output);
  Val mean = float32(k, 0);
  for (int n = 0; n < lane_elements(&pass, backward->output); n++)
    mean = multiply_add(k, gradient[n], output[n], mean);
  mean = across_lanes(k, mean, add, ROWS_PER_WAVE, k->target->wave_size);
  Val largest = float32(k, 0);
  for (int n = 0; n < lane_elements(&pass, backward->output); n++)
    largest = maximum(k, largest, call_overloaded(k, "llvm.fabs", VALS(gradient[n])));
  largest = across_lanes(k, largest, maximum, ROWS_PER_WAVE, k->target->wave_size);
  return_if(k, negation(k, pass.has_row));
  Val *zeros = NEW(k->arena, Val, lane_elements(&pass, backward->query_sums));
  for (int n = 0; n < lane_elements(&pass, backward->query_sums); n++)
    zeros[n] = float32(k, 0);
  store_floats(&pass, backward->query_sums, zeros);
  clear_bias(&pass, backward);
  return_if(k, less(k, int32(k, ROWS_PER_WAVE - 1), k->indices[INDEX_LANE]));
  store_of_row(&pass, backward->means, mean);
  if (backward->magnitudes)
    store_of_row(&pass, backward->magnitudes, largest);
}

void emit_convert_dq(Kernel *k, const Launch *launch) {
  const Backward *backward = launch->backward;
  RowPass pass;
  begin_rows(k, backward, ELEMENT_F32, &pass);
  return_if(k, negation(k, pass.has_row));
  store_floats(&pass, backward->results[ATTENTION_Q], load_floats(&pass, backward->query_sums));
}
