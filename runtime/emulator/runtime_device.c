// The emulator behind AttnDevice, the interface through which the runtime launches.
#include <attn/emulator-device.h>

#include "runtime/error.h"
#include <stdlib.h>
#include <string.h>

typedef struct Emulated {
  AttnDevice device;
  AttnEmu *emu;
  char target[];
} Emulated;

AttnEmu *attn_emu_of_device(AttnDevice *device) {
  return ((Emulated *)device)->emu;
}

static bool pass_on_error(AttnDevice *device, AttnError *error) {
  return FAIL(error, "%s", attn_emu_error(attn_emu_of_device(device)));
}

static void *load(AttnDevice *device, const void *image, size_t bytes, AttnError *error) {
  AttnEmuModule *module = attn_emu_load(attn_emu_of_device(device), image, bytes);
  if (!module)
    pass_on_error(device, error);
  return module;
}

static void unload(AttnDevice *device, void *module) {
  attn_emu_unload(attn_emu_of_device(device), module);
}

static void *find_kernel(AttnDevice *device, void *module, const char *name, AttnError *error) {
  (void)device;
  const AttnEmuKernel *kernel = attn_emu_find_kernel(module, name);
  if (!kernel)
    describe_error(error, "the code object has no kernel '%s'", name);
  return (void *)kernel;
}

static bool launch(AttnDevice *device, void *kernel, const AttnDispatch *dispatch,
                   AttnError *error) {
  AttnEmuLaunch request = {.size = sizeof request,
                           .dynamic_lds_bytes = dispatch->dynamic_lds_bytes,
                           .kernarg = dispatch->arguments,
                           .kernarg_bytes = dispatch->argument_bytes};
  memcpy(request.grid, dispatch->grid, sizeof request.grid);
  memcpy(request.block, dispatch->block, sizeof request.block);
  return attn_emu_launch(attn_emu_of_device(device), kernel, &request) ||
         pass_on_error(device, error);
}

static void *allocate(AttnDevice *device, size_t bytes, AttnError *error) {
  void *memory = attn_emu_alloc(attn_emu_of_device(device), bytes);
  if (!memory)
    pass_on_error(device, error);
  return memory;
}

static void release(AttnDevice *device, void *memory) {
  attn_emu_free(attn_emu_of_device(device), memory);
}

static bool copy(AttnDevice *device, void *to, const void *from, const void *on_device,
                 size_t bytes, AttnError *error) {
  if (!bytes)
    return true;
  if (!attn_emu_owns(attn_emu_of_device(device), on_device, bytes))
    return FAIL(error, "a copy of %zu bytes does not lie inside a device buffer", bytes);
  memcpy(to, from, bytes);
  return true;
}

static bool upload(AttnDevice *device, void *to, const void *from, size_t bytes, AttnError *error) {
  return copy(device, to, from, to, bytes, error);
}

static bool download(AttnDevice *device, void *to, const void *from, size_t bytes,
                     AttnError *error) {
  return copy(device, to, from, from, bytes, error);
}

// Launches have ended by the time they return.
static bool synchronize(AttnDevice *device, void *stream, AttnError *error) {
  (void)device, (void)stream, (void)error;
  return true;
}

static void close_device(AttnDevice *device) {
  attn_emu_destroy(attn_emu_of_device(device));
  free(device);
}

static void refuse_target(const char *target, AttnError *error) {
  char known[sizeof error->message / 2] = "";
  const char *name;
  for (size_t i = 0; (name = attn_emu_target_name(i)); i++)
    (void)snprintf(known + strlen(known), sizeof known - strlen(known), "%s%s", i ? ", " : "",
                   name);
  describe_error(error, "unknown target '%.100s'; the emulator knows %s", target, known);
}

AttnDevice *attn_emu_open_device(const AttnEmuOptions *options, AttnError *error) {
  const char *target = options ? options->target : NULL;
  size_t target_size = target ? strlen(target) + 1 : 0;
  Emulated *self = malloc(sizeof *self + target_size);
  if (!self || !(self->emu = attn_emu_create(options))) {
    if (self && target)
      refuse_target(target, error);
    else
      describe_error(error, "out of memory");
    free(self);
    return NULL;
  }
  target = target ? memcpy(self->target, target, target_size) : NULL;
  self->device =
      (AttnDevice){sizeof(AttnDevice), target,  load,   unload,   find_kernel, launch,
                   allocate,           release, upload, download, synchronize, close_device,
                   .compute_units = 0};
  return &self->device;
}
