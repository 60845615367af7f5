#define _DEFAULT_SOURCE // for realpath()

#include "files.h"

#include <errno.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define TEMPORARY_NAME ".attn-opt-XXXXXX"

enum { MAX_INPUT_GIB = 4 };

bool complain(const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  (void)fputs("attn-opt: error: ", stderr);
  (void)vfprintf(stderr, format, arguments);
  (void)fputc('\n', stderr);
  va_end(arguments);
  return false;
}

void *checked(void *memory) {
  if (memory)
    return memory;
  complain("out of memory");
  exit(EXIT_FAILURE);
}

bool write_to_stream(const void *bytes, size_t size, void *stream) {
  return !size || fwrite(bytes, 1, size, stream) == size;
}

// Returns NULL and sets errno on failure.
static char *read_stream(FILE *stream, size_t *size) {
  char *text = NULL;
  size_t capacity = 0, limit = (size_t)MAX_INPUT_GIB << 30;
  for (*size = 0; *size == capacity && capacity < limit;) {
    capacity = capacity ? 2 * capacity : 1 << 16;
    text = checked(realloc(text, capacity + 1));
    *size += fread(text + *size, 1, capacity - *size, stream);
  }
  if (!ferror(stream) && *size < limit) {
    text[*size] = '\0';
    return text;
  }
  int error = *size < limit ? errno : EFBIG;
  free(text);
  errno = error;
  return NULL;
}

char *read_input(const char *path, size_t *size) {
  FILE *stream = path ? fopen(path, "rb") : stdin;
  char *text = stream ? read_stream(stream, size) : NULL;
  if (!text)
    complain("cannot read '%s': %s", path ? path : "<stdin>", strerror(errno));
  if (stream && path)
    (void)fclose(stream);
  return text;
}

static bool write_and_close(FILE *stream, const void *bytes, size_t size) {
  if (!stream)
    return false;
  bool is_written = write_to_stream(bytes, size, stream);
  return fclose(stream) == 0 && is_written;
}

// Writes beside the file, since only a rename within one file system is atomic.
static bool replace_file(const char *path, mode_t mode, const void *bytes, size_t size) {
  const char *slash = strrchr(path, '/');
  size_t folder_size = slash ? (size_t)(slash - path) + 1 : 0;
  char *temporary = checked(malloc(folder_size + sizeof TEMPORARY_NAME));
  memcpy(temporary, path, folder_size);
  memcpy(temporary + folder_size, TEMPORARY_NAME, sizeof TEMPORARY_NAME);
  int file = mkstemp(temporary);
  bool is_replaced = file >= 0 && fchmod(file, mode) == 0 &&
                     write_and_close(fdopen(file, "wb"), bytes, size) &&
                     rename(temporary, path) == 0;
  int error = errno;
  if (file >= 0 && !is_replaced)
    unlink(temporary);
  free(temporary);
  errno = error;
  return is_replaced;
}

static bool write_file(const char *path, const void *bytes, size_t size) {
  struct stat status;
  if (stat(path, &status) != 0) {
    mode_t mask = umask(0);
    umask(mask);
    return replace_file(path, 0666 & ~mask, bytes, size);
  }
  if (!S_ISREG(status.st_mode))
    return write_and_close(fopen(path, "wb"), bytes, size);
  char *target = realpath(path, NULL); // a symbolic link stays one
  bool is_written = target && replace_file(target, status.st_mode & 0777, bytes, size);
  free(target);
  return is_written;
}

bool write_output(const char *path, const void *bytes, size_t size) {
  bool is_written =
      path ? write_file(path, bytes, size)
           : write_to_stream(bytes, size, stdout) && !fflush(stdout) && !ferror(stdout);
  return is_written || complain("cannot write '%s': %s", path ? path : "<stdout>", strerror(errno));
}
