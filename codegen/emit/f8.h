// Floats of 8 bits, in integer arithmetic that any target has.
#ifndef ATTN_CODEGEN_EMIT_F8_H
#define ATTN_CODEGEN_EMIT_F8_H

#include "codegen/emit/emit.h"

// From an i8 to an f32, and back to nearest even.
Val decode_f8(Kernel *k, Element element, Val bits);
Val encode_f8(Kernel *k, Element element, Val value);
// The same as decode_f8(), in fewer instructions where all four bytes are wanted.
Val decode_f8_of_word(Kernel *k, Element element, Val word, int byte);

#endif
