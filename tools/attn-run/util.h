// The tool ends at its first error, so none of its calls returns one.
#ifndef ATTN_RUN_UTIL_H
#define ATTN_RUN_UTIL_H

#include "common/errors.h"
#include "common/files.h"

FILE *create_file(const char *path);
void close_file(FILE *file, const char *path);

// The rest of text, or NULL if it does not start with prefix.
const char *after_prefix(const char *text, const char *prefix);
// Reads an integer in [low, high] and moves past it. `option` is what an error quotes.
int64_t scan_integer(const char **text, int64_t low, int64_t high, const char *option);
// The same, when nothing may follow.
int64_t parse_integer(const char *text, int64_t low, int64_t high, const char *option);

#endif
