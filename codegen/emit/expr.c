// Symbolic integers as instructions, in 32 bits wherever their range allows.
#include "codegen/emit/emit.h"

static LLVMTypeRef natural_type(Kernel *k, const Expr *e) {
  return e->min >= INT32_MIN && e->max <= INT32_MAX ? k->i32 : k->i64;
}

static Val emit_as(Kernel *k, const Indices *at, const Expr *e, LLVMTypeRef type);

static Val emit_sum(Kernel *k, const Indices *at, const Expr *e, LLVMTypeRef type) {
  Val sum = NULL;
  for (int n = 0; n < e->operand_count; n++) {
    Val term = times(k, emit_as(k, at, e->operands[n], type), e->factors[n]);
    sum = sum ? add(k, sum, term) : term;
  }
  return plus(k, sum, e->number);
}

static Val emit_division(Kernel *k, const Indices *at, const Expr *e) {
  const Expr *dividend = e->operands[0];
  const Expr *divisor = expr_max(k->exprs, e->operands[1], expr_constant(k->exprs, 1));
  LLVMTypeRef type = natural_type(k, dividend) == k->i32 ? natural_type(k, divisor) : k->i64;
  Val a = emit_as(k, at, dividend, type), b = emit_as(k, at, divisor, type);
  if (dividend->min >= 0)
    return e->kind == EXPR_DIV ? quotient(k, a, b) : modulo(k, a, b);
  // For a negative a, floor(a / b) is ~(~a / b).
  Val sign = LLVMBuildAShr(k->builder, a, int_like(a, LLVMGetIntTypeWidth(type) - 1), "");
  Val floor =
      LLVMBuildXor(k->builder, quotient(k, LLVMBuildXor(k->builder, a, sign, ""), b), sign, "");
  return e->kind == EXPR_DIV ? floor : sub(k, a, mul(k, floor, b));
}

// Sums and products wrap, so they can be worked out in any width that the user needs.
static Val emit_as(Kernel *k, const Indices *at, const Expr *e, LLVMTypeRef type) {
  const Expr *const *x = e->operands;
  LLVMTypeRef narrowest = type == k->i32 ? type : natural_type(k, e);
  Val value = NULL;
  switch (e->kind) {
  case EXPR_CONSTANT: return int_like(LLVMConstNull(type), e->number);
  case EXPR_SIZE: value = kernel_size(k, (int)e->number); break;
  case EXPR_INDEX:
    KERNEL_INVARIANT(k, e->number < INDEX_COUNT && at->of[e->number]);
    value = at->of[e->number];
    break;
  case EXPR_LOAD: value = load_element(k, at, k->program->storage[e->tensor->id], x); break;
  case EXPR_SUM: value = emit_sum(k, at, e, narrowest); break;
  case EXPR_PRODUCT:
    value = mul(k, emit_as(k, at, x[0], narrowest), emit_as(k, at, x[1], narrowest));
    break;
  case EXPR_DIV:
  case EXPR_MOD: value = emit_division(k, at, e); break;
  case EXPR_MIN:
  case EXPR_MAX: {
    Val a = emit_expr(k, at, x[0]), b = emit_expr(k, at, x[1]);
    value = e->kind == EXPR_MIN ? minimum(k, a, b) : maximum(k, a, b);
    break;
  }
  case EXPR_WRAP:
    value = resize(k, emit_as(k, at, x[0], natural_type(k, e)),
                   LLVMIntTypeInContext(k->context, e->number));
    break;
  case EXPR_SELECT: {
    Val is_negative = less(k, emit_expr(k, at, x[0]), int32(k, 0));
    Val otherwise = emit_expr(k, at, x[1]);
    value = choose(k, is_negative, emit_expr(k, at, x[2]), otherwise);
    break;
  }
  }
  return LLVMBuildIntCast2(k->builder, value, type, e->min < 0, "");
}

Val emit_expr(Kernel *k, const Indices *at, const Expr *e) {
  return emit_as(k, at, e, natural_type(k, e));
}

Val emit_expr32(Kernel *k, const Indices *at, const Expr *e) {
  return emit_as(k, at, e, k->i32);
}

Val emit_size(Kernel *k, const Expr *e) {
  return emit_expr(k, &(Indices){0}, e);
}

Val emit_size32(Kernel *k, const Expr *e) {
  return emit_expr32(k, &(Indices){0}, e);
}

Indices thread_indices(const Kernel *k) {
  return (Indices){.of[INDEX_THREAD] = k->thread};
}

const Expr *bind_index(Kernel *k, Indices *at, int number, const Expr *extent, Val value) {
  at->of[number] = value;
  return expr_index(k->exprs, number, extent);
}
