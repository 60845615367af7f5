// Which weights dropout keeps, as ir/philox.h words it.
#include "ir/interpreter/attention.h"
#include "ir/philox.h"

#include <string.h>

static void philox(uint64_t seed, uint32_t *words) {
  uint32_t key[] = {(uint32_t)seed, (uint32_t)(seed >> 32)};
  for (int round = 0; round < PHILOX_ROUNDS; round++) {
    uint64_t first = (uint64_t)philox_multipliers[0] * words[0];
    uint64_t second = (uint64_t)philox_multipliers[1] * words[2];
    const uint32_t next[] = {(uint32_t)(second >> 32) ^ words[1] ^ key[0], (uint32_t)second,
                             (uint32_t)(first >> 32) ^ words[3] ^ key[1], (uint32_t)first};
    memcpy(words, next, sizeof next);
    key[0] += philox_key_steps[0];
    key[1] += philox_key_steps[1];
  }
}

double dropout_multiplier(const Rows *rows, int64_t key) {
  const Interpreter *in = rows->region.in;
  const Attention *at = &rows->op->attr.attention;
  if (!at->dropout)
    return 1;
  const Tensor *seed = operand_tensor(in, rows->op, at->seed);
  const int64_t *indices = rows->region.indices, zero = 0, one = 1;
  int64_t query = indices[SCORE_QUERY], row = query % DROPOUT_SQUARE;
  int64_t head = indices[SCORE_BATCH] * rows->q->shape.dims[1] + indices[SCORE_HEAD];
  uint64_t counter = (uint64_t)tensor_load(seed, &one).i + (uint64_t)head * 64 +
                     (uint64_t)(key % DROPOUT_SQUARE + row / 8 % 2 * DROPOUT_SQUARE);
  uint32_t words[] = {(uint32_t)counter, (uint32_t)(counter >> 32),
                      (uint32_t)(query / DROPOUT_SQUARE), (uint32_t)(key / DROPOUT_SQUARE)};
  philox((uint64_t)tensor_load(seed, &zero).i, words);
  int64_t byte = row % 8 + row / 16 * 8;
  float kept = 1 - (float)tensor_load(operand_tensor(in, rows->op, at->dropout), &zero).f;
  return kept > 0 && (float)(words[byte / 4] >> byte % 4 * 8 & 255) <= 255 * kept ? 1.0 / kept : 0;
}
