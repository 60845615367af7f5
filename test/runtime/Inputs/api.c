// Drives <attn/runtime.h> on a device that only records. api.py makes the code object.
#undef NDEBUG
#include <assert.h>
#include <attn/runtime.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static AttnError error;

static void refused(bool succeeded, const char *message) {
  if (succeeded || !strstr(error.message, message)) {
    printf("expected '%s', got '%s'\n", message, succeeded ? "success" : error.message);
    exit(EXIT_FAILURE);
  }
}

// The runtime allocates through calloc alone. This one counts, and fails when told to.
static long allocations, failing_allocation = -1;

// NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name)
__attribute__((visibility("default"), no_sanitize("address"))) void *calloc(size_t count,
                                                                            size_t size) {
  void *volatile memory = allocations++ == failing_allocation ? NULL : malloc(count * size);
  return memory ? memset(memory, 0, count * size) : NULL;
}

typedef struct Arguments {
  char *from, *to;
  int32_t columns;
  int64_t stride;
} Arguments;

static struct Recorder {
  int modules, launches;
  AttnDispatch dispatch;
  Arguments arguments[2];
} seen;

static void *load(AttnDevice *device, const void *image, size_t bytes, AttnError *unused) {
  (void)image, (void)bytes, (void)unused;
  seen.modules++;
  return device;
}

static void unload(AttnDevice *device, void *module) {
  assert(module == device);
  seen.modules--;
}

static void *find_kernel(AttnDevice *device, void *module, const char *name, AttnError *unused) {
  (void)device, (void)name, (void)unused;
  return module;
}

static bool launch(AttnDevice *device, void *kernel, const AttnDispatch *dispatch,
                   AttnError *unused) {
  (void)unused;
  assert(kernel == device && dispatch->argument_bytes == sizeof(Arguments));
  seen.dispatch = *dispatch;
  memcpy(&seen.arguments[seen.launches++ % 2], dispatch->arguments, sizeof(Arguments));
  return true;
}

// With no other operations, allocating on the device or waiting for it would crash.
static AttnDevice recorder = {.size = sizeof recorder,
                              .target = "gfx942:xnack-",
                              .load = load,
                              .unload = unload,
                              .find_kernel = find_kernel,
                              .launch = launch};

static bool bind_rows(AttnCall *call, int64_t rows, int64_t stride, int64_t inner_stride) {
  AttnShape shape = {2, (int64_t[]){rows, 5}, (int64_t[]){stride, inner_stride}};
  return attn_call_bind(call, &shape, 1, &error);
}

static void test_binding(AttnCall *call) {
  const AttnParameter *input = attn_call_parameter(call, 0), *output = attn_call_parameter(call, 1);
  assert(attn_call_input_count(call) == 1 && attn_call_output_count(call) == 1);
  assert(!attn_call_parameter(call, 2));
  assert(output->shape[0] == -1 && output->shape[1] == 5 && output->bytes == -1);

  assert(bind_rows(call, 3, INT64_C(1) << 33, 1));
  assert(input->bytes == (INT64_C(1) << 36) + 20 && output->shape[0] == 3 && output->bytes == 60);
  assert(attn_call_workspace_bytes(call) == 316);
  assert(bind_rows(call, 1, 5, 1) && bind_rows(call, 0, -1, 7));

  refused(bind_rows(call, 3, 12, 1), "stride 0 of input 0 is 12, but must be a multiple of 8");
  refused(bind_rows(call, 3, -8, 1), "stride 0 of input 0 is -8, but must be from 0 to");
  refused(bind_rows(call, 3, 16, 2), "stride 1 of input 0 is 2, but must be 1");
  refused(bind_rows(call, -1, 8, 1), "dimension 0 of input 0 is -1");
  refused(bind_rows(call, 1 << 20, INT64_C(1) << 47, 1), "input 0 has a negative or overflowing");
  refused(attn_call_bind(call, &(AttnShape){0}, 1, &error), "its shape must be given");
  refused(attn_call_bind(call, NULL, 0, &error), "'f' takes 1 inputs, but was given 0");
  assert(attn_call_workspace_bytes(call) == -1 && output->shape[0] == -1);
}

static void test_types(AttnCall *call) {
  const AttnShape shape = {2, (int64_t[]){3, 5}, (int64_t[]){8, 1}};
  assert(attn_call_bind_typed(call, &shape, (const char *[]){"f32"}, 1, &error));
  assert(attn_call_bind_typed(call, &shape, (const char *[]){NULL}, 1, &error));
  refused(attn_call_bind_typed(call, &shape, (const char *[]){"i32"}, 1, &error),
          "input 0 has elements of i32, but must have f32");
  assert(attn_call_workspace_bytes(call) == -1);
}

