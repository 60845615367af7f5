#include "files.h"

#include "errors.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

_Noreturn static void cannot_read(const char *path, int error) {
  die("cannot read '%s': %s", input_name(path), strerror(error));
}

Bytes read_file(const char *path, size_t limit) {
  FILE *file = strcmp(path, "-") == 0 ? stdin : fopen(path, "rb");
  if (!file)
    cannot_read(path, errno);
  Bytes bytes = {0};
  for (size_t capacity = 1 << 16; !bytes.data || !feof(file); capacity *= 2) {
    bytes.data = checked(realloc(bytes.data, capacity + 1));
    bytes.size += fread(bytes.data + bytes.size, 1, capacity - bytes.size, file);
    if (ferror(file))
      cannot_read(path, errno);
    if (bytes.size >= limit)
      cannot_read(path, EFBIG);
  }
  bytes.data[bytes.size] = '\0';
  (void)fclose(file);
  return bytes;
}

const char *input_name(const char *path) {
  return strcmp(path, "-") == 0 ? "<stdin>" : path;
}

bool write_to_stream(const void *bytes, size_t size, void *stream) {
  return !size || fwrite(bytes, 1, size, stream) == size;
}
