// The passes, as the rest of the compiler sees them. They know no target.
#ifndef ATTN_PASSES_PASSES_H
#define ATTN_PASSES_PASSES_H

#include "ir/ir.h"

// Runs the whole pipeline under its own context_guard(). Running it again changes nothing.
//
// Afterwards a function's body holds only
// - attentions and maps;
// - constants that they read;
// - an attn.view of an argument, constant or kernel result, as an attention's Q, K or V;
// - reshapes and transposes that carry an otherwise unused attention result to a function result.
// Loads and packed starts name only arguments, constants and kernel results. A function's results
// are distinct, and each is a kernel's result or such a chain.
bool passes_run_default(Module *module, bool exact_fill);
bool passes_fuse_for_gradient(Module *module);

// Fuses, and puts each function's gradient in its place: see AttnCompileOptions. Needs a guard.
bool passes_differentiate(Module *module, Arena *scratch, bool wants_bias);

// An entry for each value of a function, zero at first. Start with {.arena = arena}. A pointer to
// an entry lasts until a value newer than the table is looked up.
typedef struct ValueTable {
  Arena *arena;
  char *entries;
  size_t capacity;
} ValueTable;

void *value_table_entry(ValueTable *table, const Value *value, size_t size);
#define VALUE_ENTRY(table, type, value) ((type *)value_table_entry(table, value, sizeof(type)))

// One pass over one function.
typedef struct Pass {
  Function *function;
  Module *module;
  Arena *scratch;
  bool exact_fill;      // only -inf hides a key
  bool is_for_gradient; // views are merged only where a gradient can go back through the result
  ValueTable stamps;    // for block_sweep()
  uint32_t last_stamp;
  int64_t evaluated_steps; // spent on constants
} Pass;

void canonicalize(Pass *pass);
void fuse_attention(Pass *pass);
void match_masks(Pass *pass);
void make_plain_kernels(Pass *pass);

#endif
