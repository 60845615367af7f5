// What each kernel takes of a compute unit, as its code object records it.
#ifndef ATTN_CODEGEN_RESOURCES_H
#define ATTN_CODEGEN_RESOURCES_H

#include "codegen/program.h"

typedef struct Resources {
  int vector_registers; // of a lane, accumulation registers included
  int scalar_registers;
  int spilled_registers; // vector ones, to scratch memory
  int lds_bytes;
} Resources;

// One for each launch of each program, in order, from the ELF object that LLVM made of them.
const Resources *resources_read(const Compilation *compilation, const char *object);

// Reports the first kernel that has more registers than the target allows.
bool resources_check(const Compilation *compilation, const Resources *resources);

// Cuts off all notes but the first. See assemble() in backend.c.
void keep_first_note(char *object);

#endif
