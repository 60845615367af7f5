#include "ir/text/lexer.h"

#include <stdio.h>
#include <string.h>

static const char byte_order_mark[] = "\xEF\xBB\xBF";

static bool is_letter(char c) {
  return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || c == '_';
}

static bool is_word_character(char c) {
  return is_letter(c) || is_digit(c) || c == '.' || c == '$';
}

int hex_digit_value(char c) {
  if (is_digit(c))
    return c - '0';
  int lower = c | 0x20;
  return lower >= 'a' && lower <= 'f' ? lower - 'a' + 10 : -1;
}

// The length of the prefix when the text starts with it, and otherwise 0.
static size_t match(const char *text, const char *prefix) {
  size_t size = 0;
  for (; prefix[size]; size++)
    if (text[size] != prefix[size])
      return 0;
  return size;
}

bool span_is(Span span, const char *text) {
  size_t k = 0;
  while (k < span.size && span.text[k] == text[k])
    k++;
  return k == span.size && !text[k];
}

void lexer_move(Lexer *lexer, const char *at) {
  for (;;) {
    if (*at == ' ' || (*at >= '\t' && *at <= '\r'))
      at++;
    else if (match(at, "//"))
      at += strcspn(at, "\r\n");
    else if (match(at, byte_order_mark))
      at += sizeof byte_order_mark - 1;
    else
      break;
  }
  lexer->at = at;
}

Lexer lexer_start(Context *context, const Source *source) {
  Lexer lexer = {.context = context, .source = source};
  lexer_move(&lexer, source->text);
  return lexer;
}

Location lexer_location(const Lexer *lexer) {
  return (Location){lexer->source, (size_t)(lexer->at - lexer->source->text)};
}

bool lexer_at_end(const Lexer *lexer) {
  return lexer->at == lexer->source->text + lexer->source->size;
}

// What an editor does not show, as a remark on the byte at `at`; or "".
static const char *invisible_cause(const char *at) {
  if (match(at, "\x1B["))
    return " (a terminal's colour code)";
  if (match(at, "\xC2\xA0"))
    return " (a no-break space)";
  if (match(at, "\xFF\xFE") || match(at, "\xFE\xFF"))
    return " (UTF-16: save the file as UTF-8)";
  return "";
}

void report_expected(const Lexer *lexer, const char *what) {
  Location location = lexer_location(lexer);
  unsigned char first = (unsigned char)*lexer->at;
  if (lexer_at_end(lexer)) {
    report_error(lexer->context, location, "expected %s, found the end of the input", what);
  } else if (first < ' ' || first > '~') {
    report_error(lexer->context, location, "expected %s, found byte 0x%02X%s", what, first,
                 invisible_cause(lexer->at));
  } else {
    bool starts_name = is_word_character(*lexer->at) || strchr("%@#!^", first);
    Span found = starts_name ? peek_name(lexer, false) : (Span){lexer->at, 1};
    report_error(lexer->context, location, "expected %s, found '%.*s'", what, SPAN_FORMAT(found));
  }
}

static bool expected_quoted(const Lexer *lexer, const char *token) {
  char what[64];
  (void)snprintf(what, sizeof what, "'%s'", token);
  return expected(lexer, what);
}

bool accept_mark(Lexer *lexer, const char *mark) {
  size_t size = match(lexer->at, mark);
  if (size)
    lexer_move(lexer, lexer->at + size);
  return size != 0;
}

bool expect_mark(Lexer *lexer, const char *mark) {
  return accept_mark(lexer, mark) || expected_quoted(lexer, mark);
}

Span peek_word(const Lexer *lexer) {
  Span word = {lexer->at, 0};
  if (is_letter(*word.text))
    while (is_word_character(word.text[word.size]))
      word.size++;
  return word;
}

bool accept_word(Lexer *lexer, const char *word) {
  size_t size = match(lexer->at, word);
  if (!size || is_word_character(lexer->at[size]))
    return false;
  lexer_move(lexer, lexer->at + size);
  return true;
}

bool expect_word(Lexer *lexer, const char *word) {
  return accept_word(lexer, word) || expected_quoted(lexer, word);
}

Span peek_name(const Lexer *lexer, bool in_expression) {
  Span name = {lexer->at, *lexer->at != '\0'};
  while (is_word_character(name.text[name.size]) || (name.text[name.size] == '-' && !in_expression))
    name.size++;
  return name;
}

bool expect_name(Lexer *lexer, char sigil, Span *name) {
  *name = peek_name(lexer, false);
  if (*name->text != sigil || name->size < 2) {
    char what[] = "a name that starts with ' '";
    what[sizeof what - 3] = sigil;
    return expected(lexer, what);
  }
  lexer_move(lexer, name->text + name->size);
  return true;
}

// The closing quote, or the end of the line when there is none.
static const char *string_end(const char *quote) {
  const char *at = quote + 1;
  for (;;) {
    at += strcspn(at, "\"\\\n");
    if (*at != '\\')
      return at;
    at += at[1] ? 2 : 1;
  }
}

bool expect_string(Lexer *lexer, Span *string) {
  if (*lexer->at != '"')
    return expected(lexer, "a string");
  const char *end = string_end(lexer->at);
  if (*end != '"')
    return LEXER_ERROR(lexer, "this string has no closing quote");
  *string = (Span){lexer->at + 1, (size_t)(end - lexer->at - 1)};
  lexer_move(lexer, end + 1);
  return true;
}

