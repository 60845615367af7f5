#include "codegen/targets/targets.h"

#include "codegen/targets/amdgpu/amdgpu.h"
#include "codegen/targets/nvptx/nvptx.h"

#include <pthread.h>
#include <string.h>

static const Vendor *const vendors[] = {&amdgpu_vendor, &nvptx_vendor};

const char *default_target_name(void) {
  return "gfx942";
}

static const Target *target_at(size_t index) {
  for (size_t v = 0; v < COUNT_OF(vendors); v++)
    for (size_t n = 0; vendors[v]->target(n); n++)
      if (index-- == 0)
        return vendors[v]->target(n);
  return NULL;
}

const char *attn_target_name(size_t index) {
  const Target *target = target_at(index);
  return target && target->vendor->loadable == ATTN_EMIT_HSACO ? target->name : NULL;
}

const char *attn_any_target_name(size_t index) {
  const Target *target = target_at(index);
  return target ? target->name : NULL;
}

static bool report_unknown(Context *context, Arena *arena, const char *name, size_t length) {
  Text known = {.arena = arena};
  for (size_t k = 0; target_at(k); k++)
    text_format(&known, "%s%s", k ? ", " : "", target_at(k)->name);
  return report_error(context, (Location){0}, "unknown target '%.*s'; the known ones are %s",
                      (int)length, name, known.data);
}

static const char *skip_triple(const char *text) {
  for (size_t v = 0; v < COUNT_OF(vendors); v++) {
    size_t length = strlen(vendors[v]->triple);
    if (strncmp(text, vendors[v]->triple, length) == 0)
      return text + length + strspn(text + length, "-:");
  }
  return text;
}

static const Target *find_target(const char *text) {
  size_t length = strcspn(text, ":");
  for (size_t k = 0; target_at(k); k++)
    if (strlen(target_at(k)->name) == length && strncmp(text, target_at(k)->name, length) == 0)
      return target_at(k);
  return NULL;
}

bool target_parse(Context *context, Arena *arena, const char *text, TargetId *id) {
  text = skip_triple(text);
  const Target *target = find_target(text);
  size_t length = strcspn(text, ":");
  if (!target)
    return report_unknown(context, arena, text, length);
  *id = (TargetId){target, target->name, ""};
  return target->vendor->parse_features(context, arena, text + length, id);
}

AttnEmit attn_target_emit(const char *target) {
  const Target *found = target ? find_target(skip_triple(target)) : NULL;
  return (found ? found : find_target(default_target_name()))->vendor->loadable;
}

static void initialize_vendors(void) {
  for (size_t v = 0; v < COUNT_OF(vendors); v++)
    vendors[v]->initialize();
}

void targets_initialize(void) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, initialize_vendors);
}
