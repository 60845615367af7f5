// Gives each distinct key a number, counting from 0 in order of first sight.
#ifndef ATTN_RUNTIME_EMULATOR_TIMING_NUMBERING_H
#define ATTN_RUNTIME_EMULATOR_TIMING_NUMBERING_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef struct NumberedKey {
  uint64_t key;
  uint32_t number_plus_one;
} NumberedKey;

typedef struct Numbering {
  NumberedKey *table;
  size_t capacity;
  uint32_t count;
} Numbering;

// False if memory has run out.
bool number_of(Numbering *numbering, uint64_t key, uint32_t *number);

#endif
