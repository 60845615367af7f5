// What <attn/emulator.h> offers beyond attn-run. Takes the code object of kernels.c, for gfx942.
#include <attn/emulator.h>
#include <stdlib.h>
#include <string.h>

#define EXPECT(condition) expect(condition, #condition, __LINE__)

static void expect(bool holds, const char *text, int line) {
  if (holds)
    return;
  (void)fprintf(stderr, "api.c:%d: expected %s\n", line, text);
  exit(1);
}

typedef struct Image {
  uint8_t bytes[1 << 16];
  size_t size;
} Image;

static AttnEmu *create(const char *target, uint32_t skipped_checks) {
  return attn_emu_create(&(AttnEmuOptions){
      .size = sizeof(AttnEmuOptions), .target = target, .skipped_checks = skipped_checks});
}

static bool mark(AttnEmu *emu, const Image *image, int *out, int64_t stride, const uint64_t *only) {
  AttnEmuModule *module = attn_emu_load(emu, image->bytes, image->size);
  EXPECT(module);
  const AttnEmuKernel *kernel = attn_emu_find_kernel(module, "mark");
  EXPECT(kernel && kernel->argument_count == 2 && kernel->arguments[1].offset == 8);
  struct {
    int *out;
    int64_t stride;
  } arguments = {.stride = stride};
  arguments.out = out;
  return attn_emu_launch(emu, kernel,
                         &(AttnEmuLaunch){.size = sizeof(AttnEmuLaunch),
                                          .grid = {10, 1, 1},
                                          .block = {1, 1, 1},
                                          .kernarg = &arguments,
                                          .kernarg_bytes = sizeof arguments,
                                          .only_workgroups = only,
                                          .only_workgroup_count = 2});
}

static void test_sparse_buffers(const Image *image) {
  const int64_t stride = 1 << 30;
  AttnEmu *emu = create("gfx942:sramecc+:xnack-", 0);
  int *out = attn_emu_alloc(emu, 10 * stride * sizeof *out);
  EXPECT(out && mark(emu, image, out, stride, (uint64_t[]){9, 2}));
  EXPECT(out[9 * stride] == 10 && out[2 * stride] == 3 && out[stride] == 0);
  EXPECT(!mark(emu, image, out, stride, (uint64_t[]){0, 10}));
  EXPECT(attn_emu_owns(emu, out + 10 * stride - 1, 4) && !attn_emu_owns(emu, out + 10 * stride, 1));
  EXPECT(!attn_emu_free(emu, out + 1) && attn_emu_free(emu, out));
  EXPECT(!mark(emu, image, out, stride, NULL) && strstr(attn_emu_error(emu), "outside"));
  EXPECT(!attn_emu_alloc(emu, SIZE_MAX));
  attn_emu_destroy(emu);
}

static void test_options(const Image *image) {
  EXPECT(!create("gfx94", 0));
  AttnEmu *emu = create("gfx950", 0);
  EXPECT(!attn_emu_load(emu, image->bytes, image->size));
  EXPECT(strstr(attn_emu_error(emu), "is for gfx942, and the device is gfx950"));
  attn_emu_destroy(emu);
  for (int skips = 0; skips < 2; skips++) {
    emu = create(NULL, skips ? ATTN_EMU_CHECK_ORDER : 0);
    EXPECT(mark(emu, image, attn_emu_alloc(emu, sizeof(int)), 0, NULL) == skips);
    attn_emu_destroy(emu);
  }
}

// No damage to a file may bring the loader down.
static void test_damage(const Image *image) {
  AttnEmu *emu = create(NULL, 0);
  for (size_t size = 0; size < image->size / 2; size += 61)
    EXPECT(!attn_emu_load(emu, image->bytes, size));
  unsigned refused = 0;
  for (size_t at = 0; at < image->size; at += 7) {
    Image damaged = *image;
    damaged.bytes[at] ^= 0xdb;
    AttnEmuModule *module = attn_emu_load(emu, damaged.bytes, damaged.size);
    refused += !module;
    attn_emu_unload(emu, module);
  }
  EXPECT(refused > 10);
  attn_emu_destroy(emu);
}

int main(int argc, char **argv) {
  static Image image;
  FILE *file = argc == 2 ? fopen(argv[1], "rb") : NULL;
  EXPECT(file);
  image.size = fread(image.bytes, 1, sizeof image.bytes, file);
  EXPECT(fclose(file) == 0);
  test_sparse_buffers(&image);
  test_options(&image);
  test_damage(&image);
  return 0;
}
