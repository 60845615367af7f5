#include "runtime/pool.h"

#include <stdlib.h>

struct PoolBlock {
  struct PoolBlock *next;
  max_align_t data[];
};

void *pool_alloc(Pool *pool, size_t count, size_t size) {
  struct PoolBlock *block = NULL;
  size_t bytes;
  if (!__builtin_mul_overflow(count, size, &bytes) &&
      !__builtin_add_overflow(bytes, sizeof *block, &bytes))
    block = calloc(1, bytes);
  if (!block) {
    pool->exhausted = true;
    return NULL;
  }
  block->next = pool->blocks;
  pool->blocks = block;
  return block->data;
}

void pool_release(Pool *pool) {
  for (struct PoolBlock *block = pool->blocks, *next; block; block = next) {
    next = block->next;
    free(block);
  }
}
