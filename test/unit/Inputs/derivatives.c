#include "ir/ir.h"
#include "test/api/Inputs/harness.h"

// No op has a step or a kink at these. The second operand is moved off them, so that none ties.
static const double points[] = {-2.71, -0.83, -0.07, 0.19, 0.61, 1.37, 3.23};
enum { POINTS = COUNT_OF(points), LEAST_COMPARED = POINTS * POINTS * POINTS / 2 };

static double evaluate(OpKind kind, const Scalar *x) {
  return scalar_evaluate(kind, ELEMENT_F64, ELEMENT_F64, x).f;
}

// Central, so at a tie or at abs's 0 it is the mean of the two slopes, as the table's is.
static double difference(OpKind kind, int by, const Scalar *x) {
  const double step = 1e-6;
  Scalar above[] = {x[0], x[1], x[2]}, below[] = {x[0], x[1], x[2]};
  above[by].f += step;
  below[by].f -= step;
  return (evaluate(kind, above) - evaluate(kind, below)) / (2 * step);
}

// Returns false outside the op's domain.
static bool compare_at(OpKind kind, int by, const Scalar *x) {
  double want = difference(kind, by, x), got = scalar_derivative(kind, by, x, evaluate(kind, x));
  if (isnan(want))
    return false;
  if (!(fabs(got - want) <= 1e-6 * (1 + fabs(want)))) {
    printf("%s by operand %d at %g, %g: %g is not %g\n", op_info[kind].name, by, x[0].f, x[1].f,
           got, want);
    exit(EXIT_FAILURE);
  }
  return true;
}

static void check_derivative(OpKind kind, int by) {
  int compared = 0;
  for (int n = 0; n < POINTS * POINTS * POINTS; n++) {
    Scalar x[] = {{.f = points[n % POINTS]},
                  {.f = points[n / POINTS % POINTS] * 1.03},
                  {.f = points[n / POINTS / POINTS]}};
    if (kind == OP_SELECT)
      x[0].i = n % 2;
    compared += compare_at(kind, by, x);
  }
  EXPECT(compared >= LEAST_COMPARED);
}

int main(void) {
  for (int kind = 0; kind < OP_COUNT; kind++) {
    const OpInfo *info = &op_info[kind];
    bool gives_floats = info->op_class == CLASS_ELEMENTWISE && info->elements != TAKES_INTEGER;
    EXPECT(gives_floats == (info->derivatives != NULL));
    // A select's condition has no neighbours.
    for (int by = kind == OP_SELECT; gives_floats && by < info->operand_count; by++)
      check_derivative(kind, by);
  }
  const Scalar zeros[MAX_SCALAR_OPERANDS] = {{.f = 0}};
  EXPECT(compare_at(OP_ABS, 0, zeros));
  for (int by = 0; by < 2; by++)
    EXPECT(compare_at(OP_MIN, by, zeros) && compare_at(OP_MAX, by, zeros));
  return EXIT_SUCCESS;
}
