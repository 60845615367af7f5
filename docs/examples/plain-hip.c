// Launches a code object with HIP and its plan alone: no attn header or library. It takes the
// plan's first function, whose sizes must be static. Tensors are files of raw elements.
//
//   attn-opt graph.ir -o graph.hsaco && attn-opt graph.ir --emit=plan -o graph.json
//   cc -D__HIP_PLATFORM_AMD__ plain-hip.c -lamdhip64 -lcjson -o plain-hip
//   ./plain-hip graph.hsaco graph.json INPUT.bin... OUTPUT.bin...
#include <cjson/cJSON.h>
#include <hip/hip_runtime_api.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define REQUIRE(condition) ((condition) ? (void)0 : (puts("failed: " #condition), exit(1)))
#define HIP(call) REQUIRE((call) == hipSuccess)
#define FIELD cJSON_GetObjectItem

enum { MAX_ARGUMENTS = 64 };

static char *read_file(const char *path, size_t *size) {
  FILE *file = fopen(path, "rb");
  REQUIRE(file && fseek(file, 0, SEEK_END) == 0);
  *size = ftell(file);
  char *data = calloc(*size + 1, 1);
  REQUIRE(data && fseek(file, 0, SEEK_SET) == 0 && fread(data, 1, *size, file) == *size);
  REQUIRE(fclose(file) == 0);
  return data;
}

static int64_t number(const cJSON *json) {
  REQUIRE(cJSON_IsNumber(json));
  return (int64_t)json->valuedouble;
}

static size_t tensor_bytes(const cJSON *tensor) {
  REQUIRE(!FIELD(tensor, "strides"));
  size_t bytes = (strtoul(strpbrk(FIELD(tensor, "type")->valuestring, "1368"), NULL, 10) + 7) / 8;
  for (const cJSON *dim = FIELD(tensor, "shape")->child; dim; dim = dim->next)
    bytes *= number(dim);
  return bytes;
}

static void launch(hipModule_t module, const cJSON *plan, void **inputs, void **outputs,
                   void *workspace) {
  int64_t values[MAX_ARGUMENTS]; // HIP reads the low half of an i32's slot
  void *pointers[MAX_ARGUMENTS];
  int count = 0;
  for (const cJSON *arg = FIELD(plan, "args")->child; arg; arg = arg->next, count++) {
    REQUIRE(count < MAX_ARGUMENTS);
    const char *kind = arg->child->string;
    int64_t n = number(arg->child);
    values[count] = strcmp(kind, "input") == 0       ? (intptr_t)inputs[n]
                    : strcmp(kind, "output") == 0    ? (intptr_t)outputs[n]
                    : strcmp(kind, "workspace") == 0 ? (intptr_t)workspace + n
                                                     : n;
    pointers[count] = &values[count];
  }
  hipFunction_t kernel;
  HIP(hipModuleGetFunction(&kernel, module, FIELD(plan, "kernel")->valuestring));
  unsigned grid = number(FIELD(plan, "grid")->child), block = number(FIELD(plan, "block")->child);
  unsigned lds_bytes = number(FIELD(plan, "dynamic_lds_bytes"));
  if (grid)
    HIP(hipModuleLaunchKernel(kernel, grid, 1, 1, block, 1, 1, lds_bytes, NULL, pointers, NULL));
}

int main(int argc, char **argv) {
  REQUIRE(argc >= 3 && argc < MAX_ARGUMENTS);
  size_t size;
  char *image = read_file(argv[1], &size), *text = read_file(argv[2], &size);
  hipModule_t module;
  HIP(hipModuleLoadData(&module, image));
  cJSON *plan = cJSON_Parse(text);
  REQUIRE(number(FIELD(plan, "version")) == 1);
  const cJSON *function = FIELD(plan, "functions")->child;
  const cJSON *inputs = FIELD(function, "inputs"), *outputs = FIELD(function, "outputs");
  int input_count = cJSON_GetArraySize(inputs), output_count = cJSON_GetArraySize(outputs);
  REQUIRE(argc == 3 + input_count + output_count);

  void *in[MAX_ARGUMENTS] = {0}, *out[MAX_ARGUMENTS] = {0}, *workspace;
  for (int i = 0; i < input_count; i++) {
    char *data = read_file(argv[3 + i], &size);
    REQUIRE(size == tensor_bytes(cJSON_GetArrayItem(inputs, i)));
    HIP(hipMalloc(&in[i], size));
    HIP(hipMemcpy(in[i], data, size, hipMemcpyHostToDevice));
    free(data);
  }
  for (int i = 0; i < output_count; i++)
    HIP(hipMalloc(&out[i], tensor_bytes(cJSON_GetArrayItem(outputs, i))));
  HIP(hipMalloc(&workspace, number(FIELD(function, "workspace_bytes"))));

  for (const cJSON *step = FIELD(function, "launches")->child; step; step = step->next)
    launch(module, step, in, out, workspace);

  for (int i = 0; i < output_count; i++) {
    size = tensor_bytes(cJSON_GetArrayItem(outputs, i));
    char *data = malloc(size);
    HIP(hipMemcpy(data, out[i], size, hipMemcpyDeviceToHost));
    FILE *file = fopen(argv[3 + input_count + i], "wb");
    REQUIRE(file && fwrite(data, 1, size, file) == size && fclose(file) == 0);
    free(data);
  }
  HIP(hipModuleUnload(module));
  cJSON_Delete(plan);
  free(text);
  free(image);
}
