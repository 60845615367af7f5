#include "kernel.h"

#include "npy.h"
#include <errno.h>
#include <stdlib.h>
#include <string.h>

// HIP's limit. It reads as many bytes as the kernel declares, so the buffer is always whole.
enum { MAX_ARGUMENT_BYTES = 4096 };

// A buffer that is saved afterwards: with its file's own dtype if it came from one.
typedef struct Result {
  const char *path;
  Npy npy;
} Result;

typedef struct Launch {
  Machine *machine;
  void *kernel;
  AttnDispatch dispatch;
  char packed[MAX_ARGUMENT_BYTES];
  AttnBuffer *buffers; // these two have an entry for each argument
  Result *results;
} Launch;

static void pack(Launch *launch, const void *value, size_t size, size_t alignment) {
  size_t start = (launch->dispatch.argument_bytes + alignment - 1) / alignment * alignment;
  if (start + size > MAX_ARGUMENT_BYTES)
    die("the arguments take more than %d bytes", MAX_ARGUMENT_BYTES);
  memcpy(launch->packed + start, value, size);
  launch->dispatch.argument_bytes = start + size;
}

static void pack_hex(Launch *launch, const char *hex, const char *word) {
  if (strlen(hex) % 2 || hex[strspn(hex, "0123456789abcdefABCDEF")])
    die("%s: expected pairs of hexadecimal digits", word);
  for (; *hex; hex += 2)
    pack(launch, &(uint8_t){strtoul((char[]){hex[0], hex[1], 0}, NULL, 16)}, 1, 1);
}

static void pack_scalar(Launch *launch, const char *word) {
  size_t length = strcspn(word, ":");
  if (!word[length])
    die("--arg=%s: expected KIND:VALUE; see --help", word);
  Array scalar = array_create((AttnType){.element = element_named(word, length)});
  const char *text = word + length + 1;
  size_t size = byte_count(&scalar.type);
  char *end;
  bool fits = true;
  if (is_float(scalar.type.element)) {
    array_set_float(&scalar, 0, strtod(text, &end));
  } else {
    errno = 0;
    int base = strpbrk(text, "xX") ? 16 : 10;
    uint64_t bits = *text == '-' ? (uint64_t)strtoll(text, &end, base) : strtoull(text, &end, base);
    fits = !errno &&
           (*text == '-' && bits ? ~bits >> (8 * size - 1) : bits >> (8 * size - 1) >> 1) == 0;
    array_set_integer(&scalar, 0, (int64_t)bits);
  }
  if (end == text || *end || !fits)
    die("--arg=%s: '%s' is not a value of that type", word, text);
  pack(launch, scalar.data, size, size);
  free(scalar.data);
}

static AttnBuffer file_buffer(Launch *launch, const char *path, size_t length, Result *result) {
  char *name = memcpy(allocate(length + 1, 1), path, length);
  result->npy = npy_read(name);
  free(name);
  const Array *array = &result->npy.array;
  return machine_upload(launch->machine, array->data, byte_count(&array->type));
}

static AttnBuffer output_buffer(Launch *launch, const char *text, const char *word,
                                Result *result) {
  size_t length = strcspn(text, ":");
  AttnType type = {.element = element_named(text, length)};
  text += length + (text[length] == ':');
  scan_dims(&text, &type, word);
  if (!(result->path = after_prefix(text, ":")))
    die("--arg=%s: expected out:TYPE:2x8x64:Y.npy", word);
  result->npy.array = array_create(type);
  return machine_fill(launch->machine, POISON, byte_count(&type));
}

static void add_argument(Launch *launch, const char *word, AttnBuffer *buffer, Result *result) {
  const char *rest;
  if ((rest = after_prefix(word, "in:"))) {
    *buffer = file_buffer(launch, rest, strlen(rest), result);
  } else if ((rest = after_prefix(word, "inout:"))) {
    size_t length = strcspn(rest, ":");
    if (!(result->path = after_prefix(rest + length, ":")))
      die("--arg=%s: expected inout:X.npy:Y.npy", word);
    *buffer = file_buffer(launch, rest, length, result);
  } else if ((rest = after_prefix(word, "out:"))) {
    *buffer = output_buffer(launch, rest, word, result);
  } else if ((rest = after_prefix(word, "zeros:"))) {
    *buffer = machine_fill(launch->machine, 0, parse_integer(rest, 0, INT64_MAX, word));
  } else if ((rest = after_prefix(word, "bytes:"))) {
    pack_hex(launch, rest, word);
  } else if ((rest = after_prefix(word, "align:"))) {
    pack(launch, "", 0, parse_integer(rest, 1, MAX_ARGUMENT_BYTES, word));
  } else {
    pack_scalar(launch, word);
  }
  if (buffer->data)
    pack(launch, &buffer->data, sizeof buffer->data, sizeof buffer->data);
}

static void parse_extents(const char *text, uint32_t extents[3], const char *option) {
  extents[0] = (uint32_t)scan_integer(&text, 1, INT32_MAX, option);
  for (int axis = 1; axis < 3; axis++) {
    bool is_given = *text == ',';
    text += is_given;
    extents[axis] = is_given ? (uint32_t)scan_integer(&text, 1, INT32_MAX, option) : 1;
  }
  if (*text)
    die("%s: expected X[,Y[,Z]]", option);
}

static bool dispatch(void *data, AttnError *error) {
  Launch *launch = data;
  AttnDevice *device = launch->machine->device;
  return device->launch(device, launch->kernel, &launch->dispatch, error);
}

static void save_result(Machine *machine, Result *result, AttnBuffer buffer) {
  machine_download(machine, result->npy.array.data, buffer);
  if (result->npy.kind)
    npy_write(result->path, &result->npy);
  else
    array_save(result->path, &result->npy.array);
}

void run_kernel(const Options *options, Bytes image) {
  Machine machine = machine_open_for_kernel(options, image);
  warn_of_ignored_flags(options, machine_code_object_situations(&machine));
  AttnDevice *device = machine.device;
  size_t count = options->arguments.count;
  Launch launch = {.machine = &machine,
                   .dispatch = {.size = sizeof(AttnDispatch),
                                .dynamic_lds_bytes = (uint32_t)options->lds,
                                .arguments = launch.packed},
                   .buffers = allocate(count, sizeof(AttnBuffer)),
                   .results = allocate(count, sizeof(Result))};
  parse_extents(options->grid, launch.dispatch.grid, "--grid");
  parse_extents(options->block, launch.dispatch.block, "--block");
  AttnError error;
  void *module = device->load(device, image.data, image.size, &error);
  if (!module || !(launch.kernel = device->find_kernel(device, module, options->kernel, &error)))
    die("%s: %s", options->file, error.message);
  for (size_t i = 0; i < count; i++)
    add_argument(&launch, options->arguments.items[i], &launch.buffers[i], &launch.results[i]);

  machine_run(&machine, dispatch, &launch);
  for (size_t i = 0; i < count; i++) {
    if (launch.results[i].path)
      save_result(&machine, &launch.results[i], launch.buffers[i]);
    free(launch.results[i].npy.array.data);
  }
  machine_time(&machine, dispatch, &launch);
  machine_release(&machine, launch.buffers, count);
  free(launch.buffers);
  free(launch.results);
  device->unload(device, module);
  machine_close(&machine);
}
