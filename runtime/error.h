#ifndef ATTN_RUNTIME_ERROR_H
#define ATTN_RUNTIME_ERROR_H

#include <attn/device.h>
#include <stdarg.h>
#include <stdio.h>

__attribute__((format(printf, 2, 3))) static inline void describe_error(AttnError *error,
                                                                        const char *format, ...) {
  if (!error)
    return;
  va_list arguments;
  va_start(arguments, format);
  (void)vsnprintf(error->message, sizeof error->message, format, arguments);
  va_end(arguments);
}

// Describes an error and is false, so that a caller can report and fail in one statement.
#define FAIL(error, ...) (describe_error(error, __VA_ARGS__), false)

#endif
