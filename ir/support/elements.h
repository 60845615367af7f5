// The element types: one row for each, with its size and its conversions.
//
// This header needs libc alone and nothing to link, so the runtime and the tools may include it.
#ifndef ATTN_IR_SUPPORT_ELEMENTS_H
#define ATTN_IR_SUPPORT_ELEMENTS_H

#include <math.h>
#include <stdbool.h>
#include <stdint.h>
#include <string.h>

// ROW(kind, name, bits, precision, C type in memory, field of Scalar, from memory, to memory)
//
// `precision` counts a float's significant bits, and is 0 for an integer. The two conversions are
// expressions of x. The rows are in the order of AttnElement, which only grows at its end.
//
// An i1 is a byte in memory: written as 0 or 1, and true when not 0.
// clang-format off
#define ELEMENT_TYPES(ROW)                                                                         \
  ROW(I1,   "i1",   1,  0,  int8_t,   i, x != 0,         x != 0)                                   \
  ROW(I8,   "i8",   8,  0,  int8_t,   i, (int64_t)x,     x)                                        \
  ROW(I16,  "i16",  16, 0,  int16_t,  i, x,              x)                                        \
  ROW(I32,  "i32",  32, 0,  int32_t,  i, x,              x)                                        \
  ROW(I64,  "i64",  64, 0,  int64_t,  i, x,              x)                                        \
  ROW(F16,  "f16",  16, 11, uint16_t, f, f16_decode(x),  half_encode(x, 11))                       \
  ROW(BF16, "bf16", 16, 8,  uint16_t, f, bf16_decode(x), half_encode(x, 8))                        \
  ROW(F32,  "f32",  32, 24, float,    f, x,              x)                                        \
  ROW(F64,  "f64",  64, 53, double,   f, x,              x)
// clang-format on

typedef enum Element {
#define ROW(kind, ...) ELEMENT_##kind,
  ELEMENT_TYPES(ROW)
#undef ROW
} Element;

typedef struct ElementInfo {
  const char *name;
  int bits, bytes, precision;
  bool is_float;
} ElementInfo;

static const ElementInfo element_info[] = {
#define ROW(kind, name, bits, precision, Stored, ...)                                              \
  {name, bits, sizeof(Stored), precision, (precision) > 0},
    ELEMENT_TYPES(ROW)
#undef ROW
};

// Apart from Element, so that a switch that forgets a type fails the build.
#define ELEMENT_COUNT ((int)(sizeof element_info / sizeof *element_info))

// The range of an integer type.
static inline int64_t element_max(Element element) {
  return element == ELEMENT_I1 ? 1 : INT64_MAX >> (64 - element_info[element].bits);
}
static inline int64_t element_min(Element element) {
  return element == ELEMENT_I1 ? 0 : -element_max(element) - 1;
}

// One element: `f` for the float types, `i` (sign-extended) for the rest.
typedef union Scalar {
  int64_t i;
  double f;
} Scalar;

// The bits of a 16-bit float. Rounds once, to nearest even: going by way of f32 would round twice.
static inline uint16_t half_encode(double value, int precision) {
  enum { DOUBLE_FRACTION = 52, DOUBLE_BIAS = 1023 };
  int fraction_bits = precision - 1, bias = (1 << (14 - fraction_bits)) - 1;
  uint64_t bits;
  memcpy(&bits, &value, sizeof bits);
  uint64_t sign = bits >> 48 & 0x8000, infinity = 0x7fffU >> fraction_bits << fraction_bits;
  if (isnan(value))
    return (uint16_t)(sign | infinity | 1U << (fraction_bits - 1));
  int exponent = (int)(bits >> DOUBLE_FRACTION & 0x7ff) - DOUBLE_BIAS + bias;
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

static inline double f32_decode(uint32_t bits) {
  float value;
  memcpy(&value, &bits, sizeof value);
  return value;
}

static inline double bf16_decode(uint16_t bits) {
  return f32_decode((uint32_t)bits << 16);
}

static inline double f16_decode(uint16_t bits) {
  uint32_t sign = (uint32_t)(bits & 0x8000) << 16, magnitude = bits & 0x7fffU;
  if (magnitude < 0x400)
    return (sign ? -0x1p-24 : 0x1p-24) * magnitude;
  uint32_t rebias = magnitude >= 0x7c00 ? 255 - 31 : 127 - 15;
  return f32_decode(sign | ((magnitude << 13) + (rebias << 23)));
}

// `data` is little-endian, and need not be aligned.
static inline Scalar scalar_load(Element element, const void *data, int64_t position) {
  Scalar value = {0};
  switch (element) {
#define ROW(kind, name, bits, precision, Stored, field, from_memory, to_memory)                    \
  case ELEMENT_##kind: {                                                                           \
    Stored x;                                                                                      \
    memcpy(&x, (const char *)data + position * (int64_t)sizeof x, sizeof x);                       \
    value.field = (from_memory);                                                                   \
    break;                                                                                         \
  }
    ELEMENT_TYPES(ROW)
#undef ROW
  }
  return value;
}

// Rounds a float to nearest even, and wraps an integer.
static inline void scalar_store(Element element, void *data, int64_t position, Scalar value) {
  switch (element) {
#define ROW(kind, name, bits, precision, Stored, field, from_memory, to_memory)                    \
  case ELEMENT_##kind: {                                                                           \
    __typeof__(value.field) x = value.field;                                                       \
    Stored stored = (Stored)(to_memory);                                                           \
    memcpy((char *)data + position * (int64_t)sizeof stored, &stored, sizeof stored);              \
    break;                                                                                         \
  }
    ELEMENT_TYPES(ROW)
#undef ROW
  }
}

#endif
