// Which code a device takes. A target ID is a processor and its features, as in "gfx942:xnack-".
#include <attn/runtime.h>

#include <stdlib.h>
#include <string.h>

// Whether the target states a feature, such as ":xnack+", with the opposite sign.
static bool contradicts(const char *target, const char *feature, size_t length) {
  for (const char *at = strchr(target, ':'); at; at = strchr(at + 1, ':'))
    if (strcspn(at + 1, ":") + 1 == length && strncmp(at, feature, length - 1) == 0)
      return at[length - 1] != feature[length - 1];
  return false;
}

// Which processors a generic target covers is for the driver to say.
static bool covers_processor(const char *code, const char *device) {
  size_t length = strcspn(code, ":");
  return strstr(code, "-generic") ||
         (strcspn(device, ":") == length && strncmp(code, device, length) == 0);
}

// The compute capability of a name such as "sm_90", or 0 if it is not NVIDIA's.
static long capability(const char *target) {
  return strncmp(target, "sm_", 3) == 0 ? strtol(target + 3, NULL, 10) : 0;
}

// PTX runs on every later GPU, unless a suffix ties it to its own, as in "sm_90a".
static bool covers_capability(const char *code, const char *device) {
  long needed = capability(code), present = capability(device);
  if (!needed)
    return false;
  bool has_suffix = code[3 + strspn(code + 3, "0123456789")] != '\0';
  return has_suffix ? present == needed : present >= needed;
}

bool attn_device_runs(const AttnDevice *device, const char *target) {
  if (!device->target)
    return true;
  if (capability(target) || capability(device->target))
    return covers_capability(target, device->target);
  for (const char *at = strchr(target, ':'); at; at = strchr(at + 1, ':'))
    if (contradicts(device->target, at, strcspn(at + 1, ":") + 1))
      return false;
  return covers_processor(target, device->target);
}
