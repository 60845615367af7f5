#include "codegen/emit/f8.h"

#include "codegen/emit/vendor.h"

enum { F32_FRACTION = 23, F32_BIAS = 127, SIGN_SHIFT = 24 };

static Val shift_right(Kernel *k, Val word, int count) {
  return LLVMBuildLShr(k->builder, word, int32(k, count), "");
}

static double subnormal_step(FloatFormat format) {
  return ldexp(1, 1 - format.bias - format.fraction_bits);
}

// What an f32's exponent has more, in the 8-bit type's place for it.
static int extra_bias(FloatFormat format) {
  return (F32_BIAS - format.bias) << format.fraction_bits;
}

Val decode_f8(Kernel *k, Element element, Val bits) {
  FloatFormat format = float_format(element);
  bits = LLVMBuildZExt(k->builder, bits, k->i32, "");
  Val magnitude = both(k, bits, int32(k, format.sign - 1));
  Val normal =
      times(k, plus(k, magnitude, extra_bias(format)), 1 << (F32_FRACTION - format.fraction_bits));
  Val subnormal = mul(k, LLVMBuildSIToFP(k->builder, magnitude, k->f32, ""),
                      float32(k, subnormal_step(format)));
  Val value = choose(k, less(k, magnitude, int32(k, 1 << format.fraction_bits)), subnormal,
                     reinterpret(k, normal, k->f32));
  Val overflow = int32(k, format.overflow), nan = float32(k, NAN);
  if (format.nan == format.sign) {
    value = choose(k, equal(k, bits, overflow), nan, value);
  } else {
    Val beyond = format.nan == format.overflow
                     ? nan
                     : choose(k, equal(k, magnitude, overflow), float32(k, INFINITY), nan);
    value = choose(k, less(k, magnitude, overflow), value, beyond);
  }
  Val sign =
      LLVMBuildShl(k->builder, both(k, bits, int32(k, format.sign)), int32(k, SIGN_SHIFT), "");
  return reinterpret(k, either(k, reinterpret(k, value, k->i32), sign), k->f32);
}

// The upper byte of each half of the word, as an f16. E5M2 is just that byte, and E4M3 has one bit
// less of exponent.
static Val ocp_as_f16(Kernel *k, Element element, Val word) {
  enum { SIGN = 0x8000, MAGNITUDE = 0x7F00, E4M3_LAST_BIT = 0x80, TOP_EXPONENT_BIT = 0x4000 };
  enum { E4M3_FACTOR = 256 };
  const int64_t twice = 0x10001;
  LLVMTypeRef pair = LLVMVectorType(k->f16, 2);
  if (element == ELEMENT_F8E5M2)
    return reinterpret(k, both(k, word, int32(k, (SIGN | MAGNITUDE) * twice)), pair);
  Val magnitudes = shift_right(k, both(k, word, int32(k, MAGNITUDE * twice)), 1);
  // Only a NaN, which is all ones, carries that far.
  Val nans =
      both(k, plus(k, magnitudes, E4M3_LAST_BIT * twice), int32(k, TOP_EXPONENT_BIT * twice));
  word = either(k, either(k, both(k, word, int32(k, SIGN * twice)), magnitudes), nans);
  Val factor = LLVMConstReal(k->f16, E4M3_FACTOR);
  return mul(k, reinterpret(k, word, pair), gather_vector(k, VALS(factor, factor)));
}

Val decode_f8_of_word(Kernel *k, Element element, Val word, int byte) {
  if (converts_f8(k->target, element))
    return extract(k, k->vendor->widen_f8(k, element, word, byte / 2), byte % 2);
  if (element != ELEMENT_F8E4M3FN && element != ELEMENT_F8E5M2)
    return decode_f8(k, element, resize(k, shift_right(k, word, 8 * byte), k->i8));
  word = LLVMBuildShl(k->builder, word, int32(k, byte % 2 ? 0 : 8), "");
  return LLVMBuildFPExt(k->builder, extract(k, ocp_as_f16(k, element, word), byte / 2), k->f32, "");
}

Val encode_f8(Kernel *k, Element element, Val value) {
  FloatFormat format = float_format(element);
  int dropped = F32_FRACTION - format.fraction_bits;
  Val size = call_overloaded(k, "llvm.fabs", VALS(value)), word = reinterpret(k, size, k->i32);
  Val is_odd = both(k, shift_right(k, word, dropped), int32(k, 1));
  Val rounded = LLVMBuildAdd(k->builder, word, plus(k, is_odd, (1 << (dropped - 1)) - 1), "");
  Val normal = plus(k, shift_right(k, rounded, dropped), -extra_bias(format));
  // The sum's last bit is worth one step, so the addition does the rounding.
  Val anchor = float32(k, ldexp(subnormal_step(format), F32_FRACTION));
  Val subnormal = both(k, reinterpret(k, add(k, size, anchor), k->i32), int32(k, format.sign - 1));
  Val magnitude = choose(k, less(k, size, float32(k, ldexp(1, 1 - format.bias))), subnormal,
                         minimum(k, normal, int32(k, format.overflow)));
  magnitude = choose(k, equal(k, value, value), magnitude, int32(k, format.nan));
  Val sign =
      both(k, shift_right(k, reinterpret(k, value, k->i32), SIGN_SHIFT), int32(k, format.sign));
  if (format.nan == format.sign)
    sign = choose(k, equal(k, magnitude, int32(k, 0)), magnitude, sign);
  return resize(k, either(k, magnitude, sign), k->i8);
}
