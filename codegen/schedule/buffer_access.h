// Whether a range-checked buffer can serve the tiles of a tensor [batch, head, token, column].
#ifndef ATTN_CODEGEN_SCHEDULE_BUFFER_ACCESS_H
#define ATTN_CODEGEN_SCHEDULE_BUFFER_ACCESS_H

#include "codegen/schedule/program.h"

// A range of keys starts a multiple of this after its bound does, however the work is divided.
enum { KEY_GRAIN = 16 };

// With neither `stride` nor `page_tokens`, each load needs an address of its own.
typedef struct BufferAccess {
  // Bytes from one token to the next, where columns are adjacent.
  const Expr *stride;
  bool may_fail; // `stride` is 0 at a launch whose own is too long or too short for a buffer
  // 0, or so many tokens, from a multiple of it, lie together wherever a table puts them.
  int page_tokens;
  // For a page that has no `stride`, an element's bytes from its start, by its token and column.
  const Expr *in_page;
  // No buffer serves, but each token's columns are adjacent, so one address will do for them. A
  // page is then just the tokens that a wave looks up.
  bool is_scattered;
} BufferAccess;

// Only a stride that is known to suit a buffer.
BufferAccess proven_access(const Program *program, const Storage *storage, int tokens);
// Any stride, or up to `most_pages` pages to a tile. Of a computed tensor, for its main source.
BufferAccess streamed_access(const Program *program, const Storage *storage, int tokens,
                             int most_pages);

// Without buffers: so many tokens of a tile lie evenly, if it starts at a multiple of `alignment`.
typedef struct Stretch {
  const Expr *stride; // in bytes; 0 if they do not
  int tokens, alignment;
} Stretch;

Stretch token_stretch(ExprPool *pool, const Storage *storage, int tokens);

#endif
