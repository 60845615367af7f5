#include "runtime/emulator/timing/numbering.h"

#include <stdlib.h>

static NumberedKey *find(const Numbering *numbering, uint64_t key) {
  size_t mask = numbering->capacity - 1;
  size_t at = (key * 0x9e3779b97f4a7c15ULL >> 32) & mask;
  while (numbering->table[at].number_plus_one && numbering->table[at].key != key)
    at = (at + 1) & mask;
  return &numbering->table[at];
}

static bool grow(Numbering *numbering) {
  Numbering grown = *numbering;
  grown.capacity = grown.capacity ? 2 * grown.capacity : 1024;
  grown.table = calloc(grown.capacity, sizeof *grown.table);
  if (!grown.table)
    return false;
  for (size_t i = 0; i < numbering->capacity; i++)
    if (numbering->table[i].number_plus_one)
      *find(&grown, numbering->table[i].key) = numbering->table[i];
  free(numbering->table);
  *numbering = grown;
  return true;
}

bool number_of(Numbering *numbering, uint64_t key, uint32_t *number) {
  if (numbering->count >= numbering->capacity / 2 && !grow(numbering))
    return false;
  NumberedKey *entry = find(numbering, key);
  if (!entry->number_plus_one)
    *entry = (NumberedKey){key, ++numbering->count};
  *number = entry->number_plus_one - 1;
  return true;
}
