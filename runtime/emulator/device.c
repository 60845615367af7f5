// The device and its buffers.
#include "runtime/emulator/device.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

// Address space left empty after each buffer, so that no 32-bit offset reaches another.
static const size_t guard_bytes = (size_t)1 << 32;
static const size_t max_buffer_bytes = (size_t)1 << 44;

bool emu_fail(AttnEmu *emu, const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  (void)vsnprintf(emu->error, sizeof emu->error, format, arguments);
  va_end(arguments);
  return false;
}

const char *attn_emu_error(const AttnEmu *emu) {
  return emu->error;
}

static size_t smaller(size_t a, size_t b) {
  return a < b ? a : b;
}

AttnEmu *attn_emu_create(const AttnEmuOptions *options) {
  AttnEmu *emu = calloc(1, sizeof *emu);
  if (!emu || !options)
    return emu;
  memcpy(&emu->options, options, smaller(options->size, sizeof *options));
  if (emu->options.target) {
    emu->target = emu_target_named(emu->options.target);
    if (!emu->target) {
      free(emu);
      return NULL;
    }
  }
  return emu;
}

void attn_emu_destroy(AttnEmu *emu) {
  if (!emu)
    return;
  while (emu->modules)
    attn_emu_unload(emu, emu->modules);
  while (emu->buffer_count)
    buffer_destroy(emu, emu->buffers[emu->buffer_count - 1].bytes);
  free(emu->buffers);
  free(emu);
}

void attn_emu_stats(const AttnEmu *emu, AttnEmuStats *stats) {
  AttnEmuStats all = emu->stats;
  all.size = stats->size;
  all.matrix_busy = emu->occupied_cycles > 0 ? emu->matrix_cycles / emu->occupied_cycles : 0;
  memcpy(stats, &all, smaller(stats->size, sizeof all));
}

static size_t history_bytes(size_t size) {
  return (size / 64 + 1) * sizeof(LineHistory);
}

// Zeroed pages that take memory only once they are touched, and then the guard.
static void *map_sparse(size_t size, size_t guard) {
  void *pages =
      mmap(NULL, size + guard, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (pages == MAP_FAILED)
    return NULL;
  if (mprotect(pages, size, PROT_READ | PROT_WRITE) == 0)
    return pages;
  munmap(pages, size + guard);
  return NULL;
}

static void unmap_buffer(const Buffer *buffer) {
  if (buffer->bytes)
    munmap(buffer->bytes, buffer->size + guard_bytes);
  if (buffer->history)
    munmap(buffer->history, history_bytes(buffer->size));
}

static size_t count_buffers_up_to(const AttnEmu *emu, uint64_t address) {
  size_t low = 0;
  size_t high = emu->buffer_count;
  while (low < high) {
    size_t middle = (low + high) / 2;
    if ((uintptr_t)emu->buffers[middle].bytes <= address)
      low = middle + 1;
    else
      high = middle;
  }
  return low;
}

const Buffer *buffer_below(const AttnEmu *emu, uint64_t address) {
  size_t count = count_buffers_up_to(emu, address);
  return count ? &emu->buffers[count - 1] : NULL;
}

uint8_t *buffer_create(AttnEmu *emu, size_t size, bool is_constant) {
  Buffer buffer = {.size = size, .is_constant = is_constant};
  Buffer *buffers = realloc(emu->buffers, (emu->buffer_count + 1) * sizeof *buffers);
  if (buffers)
    emu->buffers = buffers;
  if (buffers && size <= max_buffer_bytes) {
    buffer.bytes = map_sparse(size, guard_bytes);
    buffer.history = map_sparse(history_bytes(size), 0);
  }
  if (!buffer.bytes || !buffer.history) {
    unmap_buffer(&buffer);
    emu_fail(emu, "cannot allocate %zu bytes", size);
    return NULL;
  }
  size_t at = count_buffers_up_to(emu, (uintptr_t)buffer.bytes);
  memmove(buffers + at + 1, buffers + at, (emu->buffer_count++ - at) * sizeof *buffers);
  buffers[at] = buffer;
  return buffer.bytes;
}

void buffer_destroy(AttnEmu *emu, const uint8_t *bytes) {
  size_t after = count_buffers_up_to(emu, (uintptr_t)bytes);
  Buffer *buffer = &emu->buffers[after - 1];
  unmap_buffer(buffer);
  memmove(buffer, buffer + 1, (emu->buffer_count-- - after) * sizeof *buffer);
}

void *attn_emu_alloc(AttnEmu *emu, size_t bytes) {
  return buffer_create(emu, bytes, false);
}

bool attn_emu_free(AttnEmu *emu, void *buffer) {
  const Buffer *found = buffer_below(emu, (uintptr_t)buffer);
  if (!found || found->bytes != buffer || found->is_constant)
    return emu_fail(emu, "%p is not a buffer of this device", buffer);
  buffer_destroy(emu, found->bytes);
  return true;
}

bool attn_emu_owns(const AttnEmu *emu, const void *address, size_t bytes) {
  const Buffer *buffer = buffer_below(emu, (uintptr_t)address);
  return buffer_holds(buffer, (uintptr_t)address, bytes) && !buffer->is_constant;
}
