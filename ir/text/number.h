// Single elements to and from text, bit for bit, whatever the host's locale is.
#ifndef ATTN_IR_TEXT_NUMBER_H
#define ATTN_IR_TEXT_NUMBER_H

#include "ir/ir.h"
#include "ir/text/lexer.h"

// Steps over a literal, if there is one, for when its type is not known yet.
bool accept_number(Lexer *lexer);
// Reads a literal into the element's bytes. For a float, a hex integer is its bit pattern.
bool parse_number_bits(Lexer *lexer, Element element, void *bytes);
bool parse_number(Lexer *lexer, Element element, Scalar *number);

// A float gets the fewest digits that read back as the same value.
void print_number(Text *text, Element element, Scalar number);
void print_element(Text *text, Element element, const void *data, int64_t position);

#endif
