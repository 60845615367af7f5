// Turns each row of operators.def into a loop over lanes.
#include "runtime/emulator/operators.h"
#include "runtime/emulator/floats.h"

#include <math.h>
#include <stdlib.h>

// `bias` is the sign bit for a signed type, and otherwise 0.
#define LESS(a, b) (((a) ^ bias) < ((b) ^ bias))
#define LEAST(a, b) (LESS(a, b) ? (a) : (b))
#define MOST(a, b) (LESS(a, b) ? (b) : (a))
#define WRAP(count) ((count) & (bits - 1))
#define FUSED(x, y, z) (bits == 32 ? fmaf((float)(x), (float)(y), (float)(z)) : fma(x, y, z))
#define TURN 6.283185307179586

// Bit 64 of the sum.
static inline bool carries(uint64_t a, uint64_t b, uint64_t bias) {
  return (a + b < a) ^ (((a ^ b) & bias) != 0);
}

static inline uint64_t look_up_bits(unsigned table, uint64_t a, uint64_t b, uint64_t c) {
  uint64_t result = 0;
  for (unsigned i = 0; i < 8; i++)
    result |= (i & 4 ? a : ~a) & (i & 2 ? b : ~b) & (i & 1 ? c : ~c) & -(uint64_t)(table >> i & 1);
  return result;
}

static inline uint64_t permute_bytes(uint64_t bytes, uint64_t choices) {
  uint64_t result = 0;
  for (unsigned shift = 0; shift < 32; shift += 8) {
    uint64_t choice = choices >> shift & 255;
    uint64_t byte = bytes >> choice % 8 * 8;
    uint64_t sign = -(bytes >> (choice % 4 * 16 + 15) & 1);
    result |= ((choice < 8 ? byte : choice < 12 ? sign : -(uint64_t)(choice > 12)) & 255) << shift;
  }
  return result;
}

static inline uint64_t extract_field(uint64_t value, unsigned first, unsigned width,
                                     uint64_t bias) {
  uint64_t field = (bias ? (uint64_t)((int64_t)value >> first) : value >> first) & low_bits(width);
  uint64_t sign = bias ? low_bits(width) ^ low_bits(width) >> 1 : 0;
  return (field ^ sign) - sign;
}

static inline uint64_t reverse_bits(uint64_t value, unsigned bits) {
  uint64_t result = 0;
  for (unsigned i = 0; i < bits; i++)
    result = result << 1 | (value >> i & 1);
  return result;
}

static inline int leading_zeros(uint64_t value, unsigned bits) {
  return value ? __builtin_clzll(value) - (64 - (int)bits) : -1;
}

static inline unsigned compare_reals(double x, double y) {
  return x < y ? IS_LESS : x == y ? IS_EQUAL : x > y ? IS_GREATER : IS_UNORDERED;
}

static inline unsigned fraction_bits(unsigned bits) {
  return bits == 16 ? 10 : bits == 32 ? 23 : 52;
}

// Signalling and quiet NaN, and then from -inf through normal, denormal and zero to +inf.
static inline unsigned float_class(uint64_t value, unsigned bits) {
  uint64_t magnitude = value & low_bits(bits - 1);
  uint64_t denormals = low_bits(fraction_bits(bits));
  uint64_t infinity = low_bits(bits - 1) & ~denormals;
  if (magnitude > infinity)
    return magnitude >> (fraction_bits(bits) - 1) & 1;
  unsigned rank = (magnitude > 0) + (magnitude > denormals) + (magnitude == infinity);
  return value != magnitude ? 5 - rank : 6 + rank;
}

static inline int64_t to_integer(double x) {
  return isnan(x) ? 0 : (int64_t)(x < -0x1p40 ? -0x1p40 : x > 0x1p40 ? 0x1p40 : x);
}

static inline double truncate_to_f16(double x) {
  uint32_t nearest = f16_bits(x);
  return f32_of_f16(nearest - (fabsf(f32_of_f16(nearest)) > fabs(x)));
}

// Rounded to its type, with denormals flushed.
static inline double flushed(double x, unsigned bits) {
  return fabs(x) < least_normal(bits) ? copysign(0, x)
         : bits == 16                 ? f32_of_f16(f16_bits(x))
                                      : (float)x;
}

static inline double dot_pairs(uint32_t a, uint32_t b, LaneType type) {
  if (type.domain == DOMAIN_BFLOAT)
    return (double)f32_of_bf16(a) * f32_of_bf16(b) +
           (double)f32_of_bf16(a >> 16) * f32_of_bf16(b >> 16);
  return (double)f32_of_f16(a) * f32_of_f16(b) + (double)f32_of_f16(a >> 16) * f32_of_f16(b >> 16);
}

