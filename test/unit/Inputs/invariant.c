#include "ir/expr/expr.h"
#include "test/api/Inputs/harness.h"

static void *allocate(size_t size, void *live_blocks) {
  ++*(int *)live_blocks;
  return malloc(size);
}

static void release(void *memory, void *live_blocks) {
  --*(int *)live_blocks;
  free(memory);
}

static bool build_index(Arena *scratch, void *number) {
  Arena *arena = arena_create(arena_context(scratch));
  ExprPool *pool = expr_pool_create(arena);
  expr_index(pool, *(int *)number, expr_constant(pool, 8));
  arena_destroy(arena);
  return true;
}

static bool fall_through(Arena *scratch, void *data) {
  (void)data;
  UNREACHABLE(arena_context(scratch));
}

// As when the host calls the library from a callback: only the inner call fails.
static bool outlive_inner_failure(Arena *scratch, void *data) {
  const char *kept = arena_format(scratch, "kept");
  return !context_guard(arena_context(scratch), fall_through, data) && !strcmp(kept, "kept");
}

static bool exhaust_memory(Arena *scratch, void *data) {
  (void)data;
  return arena_alloc(scratch, SIZE_MAX, 2) != NULL;
}

int main(void) {
  int live_blocks = 0;
  AttnContextOptions options = {sizeof options, print_diagnostic, &live_blocks, allocate, release};
  Context *context = attn_context_create(&options);
  EXPECT(!context_guard(context, build_index, &(int){EXPR_MAX_INDICES}));
  EXPECT(live_blocks == 1);
  EXPECT(context_guard(context, build_index, &(int){EXPR_MAX_INDICES - 1}));
  EXPECT(!context_guard(context, fall_through, NULL));
  EXPECT(context_guard(context, outlive_inner_failure, NULL));
  EXPECT(!context_guard(context, exhaust_memory, NULL));
  attn_context_destroy(context);
  EXPECT(live_blocks == 0);
  puts("the host is still here");
  return EXIT_SUCCESS;
}
