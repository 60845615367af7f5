// Modules to and from text. Both calls need a context_guard().
#ifndef ATTN_IR_TEXT_TEXT_H
#define ATTN_IR_TEXT_TEXT_H

#include "ir/ir.h"

typedef struct Parser Parser;

// Reads the attn dialect, and the ops that add_dialects() adds with parser_add_op(). The module
// keeps its own copy of the source. Returns NULL after reporting an error.
Module *parse_module(Context *context, const Source *source, void (*add_dialects)(Parser *p));

// Writes text that parses back to the same module.
void print_module(Text *text, const Module *module);

#endif
