// Transcendental functions, built on the hardware's approximations, and byte permutes.
#include "codegen/targets/nvptx/nvptx.h"

static Val approximate(Kernel *k, const char *intrinsic, Val x) {
  return call(k, intrinsic, k->f32, VALS(x));
}

// x log2(e) in f32 would lose the low bits of a large exponent, so they become a factor.
static Val natural_exp(Kernel *k, Val x) {
  Val far = float32(k, 128);
  x = choose(k, less(k, far, x), far, choose(k, less(k, x, negation(k, far)), negation(k, far), x));
  Val high = float32(k, LOG2_E), exponent = mul(k, x, high);
  Val lost = multiply_add(k, x, float32(k, LOG2_E - (float)LOG2_E),
                          multiply_add(k, x, high, negation(k, exponent)));
  return mul(k, nvptx_math(k, MATH_EXP2, exponent),
             multiply_add(k, lost, float32(k, 1 / LOG2_E), float32(k, 1)));
}

// The instruction's error is absolute, so near 1 the series of 2 atanh((x - 1) / (x + 1)) takes
// over.
static Val binary_log(Kernel *k, Val x) {
  Val one = float32(k, 1), above = sub(k, x, one);
  Val s = mul(k, above, fast_reciprocal(k, add(k, x, one))), square = mul(k, s, s),
      sum = float32(k, 2 * LOG2_E / 13);
  for (int power = 11; power > 0; power -= 2)
    sum = multiply_add(k, sum, square, float32(k, 2 * LOG2_E / power));
  Val is_near = both(k, less(k, float32(k, 0.5), x), less(k, x, float32(k, 2)));
  return choose(k, is_near, mul(k, s, sum), approximate(k, "llvm.nvvm.lg2.approx.f", x));
}

Val nvptx_math(Kernel *k, MathFunction function, Val x) {
  Val turn = float32(k, 6.283185307179586);
  switch (function) {
  case MATH_EXP: return natural_exp(k, x);
  case MATH_LOG: return mul(k, binary_log(k, x), float32(k, 1 / LOG2_E));
  case MATH_EXP2: return call_overloaded(k, "llvm.nvvm.ex2.approx", VALS(x));
  case MATH_LOG2: return binary_log(k, x);
  case MATH_FAST_EXP2: return call_overloaded(k, "llvm.nvvm.ex2.approx.ftz", VALS(x));
  case MATH_FAST_LOG2: return approximate(k, "llvm.nvvm.lg2.approx.ftz.f", x);
  case MATH_FAST_RECIPROCAL: return approximate(k, "llvm.nvvm.rcp.approx.ftz.f", x);
  case MATH_FRACTION:
    return choose(k, LLVMBuildFCmp(k->builder, LLVMRealOGE, x, float32(k, 1), ""), float32(k, 0),
                  x);
  case MATH_SIN_OF_TURNS: return approximate(k, "llvm.nvvm.sin.approx.f", mul(k, x, turn));
  case MATH_COS_OF_TURNS: return approximate(k, "llvm.nvvm.cos.approx.f", mul(k, x, turn));
  }
  UNREACHABLE(k->program->function->module->context);
}

Val nvptx_widen_f8(Kernel *k, Element element, Val word, bool upper) {
  Val bytes = extract(k, reinterpret(k, word, LLVMVectorType(k->i16, 2)), upper);
  Val halves = call(k,
                    element == ELEMENT_F8E4M3FN ? "llvm.nvvm.e4m3x2.to.f16x2.rn"
                                                : "llvm.nvvm.e5m2x2.to.f16x2.rn",
                    LLVMVectorType(k->f16, 2), VALS(bytes));
  return LLVMBuildFPExt(k->builder, halves, LLVMVectorType(k->f32, 2), "");
}

// The instruction's first operand becomes the upper byte. LLVM would join the halves in a later
// block, where the driver needs an instruction for it.
Val nvptx_narrow_f8(Kernel *k, Element element, const Val *values) {
  KERNEL_INVARIANT(k, element == ELEMENT_F8E4M3FN);
  return ptx(k,
             "{ .reg .b16 low, high; cvt.rn.satfinite.e4m3x2.f32 low, $2, $1; "
             "cvt.rn.satfinite.e4m3x2.f32 high, $4, $3; mov.b32 $0, {low, high}; }",
             "=r,f,f,f,f", k->i32, VALS(values[0], values[1], values[2], values[3]));
}

Val nvptx_join_halves(Kernel *k, Val first, Val second, bool upper) {
  return call(k, "llvm.nvvm.prmt", k->i32, VALS(first, second, int32(k, upper ? 0x7632 : 0x5410)));
}
