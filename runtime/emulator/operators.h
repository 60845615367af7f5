// The arithmetic of the scalar and vector units, generic over type and encoding.
#ifndef ATTN_RUNTIME_EMULATOR_OPERATORS_H
#define ATTN_RUNTIME_EMULATOR_OPERATORS_H

#include "runtime/emulator/wave.h"

// Values widened to 64 bits, whatever their type.
typedef union Lanes {
  uint64_t integers[MAX_LANES];
  double reals[MAX_LANES];
} Lanes;

typedef struct Inputs {
  Lanes sources[3];
  unsigned count; // of lanes
  unsigned table;
  uint64_t vcc;
  LaneType type;
} Inputs;

enum {
  // What goes to SCC, or to a vector instruction's carry operand.
  FLAG_NONZERO = 1,
  FLAG_OVERFLOW = 2, // the result does not fit its type
  FLAG_OWN = 4,      // the result of the row with the same name and "_flag"
  SETS_FLAG = FLAG_NONZERO | FLAG_OVERFLOW | FLAG_OWN,

  TRANSCENDENTAL = 8,   // and so flushes f32 denormals in any mode,
  KEEPS_DENORMALS = 64, // unless it has this too
  SATURATES = 16,
  PAIRS = 32, // applied to two sources in turn, for the two halves of the result
};

// The bits of a comparison's table: it holds for those outcomes.
enum { IS_LESS = 1, IS_EQUAL = 2, IS_GREATER = 4, IS_UNORDERED = 8 };

typedef struct Operator {
  const char *names, *signature; // see operators.def
  unsigned options;
  void (*compute)(const Inputs *inputs, Lanes *result);
} Operator;

// Ends with a row that has no names.
extern const Operator alu_operators[];

void run_alu(EmuWave *wave, const Inst *inst);

static inline bool is_real(LaneType type) {
  return type.domain >= DOMAIN_FLOAT;
}

// The nearest value that an integer type of up to 32 bits has.
static inline uint64_t saturate(uint64_t value, LaneType type) {
  int64_t least = type.domain == DOMAIN_SIGNED ? -(int64_t)low_bits(type.bits - 1) - 1 : 0;
  int64_t most = least + (int64_t)low_bits(type.bits);
  return (int64_t)value < least ? least : (int64_t)value > most ? most : (int64_t)value;
}

static inline double least_normal(unsigned bits) {
  return bits == 16 ? 0x1p-14 : bits == 32 ? 0x1p-126 : 0x1p-1022;
}

#endif
