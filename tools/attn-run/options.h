#ifndef ATTN_RUN_OPTIONS_H
#define ATTN_RUN_OPTIONS_H

#include "util.h"

typedef struct Strings {
  const char **items;
  size_t count;
} Strings;

// What is not given is zero or NULL, but for the device.
typedef struct Options {
  const char *file, *function, *device, *stats, *profile;
  Strings inputs, outputs, shapes;
  bool check, skip_hazards, skip_wait_states, help, version;
  int64_t seed, shuffle_seed, num_cu;

  const char *arch, *schedule;
  int64_t split_kv;
  bool exact_fill, backward, dbias, deterministic;

  const char *kernel, *grid, *block;
  int64_t lds;
  Strings arguments;
} Options;

Options options_parse(int argc, char **argv);
void options_destroy(Options *options);
void options_print_help(void);

#endif
