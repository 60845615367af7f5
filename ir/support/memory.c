// Contexts, arenas, and the way out when memory is exhausted or an invariant fails.
#include "ir/support/context.h"

#include <stdlib.h>
#include <string.h>

#if defined(__SANITIZE_ADDRESS__)
#define SANITIZE_ADDRESS 1
#elif defined(__has_feature)
#define SANITIZE_ADDRESS __has_feature(address_sanitizer)
#else
#define SANITIZE_ADDRESS 0
#endif

enum { FIRST_CHUNK = 4096, LARGEST_CHUNK = 1 << 20, ALIGNMENT = _Alignof(max_align_t) };

typedef struct Chunk {
  struct Chunk *next;
  max_align_t bytes[];
} Chunk;

struct Arena {
  Context *context;
  Arena *older, *newer;
  uint64_t serial;
  Chunk *chunks;
  char *free_bytes;
  size_t free_size, next_chunk_size;
};

static void *default_allocate(size_t size, void *user) {
  (void)user;
  return malloc(size);
}

static void default_release(void *memory, void *user) {
  (void)user;
  free(memory);
}

AttnContext *attn_context_create(const AttnContextOptions *options) {
  Context context = {0};
  if (!read_options(&context, "AttnContextOptions", &context.options, sizeof *options, options))
    return NULL;
  if (!context.options.allocate != !context.options.release) {
    report_error(&context, (Location){0}, "give both 'allocate' and 'release', or neither");
    return NULL;
  }
  if (!context.options.allocate) {
    context.options.allocate = default_allocate;
    context.options.release = default_release;
  }
  Context *created = context.options.allocate(sizeof context, context.options.user);
  if (created)
    *created = context;
  else
    report_error(&context, (Location){0}, "out of memory");
  return created;
}

void attn_context_destroy(AttnContext *context) {
  if (context)
    context->options.release(context, context->options.user);
}

bool read_options(Context *context, const char *name, void *options, size_t size,
                  const void *given) {
  memset(options, 0, size);
  if (!given)
    return true;
  size_t given_size = *(const size_t *)given;
  if (given_size < sizeof given_size)
    return report_error(context, (Location){0}, "set the field 'size' to sizeof(%s)", name);
  memcpy(options, given, given_size < size ? given_size : size);
  for (size_t k = size; k < given_size; k++)
    if (((const char *)given)[k])
      return report_error(context, (Location){0},
                          "%s sets a field that version " ATTN_VERSION " does not have", name);
  return true;
}

_Noreturn void context_out_of_memory(Context *context) {
  longjmp(*context->guard, 1);
}

_Noreturn void context_give_up(Context *context) {
  context->has_given_up = true;
  longjmp(*context->guard, 1);
}

_Noreturn void context_internal_error(Context *context, const char *function, const char *fault) {
  report_error(context, (Location){0}, "internal error: %s() %s", function, fault);
  context_give_up(context);
}

static void *allocate(Context *context, size_t size) {
  void *memory = context->options.allocate(size, context->options.user);
  if (!memory)
    context_out_of_memory(context);
  return memory;
}

Arena *arena_create(Context *context) {
  Arena *arena = allocate(context, sizeof *arena);
  *arena = (Arena){.context = context,
                   .older = context->newest_arena,
                   .serial = context->arenas_created++,
                   .next_chunk_size = FIRST_CHUNK};
  if (arena->older)
    arena->older->newer = arena;
  context->newest_arena = arena;
  return arena;
}

Context *arena_context(const Arena *arena) {
  return arena->context;
}

// Takes the arena off the list of those that a guard may destroy, if it is still there.
static void unlist(Arena *arena) {
  if (arena->older)
    arena->older->newer = arena->newer;
  if (arena->newer)
    arena->newer->older = arena->older;
  if (arena->context->newest_arena == arena)
    arena->context->newest_arena = arena->older;
  arena->older = arena->newer = NULL;
}

void arena_destroy(Arena *arena) {
  if (!arena)
    return;
  Context *context = arena->context;
  unlist(arena);
  for (Chunk *chunk = arena->chunks, *next; chunk; chunk = next) {
    next = chunk->next;
    context->options.release(chunk, context->options.user);
  }
  context->options.release(arena, context->options.user);
}

static char *add_chunk(Arena *arena, size_t size) {
  Chunk *chunk = allocate(arena->context, sizeof *chunk + size);
  chunk->next = arena->chunks;
  arena->chunks = chunk;
  return (char *)chunk->bytes;
}

static void *take_bytes(Arena *arena, size_t count, size_t size) {
  size_t total;
  if (__builtin_mul_overflow(count, size, &total) || total > SIZE_MAX / 4)
    context_out_of_memory(arena->context);
  // The sanitizer sees the ends of an allocation only when it is a chunk of its own.
  if (SANITIZE_ADDRESS || total > arena->next_chunk_size / 4)
    return add_chunk(arena, total);
  total = (total + ALIGNMENT - 1) / ALIGNMENT * ALIGNMENT;
  if (total >= arena->free_size) {
    arena->free_bytes = add_chunk(arena, arena->next_chunk_size);
    arena->free_size = arena->next_chunk_size;
    if (arena->next_chunk_size < LARGEST_CHUNK)
      arena->next_chunk_size *= 2;
  }
  char *bytes = arena->free_bytes;
  arena->free_bytes += total;
  arena->free_size -= total;
  return bytes;
}

void *arena_alloc(Arena *arena, size_t count, size_t size) {
  return memset(take_bytes(arena, count, size), 0, count * size);
}

void *arena_copy(Arena *arena, const void *items, size_t count, size_t size) {
  void *copy = take_bytes(arena, count, size);
  return count && size ? memcpy(copy, items, count * size) : copy;
}

void *arena_grow(Arena *arena, void *items, size_t count, size_t *capacity, size_t size) {
  if (count < *capacity)
    return items;
  size_t wanted = count ? 2 * count : 4;
  void *moved = arena_alloc(arena, wanted, size);
  *capacity = wanted;
  return count ? memcpy(moved, items, count * size) : moved;
}

bool context_guard(Context *context, bool (*body)(Arena *scratch, void *data), void *data) {
  jmp_buf guard;
  jmp_buf *const outer = context->guard;
  const uint64_t first_serial = context->arenas_created;
  context->guard = &guard;
  if (setjmp(guard)) {
    context->guard = outer;
    while (context->newest_arena && context->newest_arena->serial >= first_serial)
      arena_destroy(context->newest_arena);
    if (!context->has_given_up)
      report_error(context, (Location){0}, "out of memory");
    context->has_given_up = false;
    return false;
  }
  Arena *scratch = arena_create(context);
  bool succeeded = body(scratch, data);
  arena_destroy(scratch);
  // What is left is the caller's, who may be the host in a callback under an outer guard.
  while (context->newest_arena && context->newest_arena->serial >= first_serial)
    unlist(context->newest_arena);
  context->guard = outer;
  return succeeded;
}
