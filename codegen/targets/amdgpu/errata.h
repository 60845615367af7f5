// What gfx1250 needs of its code, and LLVM 22 does not give.
#ifndef ATTN_CODEGEN_TARGETS_AMDGPU_ERRATA_H
#define ATTN_CODEGEN_TARGETS_AMDGPU_ERRATA_H

#include "ir/support/support.h"

// A kernel must leave the scalar registers from this one on to errata_mend().
enum { ERRATA_FIRST_SCALAR = 104 };

// Appends LLVM's assembly to `mended`, with the entry sequence, the missing v_nops and long jumps
// that work.
void errata_mend(Text *mended, const char *assembly, size_t size);

#endif
