// attn-opt's command line.
#ifndef ATTN_OPT_OPTIONS_H
#define ATTN_OPT_OPTIONS_H

#include <attn/compile.h>

typedef struct Format {
  const char *name;
  const char *suffixes[2];
  bool is_ir; // otherwise `emit` says what to compile to
  AttnEmit emit;
} Format;

typedef struct Options {
  const char *input, *output; // NULL for the standard streams
  const char *emit, *variant;
  const Format *format; // NULL when the explanation is the only output
  AttnCompileOptions compile;
  bool has_pipeline;
  char **passes;
  size_t pass_count;
  bool explain, split_input_file, verify_diagnostics, print_after_all;
  bool help, version, list_passes, list_variants;
} Options;

// Returns false after printing what is wrong. Release the options either way.
bool options_parse(Options *options, int argc, char **argv);
void options_release(Options *options);

void print_help(void);
void print_passes(void);

#endif
