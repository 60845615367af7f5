#include "codegen/kernels/backward/subnormals.h"

#include "codegen/kernels/backward/statistics.h"

enum {
  F32_FRACTION_BITS = 23,
  F32_EXPONENT_BIAS = 127,
  F16_FRACTION_BITS = 10, // so 2^10 times the least subnormal is normal
  F16_SAFE_EXPONENT = 14,
  LOADS_IN_FLIGHT = 8,
};

// Every wave looks at all the rows, and so all agree.
static Val largest_output_gradient(const TokenBlock *block, Range queries) {
  Kernel *k = block->tiling->k;
  int wave_size = k->target->wave_size;
  Val largest = variable(k, float32(k, 0));
  Loop heads = begin_loop(k, int32(k, 0), block->head_count, int32(k, 1));
  Loop loop = begin_loop(k, queries.begin, queries.end, int32(k, LOADS_IN_FLIGHT * wave_size));
  for (int n = 0; n < LOADS_IN_FLIGHT; n++) {
    Val query = plus(k, add(k, loop.counter, k->lane), n * wave_size);
    Indices row = query_row(block, add(k, block->first_head, heads.counter),
                            minimum(k, query, plus(k, queries.end, -1)));
    set(k, largest,
        maximum(k, get(k, largest), load_of_query(block, block->backward->magnitudes, &row, 0)));
  }
  end_loop(k, loop);
  end_loop(k, heads);
  return from_first_lane(k, across_lanes(k, get(k, largest), maximum, 1, wave_size));
}

Val output_gradient_scale(const TokenBlock *block, Range queries) {
  Kernel *k = block->tiling->k;
  Val bits = reinterpret(k, largest_output_gradient(block, queries), k->i32);
  Val exponent = plus(k, quotient(k, bits, int32(k, 1 << F32_FRACTION_BITS)), -F32_EXPONENT_BIAS);
  Val room = sub(k, int32(k, F16_SAFE_EXPONENT), exponent);
  Val lift = maximum(k, minimum(k, room, int32(k, F16_FRACTION_BITS)), int32(k, 0));
  return reinterpret(k, times(k, plus(k, lift, F32_EXPONENT_BIAS), 1 << F32_FRACTION_BITS), k->f32);
}

Val scale_words(Kernel *k, Val words, Val scale) {
  LLVMTypeRef type = LLVMTypeOf(words);
  int count = type == k->i32 ? 2 : 2 * (int)LLVMGetVectorSize(type);
  Val factors[2 * CHUNK_WORDS];
  for (int n = 0; n < count; n++)
    factors[n] = LLVMBuildFPTrunc(k->builder, scale, k->f16, "");
  Val values = reinterpret(k, words, LLVMVectorType(k->f16, count));
  return reinterpret(k, mul(k, values, gather_vector(k, factors, count)), type);
}

void vote_on_overflow(const Tiling *t, Val votes, Val *const *operands, int count) {
  // Adding 1 to an exponent of all ones carries into the sign's place.
  enum { EXPONENTS = 0x7C007C00, ONES = 0x04000400 };
  Kernel *k = t->k;
  Val carries = int32(k, 0);
  for (int row = 0; row < t->fragments.rows; row++)
    for (int n = 0; n < count; n++)
      carries = either(k, carries, plus(k, both(k, operands[row][n], int32(k, EXPONENTS)), ONES));
  Val is_finite = equal(k, both(k, carries, int32(k, ~EXPONENTS)), int32(k, 0));
  cast_vote(t, votes, negation(k, is_finite));
}
