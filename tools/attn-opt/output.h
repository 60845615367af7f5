// What attn-opt writes, and where.
#ifndef ATTN_OPT_OUTPUT_H
#define ATTN_OPT_OUTPUT_H

#include "common/options.h"

typedef struct Format {
  const char *name;
  const char *suffixes[2];
  bool is_ir; // otherwise `emit` says what to compile to
  AttnEmit emit;
  const char *default_target; // where the compiler's own does not suit
} Format;

// Returns NULL when the explanation is the only output.
const Format *choose_format(const Options *options);

// A NULL path is standard output. A file is replaced whole or not at all. Complains if it fails.
bool write_output(const char *path, const void *bytes, size_t size);

#endif
