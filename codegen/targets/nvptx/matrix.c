// mma.sync.
#include "codegen/targets/nvptx/nvptx.h"

#include <math.h>

enum { A_WORDS = 4, B_WORDS = 2, C_ELEMENTS = 4 };

static Val mma(Kernel *k, const Matrix *matrix, const Val *a, const Val *b, Val c) {
  LLVMTypeRef word = matrix->element == ELEMENT_F16 ? LLVMVectorType(k->f16, 2) : k->i32;
  Val arguments[A_WORDS + B_WORDS + C_ELEMENTS];
  for (int n = 0; n < A_WORDS + B_WORDS; n++)
    arguments[n] = reinterpret(k, n < A_WORDS ? a[n] : b[n - A_WORDS], word);
  for (int n = 0; n < C_ELEMENTS; n++)
    arguments[A_WORDS + B_WORDS + n] = extract(k, c, n);
  LLVMTypeRef members[] = {k->f32, k->f32, k->f32, k->f32};
  Val sums =
      call(k, matrix->intrinsic, LLVMStructTypeInContext(k->context, members, C_ELEMENTS, false),
           arguments, COUNT_OF(arguments));
  for (int n = 0; n < C_ELEMENTS; n++)
    c = insert(k, c, n, LLVMBuildExtractValue(k->builder, sums, n, ""));
  return c;
}

// An f32 as the sum of two tf32, which have 11 bits each. The cross terms leave out an infinity,
// since it would meet a low part of 0.
typedef struct Parts {
  Val high[A_WORDS], finite_high[A_WORDS], low[A_WORDS];
} Parts;

static Parts split(Kernel *k, const Val *words, int count) {
  enum { DROPPED_BITS = 13 };
  Parts parts = {0};
  for (int n = 0; n < count; n++) {
    Val x = reinterpret(k, words[n], k->f32), zero = int32(k, 0);
    Val is_infinite = equal(k, call_overloaded(k, "llvm.fabs", VALS(x)), float32(k, INFINITY));
    parts.high[n] = both(k, words[n], int32(k, -(1 << DROPPED_BITS)));
    parts.finite_high[n] = choose(k, is_infinite, zero, parts.high[n]);
    Val low = reinterpret(k, sub(k, x, reinterpret(k, parts.high[n], k->f32)), k->i32);
    parts.low[n] = choose(k, is_infinite, zero, low);
  }
  return parts;
}

// The tensor cores cut their sums off, and over a long row that error would add up. So each product
// starts at 0, and the vector unit adds them, in an order that treats A and B alike.
static Val multiply_f32(Kernel *k, const Matrix *matrix, const Val *a_words, const Val *b_words,
                        Val c) {
  Parts a = split(k, a_words, A_WORDS), b = split(k, b_words, B_WORDS);
  Val zero = LLVMConstNull(LLVMTypeOf(c));
  Val low_by_high = mma(k, matrix, a.low, b.finite_high, zero);
  Val cross = add(k, low_by_high, mma(k, matrix, a.finite_high, b.low, zero));
  return add(k, c, mma(k, matrix, a.high, b.high, cross));
}

Val nvptx_multiply(Kernel *k, const Matrix *matrix, const Val *a_words, const Val *b_words, Val c) {
  return (matrix->element == ELEMENT_F32 ? multiply_f32 : mma)(k, matrix, a_words, b_words, c);
}
