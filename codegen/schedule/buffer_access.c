#include "codegen/schedule/buffer_access.h"

#include "codegen/schedule/formula.h"
#include "codegen/schedule/problem.h"

enum { MAX_BUFFER_BYTES = 1 << 30 };

// Rows must not overlap, or the end of the buffer would cut the last one short.
static BufferAccess strided_access(const Program *program, const Storage *storage, int tokens) {
  ExprPool *pool = program->exprs;
  const Expr *stride = storage_stride(pool, storage, AXIS_TOKEN), *none = expr_constant(pool, 0);
  int bytes = element_info[storage->type->element].bytes;
  int64_t least = storage->type->dims[AXIS_COLUMN]->max, most = MAX_BUFFER_BYTES / tokens / bytes;
  if (!program->compilation->target->has_buffers || stride->max < least || stride->min > most ||
      !expr_equals(storage_stride(pool, storage, AXIS_COLUMN), 1))
    return (BufferAccess){0};
  bool is_proven = program_keeps_within(program, stride, least, most);
  if (!is_proven) {
    // In 32 bits from here on.
    stride = expr_min(pool, stride, expr_constant(pool, most + 1));
    const Expr *room = expr_min(pool, expr_offset(pool, stride, -least),
                                expr_sub(pool, expr_constant(pool, most), stride));
    stride = expr_select(pool, room, stride, none);
  }
  return (BufferAccess){.stride = expr_scale(pool, stride, bytes), .may_fail = !is_proven};
}

// Where an element lies from the start of its page, if that is the same for all pages of so many
// tokens.
static const Expr *offset_in_page(ExprPool *pool, const Storage *storage, int tokens) {
  enum { WHICH_PAGE = MAX_RANK };
  const Expr *length = expr_constant(pool, tokens);
  const Expr *pages = expr_ceil_div(pool, storage->type->dims[AXIS_TOKEN], length);
  const Expr *start = expr_scale(pool, expr_index(pool, WHICH_PAGE, pages), tokens);
  const Expr *first[AXIS_COUNT] = {[AXIS_TOKEN] = start, [AXIS_COLUMN] = expr_constant(pool, 0)};
  const Expr *any[AXIS_COUNT] = {[AXIS_TOKEN] =
                                     expr_add(pool, start, expr_index(pool, AXIS_TOKEN, length))};
  const Expr *offset = expr_sub(pool, expr_substitute(pool, storage->offset, any, AXIS_COUNT),
                                expr_substitute(pool, storage->offset, first, AXIS_COUNT));
  bool is_same = !offset->has_load && !(offset->indices & ~(1U << AXIS_TOKEN | 1U << AXIS_COLUMN));
  return is_same ? offset : NULL;
}

static BufferAccess paged_access(const Program *program, const Storage *storage, int tokens) {
  ExprPool *pool = program->exprs;
  Storage page = *storage;
  page.offset = offset_in_page(pool, storage, tokens);
  if (!page.offset)
    return (BufferAccess){0};
  BufferAccess access = strided_access(program, &page, tokens);
  const Expr *bytes = expr_scale(pool, page.offset, element_info[storage->type->element].bytes);
  if (!access.stride && bytes->min >= 0 && bytes->max < MAX_BUFFER_BYTES)
    access.in_page = bytes;
  access.page_tokens = access.stride || access.in_page ? tokens : 0;
  return access;
}

Stretch token_stretch(ExprPool *pool, const Storage *storage, int tokens) {
  Stretch stretch = {storage_stride(pool, storage, AXIS_TOKEN), tokens, 1};
  Storage page = *storage;
  for (int length = KEY_GRAIN; expr_equals(stretch.stride, 0) && length >= KEY_GRAIN / 2;
       length /= 2)
    if ((page.offset = offset_in_page(pool, storage, length)))
      stretch = (Stretch){storage_stride(pool, &page, AXIS_TOKEN), length, length};
  stretch.stride = expr_scale(pool, stretch.stride, element_info[storage->type->element].bytes);
  return stretch;
}

BufferAccess proven_access(const Program *program, const Storage *storage, int tokens) {
  BufferAccess access = strided_access(program, storage, tokens);
  return access.may_fail ? (BufferAccess){0} : access;
}

// The shortest pages that will do, since tiles must start at a multiple of them.
BufferAccess streamed_access(const Program *program, const Storage *storage, int tokens,
                             int most_pages) {
  if (storage->formula && !storage->formula->main)
    return (BufferAccess){0};
  if (storage->formula)
    storage = storage->formula->main->storage;
  BufferAccess access = strided_access(program, storage, tokens);
  const Target *target = program->compilation->target;
  if (access.stride || !most_pages)
    return access;
  int shortest = (int)max_i64(tokens / most_pages, KEY_GRAIN / 2);
  for (int length = (int)max_i64(shortest, KEY_GRAIN);
       target->has_buffers && !access.page_tokens && length >= shortest; length /= 2)
    access = paged_access(program, storage, length);
  bool is_scattered = storage->offset->has_load &&
                      expr_equals(storage_stride(program->exprs, storage, AXIS_TOKEN), 0) &&
                      expr_equals(storage_stride(program->exprs, storage, AXIS_COLUMN), 1);
  if (access.page_tokens || !is_scattered || target->driver_compiles ||
      shortest > target->wave_size)
    return access;
  return (BufferAccess){.page_tokens = (int)max_i64(shortest, KEY_GRAIN), .is_scattered = true};
}
