// One row for each op: OP(kind, name in text, class, operands, element types that it takes).
// Operand count -1 means any number. Included once for each table that is made from it.

// attr.constant. In a region, a scalar.
OP(CONSTANT, "constant", SOURCE, 0, ANY)
// The index along attr.axis.
OP(IOTA, "iota", SOURCE, 0, INTEGER)
// attr.expr as a scalar, wrapped to its type. Outside a region it reads sizes only.
OP(INDEX, "index", SOURCE, 0, INTEGER)

// Operands broadcast as in NumPy. Integers are signed and wrap; an i1 is 0 or 1.
OP(NEG, "neg", ELEMENTWISE, 1, NUMBER)
OP(ABS, "abs", ELEMENTWISE, 1, NUMBER)
OP(EXP, "exp", ELEMENTWISE, 1, FLOAT)
OP(LOG, "log", ELEMENTWISE, 1, FLOAT)
OP(TANH, "tanh", ELEMENTWISE, 1, FLOAT)
OP(ERF, "erf", ELEMENTWISE, 1, FLOAT)
OP(SQRT, "sqrt", ELEMENTWISE, 1, FLOAT)
OP(SIN, "sin", ELEMENTWISE, 1, FLOAT)
OP(COS, "cos", ELEMENTWISE, 1, FLOAT)
OP(FLOOR, "floor", ELEMENTWISE, 1, FLOAT)
OP(CEIL, "ceil", ELEMENTWISE, 1, FLOAT)
OP(ROUND, "round", ELEMENTWISE, 1, FLOAT) // ties to even
OP(NOT, "not", ELEMENTWISE, 1, INTEGER)
OP(CLZ, "clz", ELEMENTWISE, 1, INTEGER)
// To i1: not equal to 0. Float to integer: toward zero, saturating, NaN to 0. To a float type:
// always rounds to it, to nearest even, even when the operand has that type but was held wider.
OP(CAST, "cast", ELEMENTWISE, 1, ANY)
OP(ADD, "add", ELEMENTWISE, 2, NUMBER)
OP(SUB, "sub", ELEMENTWISE, 2, NUMBER)
OP(MUL, "mul", ELEMENTWISE, 2, NUMBER)
OP(DIV, "div", ELEMENTWISE, 2, NUMBER) // integers: toward zero, and x / 0 is 0
OP(POW, "pow", ELEMENTWISE, 2, FLOAT)
OP(MIN, "min", ELEMENTWISE, 2, NUMBER) // NaN if either is
OP(MAX, "max", ELEMENTWISE, 2, NUMBER)
OP(AND, "and", ELEMENTWISE, 2, INTEGER)
OP(OR, "or", ELEMENTWISE, 2, INTEGER)
OP(XOR, "xor", ELEMENTWISE, 2, INTEGER)
OP(SHL, "shl", ELEMENTWISE, 2, INTEGER) // shift counts are taken modulo the width
OP(SHR, "shr", ELEMENTWISE, 2, INTEGER)
OP(SHRU, "shru", ELEMENTWISE, 2, INTEGER)
OP(EQ, "eq", COMPARISON, 2, ANY)
OP(NE, "ne", COMPARISON, 2, ANY) // the only one that holds for NaN
OP(LT, "lt", COMPARISON, 2, NUMBER)
OP(LE, "le", COMPARISON, 2, NUMBER)
OP(GT, "gt", COMPARISON, 2, NUMBER)
OP(GE, "ge", COMPARISON, 2, NUMBER)
OP(SELECT, "select", ELEMENTWISE, 3, ANY)

// Each element of a view is one element of operand 0: see view_source_index().
OP(RESHAPE, "reshape", VIEW, 1, ANY)
OP(TRANSPOSE, "transpose", VIEW, 1, ANY) // result axis k is operand axis attr.order[k]
OP(SLICE, "slice", VIEW, 1, ANY)         // attr.slice
OP(BROADCAST, "broadcast", VIEW, 1, ANY)
// Operand 1's axes take the place of attr.axis, as in numpy.take. Indices are clamped.
OP(GATHER, "gather", VIEW, 2, ANY)
// Any index map: attr.indices, over index variables for the result's axes. Indices are clamped.
OP(VIEW, "view", VIEW, -1, ANY)

OP(CONCAT, "concat", TENSOR, -1, ANY) // along attr.axis
OP(REDUCE, "reduce", TENSOR, 1, ANY)  // attr.reduce; the axis stays, with size 1
// [..., M, K] x [..., K, N]; the leading axes broadcast. The result may have a wider element type.
OP(MATMUL, "matmul", TENSOR, 2, NUMBER)
OP(SOFTMAX, "softmax", TENSOR, 1, FLOAT) // along attr.axis; a row of -inf gives 0

OP(ATTENTION, "attention", KERNEL, -1, FLOAT)           // see Attention
OP(ATTENTION_GRAD, "attention_grad", KERNEL, -1, FLOAT) // likewise
OP(MAP, "map", KERNEL, -1, ANY)                         // see Map

// An element of a tensor from outside the region: attr.load. Indices are clamped.
OP(LOAD, "load", REGION, 0, ANY)
OP(MASK, "mask", REGION, -1, INTEGER) // see Mask
