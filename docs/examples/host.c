// Builds sliding-window attention op by op, compiles it, launches it and checks it. C and C++.
//   cc host.c $(pkg-config --cflags --libs attn)
#include <attn/builder.h>
#include <attn/compile.h>
#include <attn/emulator-device.h>
#include <attn/runtime.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

enum { TOKENS = 200, DIM = 64, WINDOW = 48, COUNT = TOKENS * DIM };
static const AttnType rows = {ATTN_F32, 2, {TOKENS, DIM}};
static AttnError error;
#define REQUIRE(call)                                                                              \
  ((call) ? (void)0 : (printf("%s failed. %s\n", #call, error.message), exit(1)))

static void print(const AttnDiagnostic *diagnostic, void *stream) {
  (void)fprintf((FILE *)stream, "%s\n", diagnostic->message);
}

static AttnValue *op(AttnFunction *f, const char *name, AttnValue *a, AttnValue *b, AttnValue *c) {
  AttnValue *operands[] = {a, b, c};
  return attn_build_op(f, name, operands, c ? 3 : 2, NULL);
}

static AttnFunction *build(AttnModule *module) {
  AttnFunction *f = attn_function_create(module, "window");
  AttnValue *q = attn_build_input(f, &rows, NULL), *k = attn_build_input(f, &rows, NULL);
  AttnValue *v = attn_build_input(f, &rows, NULL);
  const AttnType real = {ATTN_F32, 0, {0}}, square = {ATTN_I32, 2, {TOKENS, TOKENS}};
  const int swapped[] = {1, 0};
  AttnOpAttributes along = {sizeof along, square, 0, NULL, swapped, NULL, NULL, 0};
  AttnValue *i = attn_build_op(f, "iota", NULL, 0, &along);
  along.axis = 1;
  AttnValue *age = op(f, "sub", i, attn_build_op(f, "iota", NULL, 0, &along), NULL);
  AttnValue *visible = op(f, "and", op(f, "ge", age, attn_build_splat(f, &square, 0), NULL),
                          op(f, "lt", age, attn_build_splat(f, &square, WINDOW), NULL), NULL);
  AttnValue *s = op(f, "matmul", q, attn_build_op(f, "transpose", &k, 1, &along), NULL);
  s = op(f, "mul", s, attn_build_splat(f, &real, 0.125), NULL);
  s = op(f, "select", visible, s, attn_build_splat(f, &real, -INFINITY));
  AttnValue *out = op(f, "matmul", attn_build_op(f, "softmax", &s, 1, &along), v, NULL);
  REQUIRE(attn_build_return(f, &out, 1));
  return f;
}

// The GPU if the compiler supports it, and otherwise the emulator.
static AttnDevice *open_device(void) {
  AttnDevice *gpu = attn_hip_open_device(NULL);
  if (gpu) {
    const char *known;
    for (size_t i = 0; (known = attn_target_name(i)); i++)
      if (attn_device_runs(gpu, known))
        return gpu;
    printf("The GPU is %s, which attn-opt does not support. Using the emulator.\n", gpu->target);
    gpu->close(gpu);
  }
  return attn_emu_open_device(NULL, &error);
}

int main(void) {
  static float data[4][COUNT], want[COUNT]; // Q, K, V and the result
  for (int i = 0; i < 3 * COUNT; i++)
    data[i / COUNT][i % COUNT] = (float)(i % 1009 * (i % 997) % 201 - 100) / 64;

  AttnContextOptions reporting = {sizeof reporting, print, stderr, NULL, NULL};
  AttnContext *context = attn_context_create(&reporting);
  AttnModule *module = attn_module_create(context);
  const AttnType types[] = {rows, rows, rows};
  const void *inputs[] = {data[0], data[1], data[2]};
  void *results[] = {want};
  REQUIRE(attn_function_interpret(build(module), types, inputs, results));

  AttnDevice *device = open_device();
  REQUIRE(device);
  static AttnCompileOptions options; // zero is each default
  options.size = sizeof options;
  options.target = device->target;
  options.num_cu = device->compute_units;
  size_t size;
  const void *image = attn_compile_to_memory(module, &options, ATTN_EMIT_HSACO, &size);
  AttnProgram *program;
  AttnCall *call;
  REQUIRE(image && (program = attn_program_load(device, image, size, &error)));
  REQUIRE(call = attn_call_create(program, "window", &error));

  AttnBuffer buffers[5]; // the last is the workspace
  for (int i = 0; i < 5; i++) {
    buffers[i].bytes = i < 4 ? sizeof data[i] : (size_t)attn_call_workspace_bytes(call);
    REQUIRE(buffers[i].data = device->allocate(device, buffers[i].bytes, &error));
    REQUIRE(i >= 3 || device->upload(device, buffers[i].data, data[i], sizeof data[i], &error));
  }
  REQUIRE(attn_call_launch(call, buffers, 4, buffers[4], NULL, &error));
  REQUIRE(device->download(device, data[3], buffers[3].data, sizeof data[3], &error));
  for (int i = 0; i < COUNT; i++)
    REQUIRE(data[3][i] - want[i] < 1e-3 && want[i] - data[3][i] < 1e-3);
  puts("The kernel agrees with the interpreter.");

  for (int i = 0; i < 5; i++)
    device->release(device, buffers[i].data);
  attn_call_destroy(call);
  attn_program_destroy(program);
  device->close(device);
  attn_module_destroy(module);
  attn_context_destroy(context);
}
