// What <attn/emulator.h> offers beyond attn-run. Takes the code objects of kernels.c for gfx942
// and gfx1250, and one of attn-opt's for gfx1250.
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

typedef struct Warnings {
  int count;
  char last[1024];
} Warnings;

static void record(const char *message, void *user) {
  Warnings *warnings = user;
  warnings->count++;
  (void)snprintf(warnings->last, sizeof warnings->last, "%s", message);
}

// Every argument is zero, but for the first.
static bool launch_once(AttnEmu *emu, const AttnEmuKernel *kernel, uint32_t block) {
  void *arguments[16] = {attn_emu_alloc(emu, sizeof(int))};
  return attn_emu_launch(emu, kernel,
                         &(AttnEmuLaunch){.size = sizeof(AttnEmuLaunch),
                                          .grid = {1, 1, 1},
                                          .block = {block, 1, 1},
                                          .kernarg = (const void *)arguments,
                                          .kernarg_bytes = sizeof arguments});
}

static void test_warnings(const Image *unpadded) {
  Warnings warnings = {0};
  AttnEmuOptions options = {.size = sizeof options, .on_warning = record, .user = &warnings};
  AttnEmu *emu = attn_emu_create(&options);
  const AttnEmuKernel *kernel =
      attn_emu_find_kernel(attn_emu_load(emu, unpadded->bytes, unpadded->size), "mark");
  EXPECT(launch_once(emu, kernel, 1) && launch_once(emu, kernel, 1) && !*attn_emu_error(emu));
  EXPECT(warnings.count == 1 && strstr(warnings.last, "lacks the entry sequence"));
  attn_emu_destroy(emu);

  options.strict_wait_states = true;
  emu = attn_emu_create(&options);
  int *out = attn_emu_alloc(emu, 10 * sizeof *out);
  EXPECT(!mark(emu, unpadded, out, 1, NULL) && strcmp(attn_emu_error(emu), warnings.last) == 0);
  attn_emu_destroy(emu);

  // The options of release 0.1.0 end before the new ones.
  options.size = offsetof(AttnEmuOptions, strict_wait_states);
  emu = attn_emu_create(&options);
  out = attn_emu_alloc(emu, 10 * sizeof *out);
  EXPECT(mark(emu, unpadded, out, 1, NULL) && out[9] == 10 && warnings.count == 1);
  attn_emu_destroy(emu);
}

static void test_our_code_is_strict(Image *ours) {
  const uint32_t v_nop = 0x7e000000, s_nop = 0xbf800000;
  for (size_t at = 0; at < ours->size; at += sizeof v_nop)
    if (memcmp(ours->bytes + at, &v_nop, sizeof v_nop) == 0)
      memcpy(ours->bytes + at, &s_nop, sizeof s_nop);
  AttnEmu *emu = attn_emu_create(NULL);
  const AttnEmuKernel *kernel = attn_emu_kernel_at(attn_emu_load(emu, ours->bytes, ours->size), 0);
  for (int attempt = 0; attempt < 2; attempt++)
    EXPECT(!launch_once(emu, kernel, kernel->max_block_size) &&
           strstr(attn_emu_error(emu), "too early"));
  attn_emu_destroy(emu);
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

static void read_image(Image *image, const char *path) {
  FILE *file = fopen(path, "rb");
  EXPECT(file);
  image->size = fread(image->bytes, 1, sizeof image->bytes, file);
  EXPECT(fclose(file) == 0);
}

int main(int argc, char **argv) {
  static Image image, unpadded, ours;
  EXPECT(argc == 4);
  read_image(&image, argv[1]);
  read_image(&unpadded, argv[2]);
  read_image(&ours, argv[3]);
  test_sparse_buffers(&image);
  test_options(&image);
  test_warnings(&unpadded);
  test_our_code_is_strict(&ours);
  test_damage(&image);
  test_damage(&ours);
  return 0;
}
