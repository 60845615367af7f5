// A libamdhip64 that executes on the emulator. HIP's own header checks every signature, and the
// refusals follow those of HIP's source. STAND_IN_TARGET names the GPU, STAND_IN_UNITS gives its
// compute units, and STAND_IN_TRACE prints each call.
#include <attn/emulator.h>
#include <elf.h>
#include <hip/hip_runtime_api.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

// The header's own parameter names follow another convention.
// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)

static AttnEmu *emu;

static const char *target(void) {
  const char *name = getenv("STAND_IN_TARGET");
  return name ? name : "gfx942:sramecc+:xnack-";
}

__attribute__((constructor)) static void start(void) {
  emu = attn_emu_create(&(AttnEmuOptions){.size = sizeof(AttnEmuOptions), .target = target()});
  if (!emu) // a GPU that the emulator does not know still has to be found
    emu = attn_emu_create(NULL);
}

static hipError_t finish(const char *function, bool succeeded, hipError_t error) {
  if (getenv("STAND_IN_TRACE"))
    (void)fprintf(stderr, "%s\n", function);
  return succeeded ? hipSuccess : error;
}
#define FINISH(succeeded, error) finish(__func__, succeeded, error)

const char *hipGetErrorName(hipError_t error) {
  switch (error) {
  case hipErrorInvalidValue: return "hipErrorInvalidValue";
  case hipErrorOutOfMemory: return "hipErrorOutOfMemory";
  case hipErrorNoDevice: return "hipErrorNoDevice";
  case hipErrorInvalidImage: return "hipErrorInvalidImage";
  case hipErrorNotFound: return "hipErrorNotFound";
  case hipErrorLaunchFailure: return "hipErrorLaunchFailure";
  default: return "hipErrorUnknown";
  }
}

hipError_t hipGetDeviceCount(int *count) {
  *count = emu != NULL;
  return FINISH(emu, hipErrorNoDevice);
}

hipError_t hipGetDevice(int *device) {
  *device = 0;
  return FINISH(emu, hipErrorNoDevice);
}

hipError_t hipGetDeviceProperties(hipDeviceProp_t *properties, int device) {
  // A caller that looks in the wrong place finds no name.
  memset(properties, '?', sizeof *properties);
  (void)snprintf(properties->gcnArchName, sizeof properties->gcnArchName, "%s", target());
  const char *units = getenv("STAND_IN_UNITS");
  properties->multiProcessorCount = units ? (int)strtol(units, NULL, 10) : 304;
  return FINISH(device == 0, hipErrorInvalidDevice);
}

hipError_t hipMalloc(void **memory, size_t bytes) {
  *memory = bytes ? attn_emu_alloc(emu, bytes) : NULL;
  return FINISH(*memory || !bytes, hipErrorOutOfMemory);
}

hipError_t hipFree(void *memory) {
  return FINISH(!memory || attn_emu_free(emu, memory), hipErrorInvalidValue);
}

hipError_t hipMemcpy(void *to, const void *from, size_t bytes, hipMemcpyKind kind) {
  bool valid = attn_emu_owns(emu, to, bytes) == (kind == hipMemcpyHostToDevice) &&
               attn_emu_owns(emu, from, bytes) == (kind == hipMemcpyDeviceToHost);
  if (valid)
    memcpy(to, from, bytes);
  return FINISH(valid || !bytes, hipErrorInvalidValue);
}

hipError_t hipStreamSynchronize(hipStream_t stream) {
  return FINISH(!stream, hipErrorInvalidValue);
}

// HIP is told no size. The linker puts the section headers last.
hipError_t hipModuleLoadData(hipModule_t *module, const void *image) {
  Elf64_Ehdr header;
  memcpy(&header, image, sizeof header);
  size_t bytes = header.e_shoff + header.e_shnum * sizeof(Elf64_Shdr);
  *module = (hipModule_t)attn_emu_load(emu, image, bytes);
  return FINISH(*module, hipErrorInvalidImage);
}

hipError_t hipModuleUnload(hipModule_t module) {
  attn_emu_unload(emu, (AttnEmuModule *)module);
  return FINISH(module, hipErrorInvalidValue);
}

hipError_t hipModuleGetFunction(hipFunction_t *function, hipModule_t module, const char *name) {
  *function = (hipFunction_t)attn_emu_find_kernel((AttnEmuModule *)module, name);
  return FINISH(*function, hipErrorNotFound);
}

// Like HIP, it copies by the kernel's metadata, whatever size the caller states.
static size_t collect_arguments(const AttnEmuKernel *kernel, void **pointers, void **extra,
                                char *packed) {
  size_t end = 0;
  for (uint32_t i = 0; i < kernel->argument_count; i++) {
    AttnEmuArgument argument = kernel->arguments[i];
    memcpy(packed + argument.offset, extra ? (char *)extra[1] + argument.offset : pointers[i],
           argument.size);
    end = argument.offset + argument.size;
  }
  return end;
}

hipError_t hipModuleLaunchKernel(hipFunction_t function, unsigned grid_x, unsigned grid_y,
                                 unsigned grid_z, unsigned block_x, unsigned block_y,
                                 unsigned block_z, unsigned lds_bytes, hipStream_t stream,
                                 void **pointers, void **extra) {
  if (stream || !pointers == !extra || !grid_x || !grid_y || !grid_z ||
      (extra && (extra[0] != HIP_LAUNCH_PARAM_BUFFER_POINTER ||
                 extra[2] != HIP_LAUNCH_PARAM_BUFFER_SIZE || extra[4] != HIP_LAUNCH_PARAM_END)))
    return FINISH(false, hipErrorInvalidValue);
  const AttnEmuKernel *kernel = (const AttnEmuKernel *)function;
  char packed[4096] = {0};
  AttnEmuLaunch launch = {.size = sizeof launch,
                          .grid = {grid_x, grid_y, grid_z},
                          .block = {block_x, block_y, block_z},
                          .dynamic_lds_bytes = lds_bytes,
                          .kernarg = packed,
                          .kernarg_bytes = collect_arguments(kernel, pointers, extra, packed)};
  if (extra && *(size_t *)extra[3] < launch.kernarg_bytes)
    return FINISH(false, hipErrorInvalidValue);
  bool succeeded = attn_emu_launch(emu, kernel, &launch);
  if (!succeeded)
    (void)fprintf(stderr, "stand-in: %s\n", attn_emu_error(emu));
  return FINISH(succeeded, hipErrorLaunchFailure);
}

// NOLINTEND(readability-inconsistent-declaration-parameter-name)
