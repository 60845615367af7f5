// Single elements: their bytes, their rounding, and every elementwise op on them.
#include "ir/ir.h"

#include <math.h>
#include <string.h>

const ElementInfo element_info[ELEMENT_COUNT] = {
    [ELEMENT_I1] = {"i1", 1, 1, false},     [ELEMENT_I8] = {"i8", 8, 1, false},
    [ELEMENT_I16] = {"i16", 16, 2, false},  [ELEMENT_I32] = {"i32", 32, 4, false},
    [ELEMENT_I64] = {"i64", 64, 8, false},  [ELEMENT_F16] = {"f16", 16, 2, true},
    [ELEMENT_BF16] = {"bf16", 16, 2, true}, [ELEMENT_F32] = {"f32", 32, 4, true},
    [ELEMENT_F64] = {"f64", 64, 8, true},
};

// A 16-bit float is a sign, an exponent, and this many bits of fraction.
enum { F16_FRACTION = 10, BF16_FRACTION = 7, DOUBLE_FRACTION = 52, DOUBLE_BIAS = 1023 };

static int bias_of(int fraction_bits) {
  return (1 << (14 - fraction_bits)) - 1;
}

// Rounds once, to nearest even. Going by way of f32 would round twice.
static uint16_t encode_half(double value, int fraction_bits) {
  uint64_t bits;
  memcpy(&bits, &value, sizeof bits);
  uint64_t sign = bits >> 48 & 0x8000, infinity = 0x7fffU >> fraction_bits << fraction_bits;
  if (isnan(value))
    return (uint16_t)(sign | infinity | 1U << (fraction_bits - 1));
  int exponent = (int)(bits >> DOUBLE_FRACTION & 0x7ff) - DOUBLE_BIAS + bias_of(fraction_bits);
  int dropped = DOUBLE_FRACTION - fraction_bits + (exponent < 1 ? 1 - exponent : 0);
  if (dropped > DOUBLE_FRACTION + 1)
    return (uint16_t)sign;
  uint64_t leading_one = UINT64_C(1) << DOUBLE_FRACTION;
  uint64_t significand = (bits & (leading_one - 1)) | leading_one;
  significand += (UINT64_C(1) << (dropped - 1)) - 1 + (significand >> dropped & 1);
  // The leading one, and a carry out of the fraction, add to the exponent.
  uint64_t magnitude =
      (significand >> dropped) + (exponent < 1 ? 0 : (uint64_t)(exponent - 1) << fraction_bits);
  return (uint16_t)(sign | (magnitude < infinity ? magnitude : infinity));
}

static double float_from_bits(uint32_t bits) {
  float value;
  memcpy(&value, &bits, sizeof value);
  return value;
}

static double decode_bf16(uint16_t bits) {
  return float_from_bits((uint32_t)bits << 16);
}

static double decode_f16(uint16_t bits) {
  uint32_t sign = (uint32_t)(bits & 0x8000) << 16, magnitude = bits & 0x7fffU;
  if (magnitude < 0x400)
    return (sign ? -0x1p-24 : 0x1p-24) * magnitude;
  uint32_t rebias = magnitude >= 0x7c00 ? 255 - 31 : 127 - 15;
  return float_from_bits(sign | ((magnitude << 13) + (rebias << 23)));
}

static int64_t wrap(Element element, uint64_t value) {
  int unused = 64 - element_info[element].bits;
  return element == ELEMENT_I1 ? (int64_t)(value & 1) : (int64_t)(value << unused) >> unused;
}

int64_t element_max(Element element) {
  return element == ELEMENT_I1 ? 1 : INT64_MAX >> (64 - element_info[element].bits);
}

int64_t element_min(Element element) {
  return element == ELEMENT_I1 ? 0 : -element_max(element) - 1;
}

Scalar scalar_round(Element element, Scalar value) {
  switch (element) {
  case ELEMENT_F16: return (Scalar){.f = decode_f16(encode_half(value.f, F16_FRACTION))};
  case ELEMENT_BF16: return (Scalar){.f = decode_bf16(encode_half(value.f, BF16_FRACTION))};
  case ELEMENT_F32: return (Scalar){.f = (float)value.f};
  case ELEMENT_F64: return value;
  default: return (Scalar){.i = wrap(element, (uint64_t)value.i)};
  }
}

typedef union Stored {
  int8_t i8;
  int16_t i16;
  int32_t i32;
  uint16_t half;
  float f32;
  Scalar wide;
} Stored;

Scalar scalar_load(Element element, const void *data, int64_t position) {
  const char *bytes = data;
  Stored stored;
  switch (element_info[element].bytes) {
  case 1: memcpy(&stored, bytes + position, 1); break;
  case 2: memcpy(&stored, bytes + position * 2, 2); break;
  case 4: memcpy(&stored, bytes + position * 4, 4); break;
  default: memcpy(&stored, bytes + position * 8, 8); break;
  }
  switch (element) {
  case ELEMENT_I1: return (Scalar){.i = stored.i8 != 0};
  case ELEMENT_I8: return (Scalar){.i = (int64_t)stored.i8};
  case ELEMENT_I16: return (Scalar){.i = stored.i16};
  case ELEMENT_I32: return (Scalar){.i = stored.i32};
  case ELEMENT_F16: return (Scalar){.f = decode_f16(stored.half)};
  case ELEMENT_BF16: return (Scalar){.f = decode_bf16(stored.half)};
  case ELEMENT_F32: return (Scalar){.f = stored.f32};
  default: return stored.wide;
  }
}

