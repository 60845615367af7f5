// Dropout's random bytes, as Composable Kernel draws them: Philox4x32 with seven rounds.
//
// One call gives 16 bytes, for one key and for 16 of the 32 queries of a square of 32 x 32. With
// a = query % 32:
//   key      the seed
//   counter  offset + 64 * (batch * heads + head) + key % 32 + 32 * (a / 8 % 2) in two words, then
//            query / 32 and key / 32
//   byte     a % 8 + 8 * (a / 16)
// A weight is kept when its byte is at most 255 * (1 - probability), worked out in f32.
#ifndef ATTN_IR_PHILOX_H
#define ATTN_IR_PHILOX_H

#include <stdint.h>

enum { PHILOX_ROUNDS = 7, PHILOX_WORDS = 4, DROPOUT_SQUARE = 32 };

static const uint32_t philox_multipliers[] = {0xD2511F53, 0xCD9E8D57};
static const uint32_t philox_key_steps[] = {0x9E3779B9, 0xBB67AE85};

#endif
