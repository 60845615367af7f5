#include "machine.h"

#include <attn/compile.h>
#include <attn/emulator-device.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

static bool compiler_knows(const AttnDevice *gpu) {
  const char *known;
  for (size_t i = 0; (known = attn_target_name(i)); i++)
    if (attn_device_runs(gpu, known))
      return true;
  return false;
}

// A bare kernel may come from another compiler, and be for any GPU.
static bool suits(const AttnDevice *gpu, const Options *options, const char *target,
                  AttnError *reason) {
  if (target ? attn_device_runs(gpu, target) : options->kernel || compiler_knows(gpu))
    return true;
  if (compiler_knows(gpu))
    (void)snprintf(reason->message, sizeof reason->message, "the GPU is %s, not %s", gpu->target,
                   target);
  else
    (void)snprintf(reason->message, sizeof reason->message,
                   "the GPU is %s, which attn-opt does not support", gpu->target);
  return false;
}

// Says which device it takes, and why.
static AttnDevice *find_gpu(const Options *options, const char *target) {
  AttnError reason = {"--shuffle-workgroups needs it"};
  AttnDevice *gpu = options->shuffle_seed ? NULL : attn_hip_open_device(&reason);
  if (gpu && suits(gpu, options, target, &reason)) {
    (void)fprintf(stderr, "attn-run: running on the GPU (%s), which has %d compute units\n",
                  gpu->target, gpu->compute_units);
    return gpu;
  }
  if (gpu)
    gpu->close(gpu);
  (void)fprintf(stderr, "attn-run: running on the emulator: %s\n", reason.message);
  return NULL;
}

static void on_warning(const char *message, void *user) {
  (void)user;
  print_warning("%s", message);
}

bool machine_models_cycles(const Machine *machine) {
  return !machine->is_gpu && (machine->stats || machine->profile);
}

static AttnDevice *open_emulator(const Machine *machine) {
  const Options *options = machine->options;
  // Fresh code that had lost every entry sequence would otherwise pass for that of release 0.1.0.
  bool is_strict = options->strict_wait_states || machine->runs_fresh_code;
  AttnEmuOptions emulation = {.size = sizeof emulation,
                              .target = options->compile.target,
                              .num_cu = (uint32_t)options->compile.num_cu,
                              .skipped_checks = options->skip_hazards ? UINT32_MAX : 0,
                              .timing = machine_models_cycles(machine),
                              .profile = machine->profile,
                              .shuffle_seed = (uint64_t)options->shuffle_seed,
                              .strict_wait_states = is_strict,
                              .on_warning = on_warning};
  AttnError error;
  AttnDevice *device = attn_emu_open_device(&emulation, &error);
  if (!device)
    die("%s", error.message);
  return device;
}

static AttnDevice *open_gpu(void) {
  AttnError error;
  AttnDevice *device = attn_hip_open_device(&error);
  if (!device)
    die("%s", error.message);
  return device;
}

static Machine open_machine(const Options *options, const char *target, bool runs_fresh_code) {
  Machine machine = {
      .options = options, .runs_fresh_code = runs_fresh_code, .stats = options->stats};
  if (strcmp(options->device, "hip") == 0) {
    machine.device = open_gpu();
  } else if (strcmp(options->device, "auto") == 0) {
    machine.device = find_gpu(options, target);
  } else if (strcmp(options->device, "emu") != 0) {
    die("--device=%s: expected auto, hip, emu or, for a graph, ref", options->device);
  }
  machine.is_gpu = machine.device != NULL;
  if (options->profile && !machine.is_gpu)
    machine.profile = strcmp(options->profile, "-") == 0 ? stdout : create_file(options->profile);
  if (!machine.is_gpu)
    machine.device = open_emulator(&machine);
  return machine;
}

Machine machine_open(const Options *options, const char *target) {
  return open_machine(options, target, false);
}

Machine machine_open_for_graph(const Options *options) {
  return open_machine(options, options->compile.target, true);
}

Machine machine_open_unmeasured(const Machine *machine) {
  Machine twin = {.options = machine->options,
                  .is_gpu = machine->is_gpu,
                  .runs_fresh_code = machine->runs_fresh_code};
  twin.device = twin.is_gpu ? open_gpu() : open_emulator(&twin);
  return twin;
}

