#include "errors.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

static void print_message(const char *severity, const char *format, va_list arguments) {
  (void)fflush(stdout);
  (void)fprintf(stderr, "%s: %s: ", tool_name, severity);
  (void)vfprintf(stderr, format, arguments);
  (void)fputc('\n', stderr);
}

bool complain(const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  print_message("error", format, arguments);
  va_end(arguments);
  return false;
}

void die(const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  print_message("error", format, arguments);
  va_end(arguments);
  _Exit(EXIT_FAILURE);
}

void print_warning(const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  print_message("warning", format, arguments);
  va_end(arguments);
}

void *checked(void *memory) {
  if (!memory)
    die("out of memory");
  return memory;
}

void *allocate(size_t count, size_t size) {
  void *memory = calloc(count ? count : 1, size ? size : 1);
  if (!memory)
    die("out of memory for %zu items of %zu bytes", count, size);
  return memory;
}
