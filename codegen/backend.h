// LLVM and the linker.
#ifndef ATTN_CODEGEN_BACKEND_H
#define ATTN_CODEGEN_BACKEND_H

#include "codegen/schedule/program.h"

// Appends a code object, LLVM IR or assembly to `output`.
bool backend_emit(const Compilation *compilation, AttnEmit emit, Text *output);

// Generates code only to learn what each kernel takes, even past the target's limits. There is one
// for each launch of each program, in order.
bool backend_measure(const Compilation *compilation, const Resources **resources);

// Describes each function for a person, given what its kernels take.
void explain(Text *text, const Compilation *compilation, const Resources *resources);

#endif