void scalar_store(Element element, void *data, int64_t position, Scalar value) {
  Stored stored = {.wide = value};
  switch (element) {
  case ELEMENT_I1: stored.i8 = (int8_t)(value.i != 0); break;
  case ELEMENT_I8: stored.i8 = (int8_t)value.i; break;
  case ELEMENT_I16: stored.i16 = (int16_t)value.i; break;
  case ELEMENT_I32: stored.i32 = (int32_t)value.i; break;
  case ELEMENT_F16: stored.half = encode_half(value.f, F16_FRACTION); break;
  case ELEMENT_BF16: stored.half = encode_half(value.f, BF16_FRACTION); break;
  case ELEMENT_F32: stored.f32 = (float)value.f; break;
  default: break;
  }
  char *bytes = data;
  switch (element_info[element].bytes) {
  case 1: memcpy(bytes + position, &stored, 1); break;
  case 2: memcpy(bytes + position * 2, &stored, 2); break;
  case 4: memcpy(bytes + position * 4, &stored, 4); break;
  default: memcpy(bytes + position * 8, &stored, 8); break;
  }
}

// Low bits that a double cannot hold leave a mark, so that a later rounding sees no false tie.
static double to_double_for_rounding(int64_t value) {
  const int64_t exact = INT64_C(1) << 53, low_bits = 0x7ff;
  if ((value > exact || value < -exact) && (value & low_bits))
    value = (value & ~low_bits) | (low_bits + 1);
  return (double)value;
}

static Scalar cast(Element from, Element to, Scalar x) {
  bool from_float = element_info[from].is_float;
  if (to == ELEMENT_I1)
    return (Scalar){.i = from_float ? x.f != 0 : x.i != 0};
  if (from_float == element_info[to].is_float)
    return scalar_round(to, x);
  if (!from_float)
    return scalar_round(
        to, (Scalar){.f = to == ELEMENT_F64 ? (double)x.i : to_double_for_rounding(x.i)});
  if (x.f >= (double)element_max(to))
    return (Scalar){.i = element_max(to)};
  if (x.f <= (double)element_min(to))
    return (Scalar){.i = element_min(to)};
  return (Scalar){.i = isnan(x.f) ? 0 : (int64_t)x.f};
}

static double float_arithmetic(OpKind kind, double x, double y) {
  switch (kind) {
  case OP_NEG: return -x;
  case OP_ABS: return fabs(x);
  case OP_EXP: return exp(x);
  case OP_LOG: return log(x);
  case OP_TANH: return tanh(x);
  case OP_ERF: return erf(x);
  case OP_SQRT: return sqrt(x);
  case OP_SIN: return sin(x);
  case OP_COS: return cos(x);
  case OP_FLOOR: return floor(x);
  case OP_CEIL: return ceil(x);
  case OP_ROUND: return nearbyint(x);
  case OP_ADD: return x + y;
  case OP_SUB: return x - y;
  case OP_MUL: return x * y;
  case OP_DIV: return x / y;
  case OP_POW: return pow(x, y);
  case OP_MIN: return isnan(x) || x < y || (x == y && signbit(x)) ? x : y;
  case OP_MAX: return isnan(x) || x > y || (x == y && !signbit(x)) ? x : y;
  default: return NAN;
  }
}

static uint64_t integer_arithmetic(OpKind kind, int bits, int64_t x, int64_t y) {
  uint64_t a = (uint64_t)x, b = (uint64_t)y;
  uint64_t low_bits = a & (UINT64_MAX >> (64 - bits)), shift = b & (uint64_t)(bits - 1);
  switch (kind) {
  case OP_NEG: return -a;
  case OP_ABS: return x < 0 ? -a : a;
  case OP_NOT: return ~a;
  case OP_CLZ: return (uint64_t)(low_bits ? __builtin_clzll(low_bits) - (64 - bits) : bits);
  case OP_ADD: return a + b;
  case OP_SUB: return a - b;
  case OP_MUL: return a * b;
  case OP_DIV: return y == 0 ? 0 : y == -1 ? -a : (uint64_t)(x / y);
  case OP_MIN: return x < y ? a : b;
  case OP_MAX: return x > y ? a : b;
  case OP_AND: return a & b;
  case OP_OR: return a | b;
  case OP_XOR: return a ^ b;
  case OP_SHL: return a << shift;
  case OP_SHR: return (uint64_t)(x >> shift);
  case OP_SHRU: return low_bits >> shift;
  default: return 0;
  }
}

static bool compare(OpKind kind, bool is_float, Scalar x, Scalar y) {
  bool less = is_float ? x.f < y.f : x.i < y.i;
  bool equal = is_float ? x.f == y.f : x.i == y.i;
  bool greater = is_float ? x.f > y.f : x.i > y.i;
  switch (kind) {
  case OP_EQ: return equal;
  case OP_NE: return !equal;
  case OP_LT: return less;
  case OP_LE: return less || equal;
  case OP_GT: return greater;
  default: return greater || equal;
  }
}

Scalar scalar_evaluate(OpKind kind, Element operand, Element result, const Scalar *operands) {
  if (kind == OP_SELECT)
    return operands[operands[0].i ? 1 : 2];
  if (kind == OP_CAST)
    return cast(operand, result, operands[0]);
  Scalar x = operands[0], y = operands[op_info[kind].operand_count - 1];
  if (op_info[kind].op_class == CLASS_COMPARISON)
    return (Scalar){.i = compare(kind, element_info[operand].is_float, x, y)};
  if (!element_info[result].is_float)
    return (Scalar){
        .i = wrap(result, integer_arithmetic(kind, element_info[result].bits, x.i, y.i))};
  double value = float_arithmetic(kind, x.f, y.f);
  return (Scalar){.f = result == ELEMENT_F64 ? value : (float)value};
}
