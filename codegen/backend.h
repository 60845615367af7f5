// LLVM and the linker.
#ifndef ATTN_CODEGEN_BACKEND_H
#define ATTN_CODEGEN_BACKEND_H

#include "codegen/resources.h"

#include <llvm-c/Core.h>

// Appends a code object, LLVM IR or assembly to `output`.
bool backend_emit(const Compilation *compilation, AttnEmit emit, Text *output);

// Generates code only to learn what each kernel takes, even past the target's limits. The result is
// that of resources_read().
bool backend_measure(const Compilation *compilation, const Resources **resources);

// Links an object in a folder of its own, which is gone afterwards whatever happens.
bool link_code_object(const Compilation *compilation, const Text *object,
                      LLVMMemoryBufferRef *linked);

// Describes each function for a person, given what its kernels take.
void explain(Text *text, const Compilation *compilation, const Resources *resources);

#endif
