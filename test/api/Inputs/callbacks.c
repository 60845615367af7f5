// Modules that the host makes inside a callback are its own, even if the call around it then fails.
#include "harness.h"

#include <attn/compile.h>
#include <attn/passes.h>
#include <attn/variants.h>

static const char small[] = "func.func @f(%x: tensor<4xf32>) { %y = attn.exp %x return %y }";
// The last pass sums this softmax in f32, which passes the limit on a tensor's size.
static const char huge[] = "func.func @f(%x: tensor<1500000000x1500000000xf16>) {"
                           "  %p = attn.softmax %x return %p }";

typedef struct Host {
  AttnContext *context;
  AttnModule *original, *made[64];
  size_t made_count;
  long live_blocks;
} Host;

static void *allocate(size_t size, void *host) {
  ((Host *)host)->live_blocks++;
  return malloc(size);
}

static void release(void *memory, void *host) {
  ((Host *)host)->live_blocks--;
  free(memory);
}

static AttnModule *parse(const Host *host, const char *text) {
  return attn_module_parse(host->context, "f.ir", text, strlen(text));
}

static void keep(Host *host, AttnModule *module) {
  EXPECT(module && host->made_count < COUNT_OF(host->made));
  host->made[host->made_count++] = module;
}

// One module by each call that gives one.
static void make_modules(Host *host) {
  keep(host, attn_module_create(host->context));
  keep(host, parse(host, small));
  keep(host, attn_module_clone(host->original));
  keep(host, attn_variant_create(host->context, "fmha_bwd_dqdkdv_fp16_d64_batch_det"));
}

static void on_diagnostic(const AttnDiagnostic *diagnostic, void *host) {
  if (diagnostic->severity == ATTN_SEVERITY_ERROR)
    make_modules(host);
}

static bool after_pass(const AttnModule *module, const char *pass, void *host) {
  (void)pass;
  keep(host, attn_module_clone(module));
  make_modules(host);
  return true;
}

static bool refuse_output(const void *bytes, size_t size, void *host) {
  (void)bytes, (void)size;
  make_modules(host);
  return false;
}

// Each module still holds its memory, and prints.
static void use_and_destroy(Host *host, size_t expected_count) {
  EXPECT(host->made_count == expected_count);
  while (host->made_count) {
    AttnModule *module = host->made[--host->made_count];
    long before = host->live_blocks;
    EXPECT(attn_module_print(module, write_hash, &(uint64_t){0}));
    attn_module_destroy(module);
    EXPECT(host->live_blocks < before);
  }
}

int main(void) {
  enum { EACH_TIME = 4 };
  Host host = {0};
  host.context = attn_context_create(&(AttnContextOptions){.size = sizeof(AttnContextOptions),
                                                           .on_diagnostic = on_diagnostic,
                                                           .user = &host,
                                                           .allocate = allocate,
                                                           .release = release});
  host.original = parse(&host, small);

  AttnModule *module = parse(&host, huge);
  AttnPassOptions options = {.size = sizeof options, .after_pass = after_pass, .user = &host};
  EXPECT(module && !attn_module_run_passes(module, &options));
  attn_module_destroy(module);
  use_and_destroy(&host, (attn_pass_count() - 1) * (1 + EACH_TIME) + EACH_TIME);

  module = parse(&host, huge);
  EXPECT(module && !attn_compile(module, NULL, ATTN_EMIT_PLAN, refuse_output, &host));
  attn_module_destroy(module);
  use_and_destroy(&host, EACH_TIME);

  module = parse(&host, small);
  EXPECT(module && !attn_compile(module, NULL, ATTN_EMIT_PLAN, refuse_output, &host));
  attn_module_destroy(module);
  use_and_destroy(&host, (size_t)2 * EACH_TIME);

  attn_module_destroy(host.original);
  attn_context_destroy(host.context);
  EXPECT(host.live_blocks == 0);
}
