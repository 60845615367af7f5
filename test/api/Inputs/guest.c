// The library as a guest in a host's process: api-guest CHECK FILE [COUNT].
#include "harness.h"

#include <attn/compile.h>
#include <attn/passes.h>

#include <dirent.h>
#include <pthread.h>
#include <signal.h>
#include <sys/resource.h>

enum { THREADS = 4, INPUT_BYTES = 1024 };

typedef struct Host {
  long allocations, live, failing; // `failing` is the number of the one that fails, from 1
  int errors;
  char last_error[256];
} Host;

static const char *graph;

static void *allocate(size_t size, void *user) {
  Host *host = user;
  if (++host->allocations == host->failing)
    return NULL;
  host->live++;
  return malloc(size ? size : 1);
}

static void release(void *memory, void *user) {
  ((Host *)user)->live--;
  free(memory);
}

static void note_error(const AttnDiagnostic *diagnostic, void *user) {
  Host *host = user;
  if (diagnostic->severity != ATTN_SEVERITY_ERROR)
    return;
  host->errors++;
  (void)snprintf(host->last_error, sizeof host->last_error, "%s", diagnostic->message);
}

static AttnContext *context_for(Host *host) {
  return attn_context_create(
      &(AttnContextOptions){sizeof(AttnContextOptions), note_error, host, allocate, release});
}

static bool compile(AttnContext *context, const char *linker, AttnWriteFn write, void *user) {
  AttnModule *module = attn_module_parse(context, "graph.ir", graph, strlen(graph));
  AttnCompileOptions options = {.size = sizeof options, .linker = linker};
  bool is_compiled = attn_compile(module, &options, ATTN_EMIT_HSACO, write, user);
  attn_module_destroy(module);
  return is_compiled;
}

static int open_file_count(void) {
  DIR *folder = opendir("/proc/self/fd");
  int count = 0;
  EXPECT(folder);
  while (folder && readdir(folder))
    count++;
  EXPECT(folder && closedir(folder) == 0);
  return count;
}

static void *compile_in_own_context(void *hash) {
  Host host = {0};
  AttnContext *context = context_for(&host);
  EXPECT(compile(context, NULL, write_hash, hash));
  attn_context_destroy(context);
  EXPECT(host.live == 0);
  return NULL;
}

// The threads come first, so that they also race to set LLVM up.
static void check_threads(void) {
  pthread_t threads[THREADS];
  uint64_t hashes[THREADS] = {0}, alone = 0;
  for (int k = 0; k < THREADS; k++)
    EXPECT(pthread_create(&threads[k], NULL, compile_in_own_context, &hashes[k]) == 0);
  for (int k = 0; k < THREADS; k++)
    EXPECT(pthread_join(threads[k], NULL) == 0);
  compile_in_own_context(&alone);
  for (int k = 0; k < THREADS; k++)
    EXPECT(alone && hashes[k] == alone);
}

// LLVM's memory is left to the leak sanitizer.
static void check_repeats(long count) {
  Host host = {0};
  AttnContext *context = context_for(&host);
  uint64_t first = 0;
  EXPECT(compile(context, NULL, write_hash, &first));
  for (long k = 1; k < count; k++) {
    uint64_t hash = 0;
    EXPECT(compile(context, NULL, write_hash, &hash) && hash == first && host.live == 1);
  }
  attn_context_destroy(context);
}

static bool build_and_interpret(AttnContext *context) {
  AttnModule *module = attn_module_create(context);
  AttnAttentionDesc desc = {.size = sizeof desc, .element = ATTN_F16, .mask = "b:1,0"};
  desc.batch = desc.heads = desc.queries = desc.keys = desc.head_dim = 4;
  AttnFunction *attention = attn_build_attention(module, &desc);
  AttnType type = {ATTN_F16, 4, {4, 4, 4, 4}};
  AttnFunction *f = attention ? attn_function_create(module, "negate") : NULL;
  AttnValue *x = attn_build_input(f, &type, NULL), *y = attn_build_op(f, "neg", &x, 1, NULL);
  char zeros[INPUT_BYTES] = {0}, result[INPUT_BYTES];
  bool succeeded =
      attn_build_return(f, &y, 1) &&
      attn_function_reference(attention, NULL, (AttnType[]){type, type, type},
                              (const void *[]){zeros, zeros, zeros}, (void *[]){result});
  attn_module_destroy(module);
  return succeeded;
}

static bool clone_and_print(AttnContext *context) {
  AttnModule *module = attn_module_parse(context, "graph.ir", graph, strlen(graph));
  AttnModule *clone = attn_module_clone(module);
  bool succeeded =
      attn_module_run_passes(clone, NULL) && attn_module_print(clone, write_hash, &(uint64_t){0});
  attn_module_destroy(clone);
  attn_module_destroy(module);
  return succeeded;
}

static bool compile_to_hash(AttnContext *context) {
  return compile(context, NULL, write_hash, &(uint64_t){0});
}

// Fails each allocation of the job in turn, until the job needs no more.
static void check_allocations(bool (*job)(AttnContext *)) {
  for (long failing = 1;; failing++) {
    Host host = {.failing = failing};
    AttnContext *context = context_for(&host);
    bool succeeded = context && job(context);
    attn_context_destroy(context);
    EXPECT(host.live == 0);
    EXPECT(succeeded == (host.allocations < failing));
    if (succeeded) {
      printf("failed each of %ld allocations\n", host.allocations);
      return;
    }
    EXPECT(host.errors == 1 && !strcmp(host.last_error, "out of memory"));
  }
}

static bool refuse_bytes(const void *bytes, size_t size, void *user) {
  (void)bytes, (void)size, (void)user;
  return false;
}

static void expect_failure(AttnContext *context, Host *host, const char *linker,
                           AttnWriteFn write) {
  uint64_t hash = 0;
  host->errors = 0;
  EXPECT(!compile(context, linker, write, &hash) && host->errors && !hash && host->live == 1);
  printf("%s\n", host->last_error);
}

static void check_surroundings(void) {
  Host host = {0};
  AttnContext *context = context_for(&host);
  expect_failure(context, &host, "/nonexistent/ld.lld", write_hash);
  expect_failure(context, &host, "/bin/false", write_hash);
  expect_failure(context, &host, NULL, refuse_bytes);

  // A limit on file size stands in for a full disk.
  struct rlimit usual;
  EXPECT(signal(SIGXFSZ, SIG_IGN) != SIG_ERR && getrlimit(RLIMIT_FSIZE, &usual) == 0);
  EXPECT(setrlimit(RLIMIT_FSIZE, &(struct rlimit){512, usual.rlim_max}) == 0);
  expect_failure(context, &host, NULL, write_hash);
  EXPECT(setrlimit(RLIMIT_FSIZE, &usual) == 0);

  EXPECT(compile_to_hash(context));
  attn_context_destroy(context);
}

int main(int argc, char **argv) {
  EXPECT(argc >= 3);
  char *text = read_file(argv[2]);
  graph = text;
  int open_files = open_file_count();
  if (!strcmp(argv[1], "threads")) {
    check_threads();
  } else if (!strcmp(argv[1], "repeats")) {
    EXPECT(argc == 4);
    check_repeats(strtol(argv[3], NULL, 10));
  } else if (!strcmp(argv[1], "allocations")) {
    check_allocations(build_and_interpret);
    check_allocations(clone_and_print);
    check_allocations(compile_to_hash);
  } else {
    EXPECT(!strcmp(argv[1], "surroundings"));
    check_surroundings();
  }
  EXPECT(open_file_count() == open_files);
  free(text);
}
