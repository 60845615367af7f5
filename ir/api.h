// What the public calls are made of, for other parts that add public calls. All need a guard.
#ifndef ATTN_IR_API_H
#define ATTN_IR_API_H

#include "ir/ir.h"
#include <attn/ir.h>

AttnType public_type(const Type *type);
bool module_verify(const Module *module);
// The copy shares nothing with the original but its context, and its values keep their ids.
Module *module_clone(const Module *module);

// The function's run-time sizes for these inputs. Returns NULL after reporting that they do not fit
// its types or requirements.
const int64_t *function_bind_sizes(Arena *arena, const Function *function, const AttnType *inputs);

#endif
