// Loading a code object onto a device.
#include "runtime/program.h"

#include "runtime/code-object.h"
#include "runtime/error.h"
#include "runtime/plan.h"
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

static bool find_kernels(AttnProgram *program, AttnError *error) {
  AttnDevice *device = program->device;
  for (size_t i = 0; i < program->function_count; i++)
    for (size_t j = 0; j < program->functions[i].launch_count; j++) {
      PlanLaunch *launch = &program->functions[i].launches[j];
      launch->kernel = device->find_kernel(device, program->module, launch->kernel_name, error);
      if (!launch->kernel)
        return false;
    }
  return true;
}

static bool load(AttnProgram *program, const void *image, size_t bytes, AttnError *error) {
  if (!code_object_check(image, bytes, error))
    return false;
  size_t plan_size;
  const char *plan = code_object_section(image, ATTN_PLAN_SECTION, &plan_size);
  if (!plan)
    return FAIL(error, "the code object has no " ATTN_PLAN_SECTION
                       " section, so attn-opt did not make it");
  if (!plan_read(program, plan, plan_size, error))
    return false;

  AttnDevice *device = program->device;
  if (!device)
    return true;
  if (!attn_device_runs(device, program->target))
    return FAIL(error, "the code object is for %s, but the device is %s", program->target,
                device->target);
  void *copy = pool_alloc(&program->pool, bytes, 1);
  if (!copy)
    return FAIL(error, "out of memory");
  program->module = device->load(device, memcpy(copy, image, bytes), bytes, error);
  return program->module && find_kernels(program, error);
}

AttnProgram *attn_program_load(AttnDevice *device, const void *image, size_t bytes,
                               AttnError *error) {
  AttnProgram *program = calloc(1, sizeof *program);
  if (!program) {
    describe_error(error, "out of memory");
    return NULL;
  }
  program->device = device;
  if (load(program, image, bytes, error))
    return program;
  attn_program_destroy(program);
  return NULL;
}

// Sets errno when it fails.
static void *read_file(Pool *pool, const char *path, size_t *bytes) {
  FILE *file = fopen(path, "rbe");
  if (!file)
    return NULL;
  struct stat status;
  void *image = fstat(fileno(file), &status) == 0 ? pool_alloc(pool, status.st_size, 1) : NULL;
  if (image)
    *bytes = fread(image, 1, status.st_size, file);
  bool failed = ferror(file);
  int reason = errno;
  (void)fclose(file);
  errno = reason;
  return failed ? NULL : image;
}

AttnProgram *attn_program_load_file(AttnDevice *device, const char *path, AttnError *error) {
  Pool pool = {0};
  AttnError cause = {"unknown error"};
  AttnProgram *program = NULL;
  size_t bytes = 0;
  void *image = read_file(&pool, path, &bytes);
  if (image)
    program = attn_program_load(device, image, bytes, &cause);
  else
    (void)strerror_r(errno, cause.message, sizeof cause.message);
  if (!program)
    describe_error(error, "%s: %.800s", path, cause.message);
  pool_release(&pool);
  return program;
}

void attn_program_destroy(AttnProgram *program) {
  if (!program)
    return;
  if (program->module)
    program->device->unload(program->device, program->module);
  pool_release(&program->pool);
  free(program);
}

const char *attn_program_target(const AttnProgram *program) {
  return program->target;
}

const char *attn_program_function_name(const AttnProgram *program, size_t index) {
  return index < program->function_count ? program->functions[index].name : NULL;
}
