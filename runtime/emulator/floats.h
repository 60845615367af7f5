// Conversions between float formats, written without branches so that loops over them vectorise.
#ifndef ATTN_RUNTIME_EMULATOR_FLOATS_H
#define ATTN_RUNTIME_EMULATOR_FLOATS_H

#include <stdint.h>
#include <string.h>

static inline float f32_of_bits(uint32_t bits) {
  float value;
  memcpy(&value, &bits, sizeof value);
  return value;
}

static inline uint32_t bits_of_f32(float value) {
  uint32_t bits;
  memcpy(&bits, &value, sizeof bits);
  return bits;
}

static inline double f64_of_bits(uint64_t bits) {
  double value;
  memcpy(&value, &bits, sizeof value);
  return value;
}

static inline uint64_t bits_of_f64(double value) {
  uint64_t bits;
  memcpy(&bits, &value, sizeof bits);
  return bits;
}

// Each reads the low 16 bits.
static inline float f32_of_f16(uint32_t bits) {
  uint32_t magnitude = bits & 0x7fff;
  uint32_t normal = (magnitude << 13) + (magnitude >= 0x7c00 ? 224U << 23 : 112U << 23);
  uint32_t denormal = bits_of_f32((float)(int32_t)magnitude * 0x1p-24F);
  return f32_of_bits((magnitude < 0x400 ? denormal : normal) | (bits & 0x8000) << 16);
}

static inline float f32_of_bf16(uint32_t bits) {
  return f32_of_bits(bits << 16);
}

// Rounds to odd, so that rounding the result to 16 bits is as good as rounding once.
static inline uint32_t sticky_f32(double value) {
  const uint64_t dropped = (1U << 29) - 1;
  uint64_t bits = bits_of_f64(value);
  return bits_of_f32((float)f64_of_bits((bits | ((bits & dropped) + dropped)) & ~dropped));
}

// Each rounds to nearest, ties to even.
static inline uint32_t f16_bits(double value) {
  uint32_t bits = sticky_f32(value);
  uint32_t magnitude = bits & 0x7fffffff;
  uint32_t normal = (magnitude - (112U << 23) + 0xfff + (magnitude >> 13 & 1)) >> 13;
  uint32_t denormal = bits_of_f32(f32_of_bits(magnitude) + 0.5F) - bits_of_f32(0.5F);
  uint32_t beyond = magnitude > 0x7f800000 ? 0x7e00 | (magnitude >> 13 & 0x1ff) : 0x7c00;
  uint32_t finite = magnitude < 113U << 23 ? denormal : normal;
  return (magnitude >= 143U << 23 ? beyond : finite) | (bits >> 16 & 0x8000);
}

static inline uint32_t bf16_bits(double value) {
  uint32_t bits = sticky_f32(value);
  return ((bits & 0x7fffffff) > 0x7f800000 ? bits : bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}

#endif
