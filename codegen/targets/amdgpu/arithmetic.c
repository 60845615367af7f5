// Matrix instructions, transcendental ones, and byte permutes.
#include "codegen/targets/amdgpu/amdgpu.h"

Val amdgpu_math(Kernel *k, MathFunction function, Val x) {
  static const char *const intrinsics[] = {
      [MATH_EXP] = "llvm.exp",
      [MATH_LOG] = "llvm.log",
      [MATH_EXP2] = "llvm.exp2",
      [MATH_LOG2] = "llvm.log2",
      [MATH_FAST_EXP2] = "llvm.amdgcn.exp2",
      [MATH_FAST_LOG2] = "llvm.amdgcn.log",
      [MATH_FAST_RECIPROCAL] = "llvm.amdgcn.rcp",
      [MATH_FRACTION] = "llvm.amdgcn.fract",
      [MATH_SIN_OF_TURNS] = "llvm.amdgcn.sin",
      [MATH_COS_OF_TURNS] = "llvm.amdgcn.cos",
  };
  return call_overloaded(k, intrinsics[function], VALS(x));
}

Val amdgpu_join_halves(Kernel *k, Val first, Val second, bool upper) {
  return call(k, "llvm.amdgcn.perm", k->i32,
              VALS(second, first, int32(k, upper ? 0x07060302 : 0x05040100)));
}

Val amdgpu_multiply(Kernel *k, const Matrix *matrix, const Val *a_words, const Val *b_words,
                    Val c) {
  bool takes_bits = matrix->element == ELEMENT_BF16 && !chip_of(k->target)->has_bf16_operands;
  LLVMTypeRef type = takes_bits                        ? k->i16
                     : matrix->element == ELEMENT_F16  ? k->f16
                     : matrix->element == ELEMENT_BF16 ? LLVMBFloatTypeInContext(k->context)
                                                       : k->f32;
  type = matrix->depth > 1 ? LLVMVectorType(type, matrix->depth) : type;
  int words = matrix->depth * element_info[matrix->element].bytes / 4;
  Val a = reinterpret(k, gather_vector(k, a_words, words), type);
  Val b = reinterpret(k, gather_vector(k, b_words, words), type);
  Val zero = int32(k, 0), no = LLVMConstNull(k->i1);
  switch ((MatrixForm)matrix->form) {
  case FORM_MFMA: return call(k, matrix->intrinsic, LLVMTypeOf(c), VALS(a, b, c, zero, zero, zero));
  case FORM_WMMA: return call(k, matrix->intrinsic, LLVMTypeOf(c), VALS(a, b, c));
  case FORM_WMMA_MODIFIERS: break;
  }
  return call(k, matrix->intrinsic, LLVMTypeOf(c),
              VALS(no, a, no, b, LLVMConstNull(k->i16), c, no, no));
}
