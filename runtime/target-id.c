// Which code a device takes. A target ID is a processor and its features, as in "gfx942:xnack-".
#include <attn/runtime.h>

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

bool attn_device_runs(const AttnDevice *device, const char *target) {
  if (!device->target)
    return true;
  for (const char *at = strchr(target, ':'); at; at = strchr(at + 1, ':'))
    if (contradicts(device->target, at, strcspn(at + 1, ":") + 1))
      return false;
  return covers_processor(target, device->target);
}
