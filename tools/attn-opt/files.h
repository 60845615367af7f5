// attn-opt's input, output and complaints.
#ifndef ATTN_OPT_FILES_H
#define ATTN_OPT_FILES_H

#include <stdbool.h>
#include <stdio.h>

// Prints "attn-opt: error: ..." and returns false.
bool complain(const char *format, ...) __attribute__((format(printf, 1, 2)));
// Ends the program if an allocation failed.
void *checked(void *memory);

// An AttnWriteFn for a FILE.
bool write_to_stream(const void *bytes, size_t size, void *stream);

// A NULL path is the standard stream. Both complain when they fail.
// Returns the bytes and a NUL, for the caller to free.
char *read_input(const char *path, size_t *size);
// A file is replaced whole or not at all.
bool write_output(const char *path, const void *bytes, size_t size);

#endif
