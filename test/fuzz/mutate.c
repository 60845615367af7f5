// Random bytes seldom leave a graph valid, so most mutations exchange one token for another of its
// kind. That is what carries inputs past the parser and into the passes.
#include "harness.h"

#include <ctype.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

// Each row lists words that can stand for each other, with a space after each.
static const char *const kinds[] = {
    "0 1 2 3 4 7 8 16 64 127 128 -1 -2 -128 2147483647 -2147483648 9223372036854775807 ? ",
    "0.0 -0.0 1.0 0.5 -10000.0 -1.0e30 -inf inf nan ",
    "i1 i8 i16 i32 i64 f16 bf16 f32 f64 ",
    "add sub mul div min max and or xor shl shr shru pow ",
    "eq ne lt le gt ge ",
    "neg abs exp log tanh sqrt not floor softmax ",
    "greater greater_equal equal ",
    "maximum minimum add sub logical_and logical_or intdiv ",
    "reduce_max reduce_min reduce_sum ",
    "sum product min max logsumexp ",
    "%score %b %h %i %j %queries %keys %arg0 %arg1 %arg2 %arg3 ",
};

typedef struct Token {
  const char *text;
  size_t size;
} Token;

static bool is_in_token(int c) {
  return isalnum(c) || c == '_' || c == '%' || c == '?' || c == '-';
}

// The token around a place. An `x` between a shape's sizes is no part of one.
static Token token_at(const char *text, size_t size, size_t place) {
  size_t begin = place, end = place;
  while (begin > 0 && is_in_token((unsigned char)text[begin - 1]) && text[begin - 1] != 'x')
    begin--;
  while (end < size && is_in_token((unsigned char)text[end]) && text[end] != 'x')
    end++;
  return (Token){text + begin, end - begin};
}

static Token word_of(const char *row, size_t place) {
  while (place > 0 && row[place - 1] != ' ')
    place--;
  return (Token){row + place, strcspn(row + place, " ")};
}

static bool is_of_kind(Token token, const char *row) {
  for (const char *at = row; *at; at += strcspn(at, " ") + 1)
    if (strcspn(at, " ") == token.size && memcmp(at, token.text, token.size) == 0)
      return true;
  return row == kinds[0] && isdigit((unsigned char)*token.text);
}

static Token choose_other(const char *text, size_t size, Token token, unsigned *seed) {
  const char *row = kinds[(size_t)rand_r(seed) % (sizeof kinds / sizeof *kinds)];
  if (is_of_kind(token, row))
    return word_of(row, (size_t)rand_r(seed) % strlen(row));
  Token other = token_at(text, size, (size_t)rand_r(seed) % size);
  bool are_values = *token.text == '%' && other.size && *other.text == '%';
  return are_values ? other : (Token){0};
}

// Replaces the token in its own place, or wherever it stands, which keeps types in step.
static size_t replace(char *text, size_t size, size_t capacity, Token token, Token other,
                      bool everywhere) {
  char *copy = malloc(capacity);
  size_t used = 0;
  for (size_t at = 0; copy && at < size;) {
    Token here = token_at(text, size, at);
    bool is_start = here.text == text + at && here.size;
    Token piece = is_start ? here : (Token){text + at, 1};
    at += piece.size;
    if (is_start && here.size == token.size && memcmp(here.text, token.text, here.size) == 0 &&
        (everywhere || here.text == token.text))
      piece = other;
    if (piece.size > capacity - used)
      break;
    memcpy(copy + used, piece.text, piece.size);
    used += piece.size;
  }
  if (used)
    memcpy(text, copy, used);
  free(copy);
  return used ? used : size;
}

size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t capacity, unsigned seed) {
  char *text = (char *)data;
  int attempts = size && rand_r(&seed) % 4 ? 200 : 0;
  while (attempts--) {
    Token token = token_at(text, size, (size_t)rand_r(&seed) % size);
    Token other = token.size ? choose_other(text, size, token, &seed) : (Token){0};
    if (other.size)
      return replace(text, size, capacity, token, other, rand_r(&seed) % 2);
  }
  return LLVMFuzzerMutate(data, size, capacity);
}
