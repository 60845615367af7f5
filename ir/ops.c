// The table of ops, made from the rows of ops.h.
#include "ir/ops.h"

#include "ir/support/support.h"

#define TERM(...) (&(const DerivativeTerm){__VA_ARGS__})
#define X TERM(.kind = TERM_OPERAND, .operand = 0)
#define Y TERM(.kind = TERM_OPERAND, .operand = 1)
#define RESULT TERM(.kind = TERM_RESULT)
#define N(value) TERM(.kind = TERM_NUMBER, .number = (value))
#define F(kind_, ...) TERM(.kind = TERM_OP, .op = OP_##kind_, .operands = {__VA_ARGS__})
// 1 where a < b, a half where they tie, and otherwise 0.
#define IS_BELOW(a, b) F(SELECT, F(EQ, a, b), N(0.5), F(SELECT, F(LT, a, b), N(1), N(0)))
#define BY(...) ((const DerivativeTerm *const[]){__VA_ARGS__})

// The derivatives among the last columns of an arithmetic op, by the types that it takes.
#define DERIVATIVES_FLOAT(on_floats, by) by
#define DERIVATIVES_NUMBER(on_floats, by, on_integers) by
#define DERIVATIVES_INTEGER(on_integers) NULL
#define DERIVATIVES_ANY(on_scalars, by) by

#define COST_SIMPLE(instructions) .cost = (instructions)
#define COST_TRANSCENDENTAL(instructions) .cost = (instructions), .is_transcendental = true

// clang-format off
#define ELEMENTWISE_ROW(kind, name, operands, takes, cost, ...)                                    \
  [OP_##kind] = {name, CLASS_ELEMENTWISE, operands, TAKES_##takes, COST_##cost,                    \
                 .derivatives = DERIVATIVES_##takes(__VA_ARGS__)},
#define COMPARISON_ROW(kind, name, operands, takes, cost, symbol)                                  \
  [OP_##kind] = {name, CLASS_COMPARISON, operands, TAKES_##takes, COST_##cost},
#define STRUCTURAL_ROW(kind, name, operands, takes, cost, class)                                   \
  [OP_##kind] = {name, CLASS_##class, operands, TAKES_##takes, COST_##cost},

const OpInfo op_info[OP_COUNT] = {
    STRUCTURAL_OPS(STRUCTURAL_ROW)
    ARITHMETIC_OPS(ELEMENTWISE_ROW)
    COMPARISON_OPS(COMPARISON_ROW)
    MIXED_TYPE_OPS(ELEMENTWISE_ROW)
};

#define CHECK_ROW(kind, name, operands, takes, cost, ...)                                          \
  _Static_assert((operands) <= MAX_SCALAR_OPERANDS, name " has too many operands");                \
  _Static_assert(TAKES_##takes == TAKES_INTEGER ||                                                 \
                     sizeof(DERIVATIVES_##takes(__VA_ARGS__)) == (operands) * sizeof(void *),      \
                 name " needs a derivative by each operand");
ARITHMETIC_OPS(CHECK_ROW)
MIXED_TYPE_OPS(CHECK_ROW)
// clang-format on
