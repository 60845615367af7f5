// How a tool reports what is wrong, and allocations that end it when they fail.
#ifndef ATTN_TOOLS_ERRORS_H
#define ATTN_TOOLS_ERRORS_H

#include <stdbool.h>
#include <stddef.h>

#define COUNT_OF(array) (sizeof(array) / sizeof *(array))

// Each tool defines its own.
extern const char tool_name[];

// Prints "TOOL: error: ..." and returns false.
bool complain(const char *format, ...) __attribute__((format(printf, 1, 2)));
// Prints the same, and exits with status 1.
_Noreturn void die(const char *format, ...) __attribute__((format(printf, 1, 2)));
// Prints "TOOL: warning: ...".
void print_warning(const char *format, ...) __attribute__((format(printf, 1, 2)));

// Returns its argument, which is the result of an allocation, unless that is NULL.
void *checked(void *memory);
// Zeroed.
void *allocate(size_t count, size_t size);

#endif
