#include "util.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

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
