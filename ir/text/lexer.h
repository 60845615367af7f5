// Reads words, numbers, strings and marks on demand, because in `2x8xf16` or `%i % 4` only the
// grammar knows where a token ends. Between calls the cursor rests on the start of a token.
//
// accept_* returns whether the token was there. expect_* reports an error when it was not.
#ifndef ATTN_IR_TEXT_LEXER_H
#define ATTN_IR_TEXT_LEXER_H

#include "ir/support/support.h"

// Of brackets, modules and expressions alike.
enum { MAX_NESTING = 256 };

// The source's text ends in a NUL. A copy of a lexer is a bookmark.
typedef struct Lexer {
  Context *context;
  const Source *source;
  const char *at;
} Lexer;

typedef struct Span {
  const char *text;
  size_t size;
} Span;

// The arguments of "%.*s". Messages quote the start of a long name.
#define SPAN_FORMAT(span) (int)((span).size < 80 ? (span).size : 80), (span).text

bool span_is(Span span, const char *text);

Lexer lexer_start(Context *context, const Source *source);
// Moves the cursor to the first token at or after `at`.
void lexer_move(Lexer *lexer, const char *at);
Location lexer_location(const Lexer *lexer);
bool lexer_at_end(const Lexer *lexer);

#define LEXER_ERROR(lexer, ...)                                                                    \
  (report_error((lexer)->context, lexer_location(lexer), __VA_ARGS__), false)
// Reports "expected WHAT, found ...".
void report_expected(const Lexer *lexer, const char *what);
static inline bool expected(const Lexer *lexer, const char *what) {
  report_expected(lexer, what);
  return false;
}

static inline bool is_digit(char c) {
  return c >= '0' && c <= '9';
}
// -1 when it is none.
int hex_digit_value(char c);

bool accept_mark(Lexer *lexer, const char *mark);
bool expect_mark(Lexer *lexer, const char *mark);
// The bare identifier at the cursor, which may be empty.
Span peek_word(const Lexer *lexer);
bool accept_word(Lexer *lexer, const char *word);
bool expect_word(Lexer *lexer, const char *word);
// A sigil and what follows it, such as %arg0 or #loc1. In an expression, a dash ends the name.
Span peek_name(const Lexer *lexer, bool in_expression);
bool expect_name(Lexer *lexer, char sigil, Span *name);
// The text between the quotes, with its escapes as written.
bool expect_string(Lexer *lexer, Span *string);
// A bare identifier or a string.
bool expect_key(Lexer *lexer, Span *key);
// A string with its escapes decoded. It may not hold a NUL.
bool expect_text(Lexer *lexer, Arena *arena, const char **text);

typedef struct Integer {
  uint64_t magnitude;
  bool is_negative, is_hex;
} Integer;

bool expect_magnitude(Lexer *lexer, Integer *integer);
bool expect_integer(Lexer *lexer, int64_t *number);

// Skips a bracket, its contents and its partner.
bool skip_group(Lexer *lexer);
// Skips to the next comma or closing bracket at this depth.
bool skip_item(Lexer *lexer);
// Skips to the mark, outside strings and comments, or to the end.
void skip_to_mark(Lexer *lexer, const char *mark);

// Drives a list whose opening bracket has been read, or a bare one when `close` is NULL:
//   List list = list_until(lexer, "]");
//   while (list_next(&list)) { read an item }
//   return list.ok;
typedef struct List {
  Lexer *lexer;
  const char *close;
  size_t count; // items begun
  bool ok;
} List;

static inline List list_until(Lexer *lexer, const char *close) {
  return (List){.lexer = lexer, .close = close, .ok = true};
}
// Reads the opening bracket too.
List list_between(Lexer *lexer, const char *open, const char *close);
bool list_next(List *list);

#endif