// These four put -0 below +0. The first two prefer a number to NaN.
static inline double max_number(double x, double y) {
  double tied = f64_of_bits(bits_of_f64(x) & bits_of_f64(y));
  return x == y ? tied : (x > y) | isunordered(y, y) ? x : y;
}

static inline double min_number(double x, double y) {
  return -max_number(-x, -y);
}

static inline double maximum(double x, double y) {
  return isunordered(x, y) ? x + y : max_number(x, y);
}

static inline double minimum(double x, double y) {
  return isunordered(x, y) ? x + y : min_number(x, y);
}

static inline double median(double x, double y, double z) {
  if (isunordered(x, y) || isnan(z))
    return min_number(min_number(x, y), z);
  return max_number(min_number(x, y), min_number(max_number(x, y), z));
}

static inline double fraction(double x, unsigned bits) {
  return minimum(x - floor(x), 1 - ldexp(0.5, -(int)fraction_bits(bits)));
}

// Both are exact at quarter turns, and of the zeros only -0 has the sine -0.
static inline double sine_of_turns(double x) {
  double part = remainder(x, 1);
  double folded = fabs(part) > 0.25 ? copysign(0.5, part) - part : part;
  return x == 0 ? x : sin(TURN * folded) + 0.0;
}

static inline double cosine_of_turns(double x) {
  return sine_of_turns(0.25 - fabs(remainder(x, 1)));
}

static inline int exponent_of(double x) {
  return isfinite(x) && x != 0 ? ilogb(x) + 1 : 0;
}

typedef struct Scaled {
  double value;
  bool needs_undoing; // only one side of the division is scaled
} Scaled;

// x is the numerator or the denominator. Scaling keeps Newton's iteration clear of denormals.
static Scaled scale_for_division(double x, double denominator, double numerator, unsigned bits) {
  if (numerator == 0 || denominator == 0)
    return (Scaled){NAN, false};
  double up = bits == 32 ? 0x1p64 : 0x1p128;
  double least = least_normal(bits);
  bool tiny_reciprocal = fabs(denominator) > 1 / least;
  bool tiny_quotient = fabs(numerator / denominator) < least;
  if (exponent_of(numerator) - exponent_of(denominator) >= (bits == 32 ? 96 : 768))
    return (Scaled){x == denominator ? x * up : x, true};
  if (fabs(denominator) < least)
    return (Scaled){x * up, false};
  if (tiny_reciprocal)
    return (Scaled){!tiny_quotient || x == denominator ? x / up : x, tiny_quotient};
  if (tiny_quotient)
    return (Scaled){x == numerator ? x * up : x, true};
  return (Scaled){fabs(numerator) < ldexp(least, bits == 32 ? 23 : 53) ? x * up : x, false};
}

static double unscaled_fma(double x, double y, double z, unsigned bits) {
  int exponent = bits == 32 ? 64 : 128;
  return (double)ldexpl(fmal(x, y, z), fabs(z) >= 2 ? exponent : -exponent);
}

// Keeps the computed quotient unless an operand is special, or the iteration has overflowed.
static double fix_quotient(double quotient, double denominator, double numerator) {
  double exact = numerator / denominator;
  if (!isfinite(exact) || exact == 0)
    return exact;
  return copysign(isnan(quotient) ? INFINITY : quotient, exact);
}

#define JOIN(a, b) a##b
#define ROW_NAME(line) JOIN(compute_, line)
#define DEFINE(field, expression)                                                                  \
  LANE_LOOPS static void ROW_NAME(__LINE__)(const Inputs *restrict inputs,                         \
                                            Lanes *restrict result) {                              \
    const Lanes *in = inputs->sources;                                                             \
    unsigned bits = inputs->type.bits, table = inputs->table, count = inputs->count;               \
    uint64_t bias = (uint64_t)(inputs->type.domain == DOMAIN_SIGNED) << 63;                        \
    for (unsigned lane = 0; lane < count; lane++) {                                                \
      uint64_t a = in[0].integers[lane], b = in[1].integers[lane], c = in[2].integers[lane];       \
      double x = in[0].reals[lane], y = in[1].reals[lane], z = in[2].reals[lane];                  \
      (void)a, (void)b, (void)c, (void)x, (void)y, (void)z, (void)bits, (void)table, (void)bias;   \
      result->field[lane] = (expression);                                                          \
    }                                                                                              \
  }
#define INTEGER(names, signature, options, expression) DEFINE(integers, expression)
#define REAL(names, signature, options, expression) DEFINE(reals, expression)
#include "runtime/emulator/operators.def"
#undef INTEGER
#undef REAL

#define INTEGER(names, signature, options, expression)                                             \
  {names, signature, options, ROW_NAME(__LINE__)},
#define REAL INTEGER
const Operator alu_operators[] = {
#include "runtime/emulator/operators.def"
    {0},
};
