// A place where kernels run: a GPU through HIP, the emulator, or a host's own driver.
#ifndef ATTN_DEVICE_H
#define ATTN_DEVICE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif
#pragma GCC visibility push(default)

// A call that returns NULL or false says why here. The pointer to it may always be NULL.
typedef struct AttnError {
  char message[1024];
} AttnError;

// One launch of one kernel. Fields are only ever added at the end.
typedef struct AttnDispatch {
  size_t size;      // sizeof(AttnDispatch)
  uint32_t grid[3]; // in workgroups
  uint32_t block[3];
  uint32_t dynamic_lds_bytes;
  const void *arguments; // in order, each at its natural alignment
  size_t argument_bytes;
  void *stream; // a hipStream_t; NULL is the default stream
} AttnDispatch;

// The runtime uses load, unload, find_kernel and launch. The other operations serve hosts that
// have no HIP code of their own. Fields are only ever added at the end.
typedef struct AttnDevice AttnDevice;
struct AttnDevice {
  size_t size;        // sizeof(AttnDevice)
  const char *target; // such as "gfx942:sramecc+:xnack-"; NULL if it takes any
  // The image must outlive the module.
  void *(*load)(AttnDevice *device, const void *image, size_t bytes, AttnError *error);
  void (*unload)(AttnDevice *device, void *module);
  void *(*find_kernel)(AttnDevice *device, void *module, const char *name, AttnError *error);
  bool (*launch)(AttnDevice *device, void *kernel, const AttnDispatch *dispatch, AttnError *error);

  // Aligned to 16 bytes or more. Zero bytes are allowed.
  void *(*allocate)(AttnDevice *device, size_t bytes, AttnError *error);
  void (*release)(AttnDevice *device, void *memory);
  // Copies follow the work on the default stream, and return when they are done.
  bool (*upload)(AttnDevice *device, void *to, const void *from, size_t bytes, AttnError *error);
  bool (*download)(AttnDevice *device, void *to, const void *from, size_t bytes, AttnError *error);
  bool (*synchronize)(AttnDevice *device, void *stream, AttnError *error);
  void (*close)(AttnDevice *device);

  int compute_units; // for AttnCompileOptions.num_cu; 0 if it is not known
};

// Opens libamdhip64 and the calling thread's current GPU, which must also be current wherever the
// device is used. Threads may share it. Close it after the programs that are loaded on it.
AttnDevice *attn_hip_open_device(AttnError *error);

#pragma GCC visibility pop
#ifdef __cplusplus
}
#endif

#endif
