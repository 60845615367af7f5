// The reference interpreter, as the rest of the compiler sees it. Both calls need a guard.
#ifndef ATTN_IR_INTERPRETER_INTERPRET_H
#define ATTN_IR_INTERPRETER_INTERPRET_H

#include "ir/ir.h"

// The function's run-time sizes for these inputs. Returns NULL after reporting that they do not fit
// its types or requirements.
const int64_t *function_bind_sizes(Arena *arena, const Function *function, const AttnType *inputs);

// How the interpreter reads a function. Zero is as written.
typedef struct Reading {
  bool hides_keys;        // an empty row gives 0, and a hidden key's NaN reaches no row
  bool exact_fill;        // only -inf hides a key
  uint64_t rounding_seed; // if not 0, it draws an error wherever a kernel may round
} Reading;

bool function_interpret(const Function *function, Reading reading, const AttnType *input_types,
                        const void *const *inputs, void *const *results);

#endif