unsigned machine_situations(const Machine *machine) {
  return (machine->is_gpu ? ON_GPU : 0) | (machine->options->skip_hazards ? NO_HAZARD_CHECKS : 0);
}

unsigned machine_code_object_situations(const Machine *machine) {
  const Options *options = machine->options;
  unsigned situations = COMPILED_ALREADY | machine_situations(machine);
  if (!machine_models_cycles(machine))
    situations |= UNTIMED_CODE_OBJECT;
  // A bare kernel has no plan, so --arch is how "auto" tells whether the GPU suits it.
  if (machine->is_gpu && !(options->kernel && strcmp(options->device, "auto") == 0))
    situations |= TARGET_FIXED;
  return situations;
}

static void write_stats(const Machine *machine, FILE *file) {
  if (machine->is_gpu) {
    (void)fprintf(file, "{\"device\": \"hip\", \"microseconds\": %.3f}\n", machine->microseconds);
    return;
  }
  AttnEmuStats stats = {.size = sizeof stats};
  attn_emu_stats(attn_emu_of_device(machine->device), &stats);
  (void)fprintf(file,
                "{\"device\": \"emu\", \"instructions\": %" PRIu64 ", \"matrix_flops\": %" PRIu64
                ", \"bytes_loaded\": %" PRIu64 ", \"lds_conflict_cycles\": %" PRIu64
                ", \"cycles\": %" PRIu64 ", \"matrix_busy\": %.4f}\n",
                stats.instructions, stats.matrix_flops, stats.bytes_loaded,
                stats.lds_conflict_cycles, stats.cycles, stats.matrix_busy);
}

void machine_close(Machine *machine) {
  const char *path = machine->stats;
  if (path && strcmp(path, "-") == 0) {
    write_stats(machine, stdout);
  } else if (path) {
    FILE *file = create_file(path);
    write_stats(machine, file);
    close_file(file, path);
  }
  if (machine->profile && machine->profile != stdout)
    close_file(machine->profile, machine->options->profile);
  machine->device->close(machine->device);
}

AttnBuffer machine_upload(Machine *machine, const void *data, size_t bytes) {
  AttnDevice *device = machine->device;
  AttnError error;
  AttnBuffer buffer = {device->allocate(device, bytes, &error), bytes};
  if (!buffer.data || !device->upload(device, buffer.data, data, bytes, &error))
    die("%s", error.message);
  return buffer;
}

AttnBuffer machine_fill(Machine *machine, int byte, size_t bytes) {
  void *data = memset(allocate(bytes, 1), byte, bytes);
  AttnBuffer buffer = machine_upload(machine, data, bytes);
  free(data);
  return buffer;
}

void machine_download(Machine *machine, void *data, AttnBuffer buffer) {
  AttnError error;
  if (!machine->device->download(machine->device, data, buffer.data, buffer.bytes, &error))
    die("%s", error.message);
}

void machine_release(Machine *machine, AttnBuffer *buffers, size_t count) {
  for (size_t i = 0; i < count; i++)
    if (buffers[i].data)
      machine->device->release(machine->device, buffers[i].data);
}

static double now(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return (double)time.tv_sec * 1e6 + (double)time.tv_nsec * 1e-3;
}

// Returns the microseconds that it all took.
static double repeat(Machine *machine, Work work, void *data, int times) {
  AttnError error;
  double start = now();
  for (int i = 0; i < times; i++)
    if (!work(data, &error))
      die("%s", error.message);
  if (!machine->device->synchronize(machine->device, NULL, &error))
    die("%s", error.message);
  return now() - start;
}

void machine_run(Machine *machine, Work work, void *data) {
  repeat(machine, work, data, 1);
}

// The batches double until one is long enough to hide the wait at its end.
void machine_time(Machine *machine, Work work, void *data) {
  enum { LONG_ENOUGH = 100000, MAX_TIMES = 1 << 16 };
  if (!machine->is_gpu || !machine->stats)
    return;
  int times = 1;
  double elapsed;
  while ((elapsed = repeat(machine, work, data, times)) < LONG_ENOUGH && times < MAX_TIMES)
    times *= 2;
  machine->microseconds += elapsed / times;
}
