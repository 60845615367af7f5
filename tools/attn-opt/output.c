#define _DEFAULT_SOURCE // for realpath()

#include "output.h"

#include "common/errors.h"
#include "common/files.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define TEMPORARY_NAME ".attn-opt-XXXXXX"

// The first is the default.
static const Format formats[] = {
    {"ir", {".ir", ".mlir"}, .is_ir = true},
    {"hsaco", {".hsaco", ".co"}, .emit = ATTN_EMIT_HSACO},
    {"ptx", {".ptx"}, .emit = ATTN_EMIT_PTX, .default_target = "sm_80"},
    {"llvm", {".ll"}, .emit = ATTN_EMIT_LLVM},
    {"asm", {".s", ".asm"}, .emit = ATTN_EMIT_ASM},
    {"plan", {".json"}, .emit = ATTN_EMIT_PLAN},
};

static bool has_suffix(const Format *format, const char *path) {
  const char *suffix = path ? strrchr(path, '.') : NULL;
  for (size_t k = 0; suffix && k < COUNT_OF(format->suffixes); k++)
    if (format->suffixes[k] && !strcmp(format->suffixes[k], suffix))
      return true;
  return false;
}

const Format *choose_format(const Options *options) {
  for (const Format *format = formats; format < formats + COUNT_OF(formats); format++)
    if (options->emit ? !strcmp(options->emit, format->name) : has_suffix(format, options->output))
      return format;
  if (options->emit)
    die("--emit takes hsaco, ptx, ir, llvm, asm or plan, not '%s'", options->emit);
  return options->output || !options->explain ? formats : NULL;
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