static void test_launching(AttnCall *call) {
  static _Alignas(16) char memory[3][320];
  const AttnBuffer in = {memory[0], 84}, out = {memory[1], 60}, scratch = {memory[2], 316};
  const AttnBuffer good[] = {in, out};
  void *stream = &recorder;
  refused(attn_call_launch(call, good, 2, scratch, stream, &error), "is not bound");
  assert(bind_rows(call, 3, 8, 1));
  const struct {
    AttnBuffer buffers[2], workspace;
    size_t count;
    const char *message;
  } cases[] = {
      {{in, out}, scratch, 1, "takes 2 buffers (1 in, 1 out), but was given 1"},
      {{{in.data, 83}, out}, scratch, 2, "input 0 has 83 bytes, but needs 84"},
      {{in, {memory[1] + 8, 60}}, scratch, 2, "output 0 is not aligned to 16 bytes"},
      {{in, {NULL, 60}}, scratch, 2, "output 0 is a null pointer"},
      {{in, out}, {0}, 2, "the workspace has 0 bytes, but needs 316"},
  };
  for (size_t i = 0; i < sizeof cases / sizeof *cases; i++)
    refused(attn_call_launch(call, cases[i].buffers, cases[i].count, cases[i].workspace, stream,
                             &error),
            cases[i].message);
  assert(seen.launches == 0);

  assert(attn_call_launch(call, good, 2, scratch, stream, NULL));
  assert(seen.launches == 2 && seen.dispatch.stream == stream && seen.dispatch.grid[0] == 3);
  const Arguments *first = &seen.arguments[0], *second = &seen.arguments[1];
  assert(first->from == memory[0] && first->to == memory[2] + 256 && second->to == memory[1]);
  assert(first->columns == 5 && first->stride == 8);

  assert(bind_rows(call, 0, 8, 1));
  assert(attn_call_launch(call, (AttnBuffer[2]){0}, 2, scratch, stream, NULL));
  assert(seen.launches == 2);
}

// The copy has no bytes to spare, so that AddressSanitizer sees any read past it.
static bool can_use(const char *image, size_t bytes) {
  char *copy = malloc(bytes + !bytes);
  assert(copy);
  AttnProgram *program = attn_program_load(&recorder, memcpy(copy, image, bytes), bytes, &error);
  free(copy);
  AttnCall *call = program ? attn_call_create(program, NULL, &error) : NULL;
  bool usable = call && attn_call_bind_sample(call, &(AttnShape){0}, 1, &error);
  attn_call_destroy(call);
  attn_program_destroy(program);
  return usable;
}

static void test_damage(const char *path) {
  static char image[1 << 16];
  FILE *file = fopen(path, "rb");
  assert(file);
  size_t bytes = fread(image, 1, sizeof image, file);
  assert(fclose(file) == 0 && can_use(image, bytes));

  for (size_t cut = 0; cut < bytes; cut++)
    refused(can_use(image, cut), cut < 4 ? "not a code object" : "truncated");

  size_t refusals = 0;
  for (size_t i = 0; i < bytes; i++) {
    char original = image[i];
    image[i] = "\xff\"9-[s"[i % 6];
    refusals += !can_use(image, bytes);
    image[i] = original;
  }
  assert(refusals > 500);

  for (failing_allocation = allocations = 0; !can_use(image, bytes); allocations = 0) {
    refused(false, "out of memory");
    failing_allocation++;
  }
  assert(failing_allocation == allocations && allocations > 10);
  failing_allocation = -1;
}

int main(int argc, char **argv) {
  assert(argc == 2);
  refused(attn_program_load_file(NULL, "absent", &error), "absent: No such file");
  AttnProgram *program = attn_program_load_file(&recorder, argv[1], &error);
  assert(program && strcmp(attn_program_function_name(program, 0), "f") == 0);
  refused(attn_call_create(program, "g", &error), "there is no function 'g'");
  AttnCall *call = attn_call_create(program, NULL, &error);
  assert(call);

  allocations = 0;
  test_binding(call);
  test_types(call);
  test_launching(call);
  assert(allocations == 0);
  attn_call_destroy(call);
  attn_program_destroy(program);

  test_damage(argv[1]);
  assert(seen.modules == 0);
}
