#include "util.h"

#include <errno.h>
#include <inttypes.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

void die(const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  (void)fflush(stdout);
  (void)fputs("attn-run: error: ", stderr);
  (void)vfprintf(stderr, format, arguments);
  (void)fputc('\n', stderr);
  va_end(arguments);
  _Exit(EXIT_FAILURE);
}

void *allocate(size_t count, size_t size) {
  void *memory = calloc(count ? count : 1, size ? size : 1);
  if (!memory)
    die("out of memory for %zu items of %zu bytes", count, size);
  return memory;
}

Bytes read_file(const char *path) {
  Bytes bytes = {0};
  FILE *file = strcmp(path, "-") == 0 ? stdin : fopen(path, "rb");
  if (!file)
    die("cannot read %s: %s", path, strerror(errno));
  for (size_t capacity = 1 << 16; !bytes.data || !feof(file); capacity *= 2) {
    char *grown = realloc(bytes.data, capacity + 1);
    if (!grown)
      die("out of memory for %s", path);
    bytes.data = grown;
    bytes.size += fread(grown + bytes.size, 1, capacity - bytes.size, file);
    if (ferror(file))
      die("cannot read %s: %s", path, strerror(errno));
  }
  bytes.data[bytes.size] = '\0';
  (void)fclose(file);
  return bytes;
}

FILE *create_file(const char *path) {
  FILE *file = fopen(path, "wb");
  if (!file)
    die("cannot write %s: %s", path, strerror(errno));
  return file;
}

void close_file(FILE *file, const char *path) {
  if (ferror(file) || fclose(file) != 0)
    die("cannot write %s: %s", path, strerror(errno));
}

const char *after_prefix(const char *text, const char *prefix) {
  return strncmp(text, prefix, strlen(prefix)) == 0 ? text + strlen(prefix) : NULL;
}

int64_t scan_integer(const char **text, int64_t low, int64_t high, const char *option) {
  char *end;
  errno = 0;
  int64_t value = strtoll(*text, &end, 10);
  if (end == *text || errno || value < low || value > high)
    die("%s: expected an integer from %" PRId64 " to %" PRId64, option, low, high);
  *text = end;
  return value;
}

int64_t parse_integer(const char *text, int64_t low, int64_t high, const char *option) {
  int64_t value = scan_integer(&text, low, high, option);
  if (*text)
    die("%s: unexpected '%s'", option, text);
  return value;
}
