// What the passes share for changing a block.
#ifndef ATTN_PASSES_REWRITE_H
#define ATTN_PASSES_REWRITE_H

#include "ir/builder.h"
#include "passes/passes.h"

// Returns a value to stand for the op's one result, or NULL. What it builds is rewritten in turn.
typedef Value *Rule(Pass *pass, Builder *b, Op *op);

// Applies the rule to every op, merges equal ops, and sweeps.
void block_rewrite(Pass *pass, Block *block, Rule *rule);
// Empties the block of its ops, and returns it as it was.
Block block_take_ops(Block *block);
// Follows replacements, drops unused ops, and moves an op up if one before it uses its result.
void block_sweep(Pass *pass, Block *block);
// Folds, merges and sweeps a kernel's region.
void region_simplify(Pass *pass, Op *kernel);
// Counts how often each value of the function's body is used, in entries of uint32_t.
ValueTable count_uses(Pass *pass);

// Rules.
Value *fold(Pass *pass, Builder *b, Op *op);
Value *evaluate_constant(Pass *pass, Builder *b, Op *op);
Value *raise_table(Pass *pass, Builder *b, Op *op);
Value *raise_softmax(Pass *pass, Builder *b, Op *op);

static inline Op *defined_by(const Value *value, OpKind kind) {
  return value->op && value->op->kind == kind ? value->op : NULL;
}
static inline bool op_is_elementwise(const Op *op) {
  OpClass op_class = op_info[op->kind].op_class;
  return op_class == CLASS_ELEMENTWISE || op_class == CLASS_COMPARISON;
}
static inline bool op_is_view(const Op *op) {
  return op_info[op->kind].op_class == CLASS_VIEW;
}
static inline bool value_is_float(const Value *value) {
  return element_info[value->type->element].is_float;
}
static inline bool element_is_half(Element element) {
  return element == ELEMENT_F16 || element == ELEMENT_BF16;
}
static inline bool op_is_float_cast(const Op *op) {
  return op->kind == OP_CAST && value_is_float(op->operands[0]) && value_is_float(op->results);
}

// The value of every element, or NULL.
const Scalar *splat_of(const Value *value);
bool splat_equals(const Value *value, double number);
// Whether every value of the one type is a value of the other.
bool element_holds_all(Element wide, Element narrow);
bool same_dims(const Type *a, const Type *b);

// These build nothing if x has that type already.
Value *cast_to(Builder *b, Value *x, Element element);
Value *broadcast_to(Builder *b, Value *x, const Type *type);
Value *reshape_to(Builder *b, Value *x, int rank, const Expr *const *dims);
// a >= b, in a region.
Value *build_at_least(Builder *b, const Expr *left, const Expr *right);

#endif
