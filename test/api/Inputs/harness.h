// What the API's test programs share.
#ifndef ATTN_TEST_HARNESS_H
#define ATTN_TEST_HARNESS_H

#include <attn/builder.h>

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define COUNT_OF(array) (sizeof(array) / sizeof *(array))
#define EXPECT(condition) expect(condition, #condition, __FILE__, __LINE__)

static inline void expect(bool holds, const char *condition, const char *file, int line) {
  if (holds)
    return;
  (void)fprintf(stderr, "%s:%d: failed: %s\n", file, line, condition);
  exit(EXIT_FAILURE);
}

static inline bool write_stream(const void *bytes, size_t size, void *stream) {
  return fwrite(bytes, 1, size, stream) == size;
}

static inline void print_diagnostic(const AttnDiagnostic *diagnostic, void *user) {
  (void)user;
  attn_diagnostic_print(diagnostic, write_stream, stdout);
}

// A context whose diagnostics go to standard output.
static inline AttnContext *printing_context(void) {
  AttnContextOptions options = {.size = sizeof options, .on_diagnostic = print_diagnostic};
  AttnContext *context = attn_context_create(&options);
  EXPECT(context);
  return context;
}

// Folds output into a 64-bit FNV-1a hash.
static inline bool write_hash(const void *bytes, size_t size, void *hash) {
  for (size_t k = 0; k < size; k++)
    *(uint64_t *)hash = (*(uint64_t *)hash ^ ((const unsigned char *)bytes)[k]) * 0x100000001b3U;
  return true;
}

// Returns the file's bytes and a NUL, for the caller to free.
static inline char *read_file(const char *path) {
  FILE *file = fopen(path, "rb");
  char *text = NULL;
  size_t capacity = 0;
  EXPECT(file && getdelim(&text, &capacity, '\0', file) > 0 && fclose(file) == 0);
  return text;
}

#endif
