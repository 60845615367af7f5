#include "codegen/kernels/backward/subnormals.h"

enum {
  F32_FRACTION_BITS = 23,
  F32_EXPONENT_BIAS = 127,
  F16_FRACTION_BITS = 10, // so 2^10 times the least subnormal is normal
  F16_SAFE_EXPONENT = 14,
  LOADS_IN_FLIGHT = 8,
};

// Every wave looks at all the rows, and so all agree.
static Val largest_output_gradient(const Share *share, Span queries) {
  Kernel *k = share->tiling->k;
  int wave_size = k->target->wave_size;
  Val largest = variable(k, float32(k, 0));
  Loop heads = begin_loop(k, int32(k, 0), share->head_count, int32(k, 1));
  Loop loop = begin_loop(k, queries.begin, queries.end, int32(k, LOADS_IN_FLIGHT * wave_size));
  k->indices[SCORE_HEAD] = add(k, share->first_head, heads.counter);
  for (int n = 0; n < LOADS_IN_FLIGHT; n++) {
    Val query = plus(k, add(k, loop.counter, k->indices[INDEX_LANE]), n * wave_size);
    query = minimum(k, query, plus(k, queries.end, -1));
    set(k, largest,
        maximum(k, get(k, largest), load_of_query(share, share->backward->magnitudes, query, 0)));
  }
  end_loop(k, loop);
  end_loop(k, heads);
  k->indices[SCORE_HEAD] = share->first_head;
  return from_first_lane(k, across_lanes(k, get(k, largest), maximum, 1, wave_size));
}

Val output_gradient_scale(const Share *share, Span queries) {
  Kernel *k = share->tiling->k;
  Val bits = reinterpret(k, largest_output_gradient(share, queries), k->i32);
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

void vote_on_overflow(const Tiling *t, Val votes, const Val *words, int count) {
  // Adding 1 to an exponent of all ones carries into the sign's place.
  enum { EXPONENTS = 0x7C007C00, ONES = 0x04000400 };
  Kernel *k = t->k;
  Val carries = int32(k, 0);
  for (int n = 0; n < count; n++)
    carries = either(k, carries, plus(k, both(k, words[n], int32(k, EXPONENTS)), ONES));
  Val is_finite = equal(k, both(k, carries, int32(k, ~EXPONENTS)), int32(k, 0));
  cast_vote(t, votes, negation(k, is_finite));
}
