// Zeroed memory that is released all at once.
#ifndef ATTN_RUNTIME_POOL_H
#define ATTN_RUNTIME_POOL_H

#include <stdbool.h>
#include <stddef.h>

// Zero is the empty pool.
typedef struct Pool {
  struct PoolBlock *blocks;
  bool exhausted; // some allocation returned NULL
} Pool;

void *pool_alloc(Pool *pool, size_t count, size_t size);
void pool_release(Pool *pool);

#endif