bool expect_key(Lexer *lexer, Span *key) {
  if (*lexer->at == '"')
    return expect_string(lexer, key);
  *key = peek_word(lexer);
  if (!key->size)
    return expected(lexer, "a name");
  lexer_move(lexer, key->text + key->size);
  return true;
}

// Decodes what follows a backslash and steps over it. Returns 0 for a bad escape.
static char decode_escape(const char **at) {
  static const char written[] = "nt\"\\", meant[] = "\n\t\"\\";
  const char *simple = strchr(written, **at);
  int high = hex_digit_value(*(*at)++);
  if (simple)
    return meant[simple - written];
  if (high < 0 || hex_digit_value(**at) < 0)
    return 0;
  return (char)(high * 16 + hex_digit_value(*(*at)++));
}

bool expect_text(Lexer *lexer, Arena *arena, const char **text) {
  Lexer start = *lexer;
  Span string;
  if (!expect_string(lexer, &string))
    return false;
  char *out = NEW(arena, char, string.size + 1);
  *text = out;
  for (const char *at = string.text; at < string.text + string.size; out++) {
    *out = *at++;
    if (*out == '\\')
      *out = decode_escape(&at);
    if (!*out)
      return LEXER_ERROR(&start, "this string holds a NUL or an unknown escape");
  }
  return true;
}

bool expect_magnitude(Lexer *lexer, Integer *integer) {
  *integer = (Integer){.is_negative = *lexer->at == '-'};
  const char *at = lexer->at + integer->is_negative;
  if (!is_digit(*at))
    return expected(lexer, "an integer");
  integer->is_hex = match(at, "0x") && hex_digit_value(at[2]) >= 0;
  int base = integer->is_hex ? 16 : 10;
  at += integer->is_hex ? 2 : 0;
  for (int digit; (digit = hex_digit_value(*at)) >= 0 && digit < base; at++)
    if (__builtin_mul_overflow(integer->magnitude, base, &integer->magnitude) ||
        __builtin_add_overflow(integer->magnitude, digit, &integer->magnitude))
      return LEXER_ERROR(lexer, "this integer does not fit in 64 bits");
  if (*at == '.' || *at == 'e' || *at == 'E')
    return expected(lexer, "an integer");
  lexer_move(lexer, at);
  return true;
}

bool expect_integer(Lexer *lexer, int64_t *number) {
  Lexer start = *lexer;
  Integer integer;
  if (!expect_magnitude(lexer, &integer))
    return false;
  if (integer.magnitude > (uint64_t)INT64_MAX + integer.is_negative)
    return LEXER_ERROR(&start, "this integer does not fit in 64 bits");
  *number = (int64_t)(integer.is_negative ? -integer.magnitude : integer.magnitude);
  return true;
}

static char partner_of(char open) {
  switch (open) {
  case '(': return ')';
  case '[': return ']';
  case '{': return '}';
  case '<': return '>';
  default: return 0;
  }
}

static bool is_closing(char c) {
  return c == ')' || c == ']' || c == '}' || c == '>';
}

// Steps over a string, an arrow, a comparison, or one character and any plain ones after it.
static bool skip_piece(Lexer *lexer) {
  const char *at = lexer->at;
  if (*at == '"')
    return expect_string(lexer, &(Span){0});
  at += match(at, "->") || match(at, "<=") || match(at, ">=") ? 2 : 1;
  while (is_word_character(*at))
    at++;
  lexer_move(lexer, at);
  return true;
}

// Whether the cursor is on a bracket and not on the `<=` or `>=` of an affine set.
static bool is_bracket(const char *at) {
  return !((*at == '<' || *at == '>') && at[1] == '=');
}

bool skip_group(Lexer *lexer) {
  char partners[MAX_NESTING];
  int depth = 0;
  if (!partner_of(*lexer->at) || !is_bracket(lexer->at))
    return expected(lexer, "an opening bracket");
  do {
    char c = is_bracket(lexer->at) ? *lexer->at : ' ';
    if (partner_of(c)) {
      if (depth == MAX_NESTING)
        return LEXER_ERROR(lexer, "brackets nest more than %d deep", MAX_NESTING);
      partners[depth++] = partner_of(c);
    } else if (depth && (!c || is_closing(c))) {
      if (c != partners[--depth])
        return expected_quoted(lexer, (char[]){partners[depth], 0});
      lexer_move(lexer, lexer->at + 1);
      continue;
    }
    if (!skip_piece(lexer))
      return false;
  } while (depth);
  return true;
}

bool skip_item(Lexer *lexer) {
  while (*lexer->at && *lexer->at != ',' && !is_closing(*lexer->at))
    if (!(partner_of(*lexer->at) ? skip_group(lexer) : skip_piece(lexer)))
      return false;
  return true;
}

void skip_to_mark(Lexer *lexer, const char *mark) {
  while (*lexer->at && !match(lexer->at, mark)) {
    const char *last = *lexer->at == '"' ? string_end(lexer->at) : lexer->at;
    lexer_move(lexer, *last ? last + 1 : last);
  }
}

List list_between(Lexer *lexer, const char *open, const char *close) {
  List list = list_until(lexer, close);
  list.ok = expect_mark(lexer, open);
  return list;
}

bool list_next(List *list) {
  if (!list->ok || (list->close && accept_mark(list->lexer, list->close)))
    return false;
  if (list->count && !accept_mark(list->lexer, ",")) {
    if (list->close) {
      char what[32];
      (void)snprintf(what, sizeof what, "',' or '%s'", list->close);
      list->ok = expected(list->lexer, what);
    }
    return false;
  }
  list->count++;
  return true;
}
