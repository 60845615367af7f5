// The processors of every vendor.
#ifndef ATTN_CODEGEN_TARGETS_TARGETS_H
#define ATTN_CODEGEN_TARGETS_TARGETS_H

#include "codegen/schedule/target.h"

// Takes a processor, or a target ID with its features, with or without the vendor's triple.
bool target_parse(Context *context, Arena *arena, const char *text, TargetId *id);
const char *default_target_name(void);
// Sets up LLVM for every vendor. Only the first call does anything.
void targets_initialize(void);

#endif
