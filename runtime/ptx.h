// PTX as a container: text, whose last comment lines hold the plan.
#ifndef ATTN_RUNTIME_PTX_H
#define ATTN_RUNTIME_PTX_H

#include "runtime/pool.h"

// Whether the first thing after the comments is a .version directive, as PTX requires.
bool is_ptx(const void *image, size_t bytes);

// These two give a string in the pool, or NULL if it is exhausted.
// The text as the driver takes it, with no byte-order mark or carriage returns.
const char *ptx_clean_text(Pool *pool, const void *image, size_t bytes);
// The JSON of the plan. It is empty if there is none.
const char *ptx_plan(Pool *pool, const void *image, size_t bytes);

#endif
