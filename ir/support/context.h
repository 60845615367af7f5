// The context's fields, for the files that implement support.h.
#ifndef ATTN_IR_SUPPORT_CONTEXT_H
#define ATTN_IR_SUPPORT_CONTEXT_H

#include "ir/support/support.h"
#include <attn/ir.h>

#include <setjmp.h>

struct AttnContext {
  AttnContextOptions options;
  jmp_buf *guard;      // the innermost one
  Arena *newest_arena; // of the list of those that open guards have created
  uint64_t arenas_created;
  bool has_given_up; // on the way to the guard
};

#endif
