// LLVM and the linker.
#ifndef ATTN_CODEGEN_BACKEND_H
#define ATTN_CODEGEN_BACKEND_H

#include "codegen/program.h"

#include <llvm-c/Core.h>

// Appends a code object, LLVM IR or assembly to `output`.
bool backend_emit(const Compilation *compilation, AttnEmit emit, Text *output);

// Links an object in a folder of its own, which is gone afterwards whatever happens.
bool link_code_object(const Compilation *compilation, LLVMMemoryBufferRef object,
                      LLVMMemoryBufferRef *linked);

// Describes each function for a person, given the assembly of its kernels.
void explain(Text *text, const Compilation *compilation, const char *assembly);

#endif
