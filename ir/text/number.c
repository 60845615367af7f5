#include "ir/text/number.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

// No double needs more digits than this to be written exactly.
enum { MAX_DIGITS = 1100, MAX_EXPONENT = 99999 };

static const char *skip_digits(const char *at) {
  while (is_digit(*at))
    at++;
  return at;
}

static bool is_hex(const char *at) {
  return at[0] == '0' && at[1] == 'x';
}

// The `e` and what follows it, or nothing.
static const char *skip_exponent(const char *at) {
  if (*at != 'e' && *at != 'E')
    return at;
  const char *digits = at + 1 + (at[1] == '-' || at[1] == '+');
  return is_digit(*digits) ? skip_digits(digits) : at;
}

bool accept_number(Lexer *lexer) {
  if (accept_word(lexer, "true") || accept_word(lexer, "false") || accept_word(lexer, "inf") ||
      accept_word(lexer, "-inf") || accept_word(lexer, "nan"))
    return true;
  const char *at = lexer->at + (*lexer->at == '-');
  if (!is_digit(*at))
    return false;
  if (is_hex(at)) {
    for (at += 2; hex_digit_value(*at) >= 0;)
      at++;
  } else {
    at = skip_digits(at);
    at = skip_exponent(*at == '.' ? skip_digits(at + 1) : at);
  }
  lexer_move(lexer, at);
  return true;
}

// strtod() takes its decimal point from the locale, so it is given digits and an exponent only.
static double decimal_value(char *digits, size_t count, long exponent) {
  (void)sprintf(digits + count, "e%ld", exponent);
  return strtod(digits, NULL);
}

static bool parse_decimal(Lexer *lexer, double *number) {
  const char *whole = lexer->at + (*lexer->at == '-');
  if (!is_digit(*whole))
    return expected(lexer, "a number");
  const char *point = skip_digits(whole);
  const char *fraction = point + (*point == '.');
  const char *end = skip_digits(fraction);
  if (end - whole > MAX_DIGITS)
    return LEXER_ERROR(lexer, "this number has more than %d digits", MAX_DIGITS);
  char digits[MAX_DIGITS + 32];
  size_t before = (size_t)(point - lexer->at);
  size_t after = (size_t)(end - fraction);
  memcpy(digits, lexer->at, before);
  memcpy(digits + before, fraction, after);
  long exponent = skip_exponent(end) == end ? 0 : strtol(end + 1, NULL, 10);
  exponent = max_i64(exponent, -MAX_EXPONENT);
  *number = decimal_value(digits, before + after, exponent - (long)after);
  lexer_move(lexer, skip_exponent(end));
  return true;
}

static bool parse_float(Lexer *lexer, double *number) {
  if (accept_word(lexer, "inf"))
    *number = INFINITY;
  else if (accept_word(lexer, "-inf"))
    *number = -INFINITY;
  else if (accept_word(lexer, "nan"))
    *number = NAN;
  else
    return parse_decimal(lexer, number);
  return true;
}

// As in MLIR, the bits may be written as a signed or as an unsigned number.
static bool parse_bits(Lexer *lexer, const ElementInfo *info, uint64_t *bits) {
  Lexer start = *lexer;
  Integer integer;
  if (!expect_magnitude(lexer, &integer))
    return false;
  uint64_t all = UINT64_MAX >> (64 - info->bits);
  if (integer.magnitude > (integer.is_negative ? all / 2 + 1 : all))
    return LEXER_ERROR(&start, "this number does not fit in %s", info->name);
  *bits = (integer.is_negative ? -integer.magnitude : integer.magnitude) & all;
  return true;
}

bool parse_number_bits(Lexer *lexer, Element element, void *bytes) {
  const ElementInfo *info = &element_info[element];
  uint64_t bits = 0;
  if (info->is_float && !is_hex(lexer->at + (*lexer->at == '-'))) {
    Scalar number;
    if (!parse_float(lexer, &number.f))
      return false;
    scalar_store(element, &bits, 0, number);
  } else if (info->is_float && *lexer->at == '-') {
    return LEXER_ERROR(lexer, "a float's bit pattern has no sign");
  } else if (element == ELEMENT_I1 && !is_digit(*lexer->at) && *lexer->at != '-') {
    bits = accept_word(lexer, "true");
    if (!bits && !accept_word(lexer, "false"))
      return expected(lexer, "true or false");
  } else if (!parse_bits(lexer, info, &bits)) {
    return false;
  }
  memcpy(bytes, &bits, (size_t)info->bytes);
  return true;
}

bool parse_number(Lexer *lexer, Element element, Scalar *number) {
  uint64_t bits = 0;
  if (!parse_number_bits(lexer, element, &bits))
    return false;
  *number = scalar_load(element, &bits, 0);
  return true;
}

static uint64_t float_bits(Element element, double number) {
  uint64_t bits = 0;
  scalar_store(element, &bits, 0, (Scalar){.f = number});
  return bits;
}

// The number is digits[0].digits[1...] times ten to the exponent.
typedef struct Decimal {
  char digits[48];
  int count, exponent;
} Decimal;

static Decimal round_to_digits(double magnitude, int count) {
  char written[64];
  (void)snprintf(written, sizeof written, "%.*e", count - 1, magnitude);
  Decimal decimal = {0};
  const char *at = written;
  for (; *at != 'e'; at++)
    if (is_digit(*at))
      decimal.digits[decimal.count++] = *at;
  decimal.exponent = (int)strtol(at + 1, NULL, 10);
  return decimal;
}

static Decimal shortest_decimal(Element element, double magnitude) {
  for (int count = 1;; count++) {
    Decimal decimal = round_to_digits(magnitude, count);
    double read = decimal_value(decimal.digits, (size_t)count, decimal.exponent - count + 1);
    if (count == 17 || float_bits(element, read) == float_bits(element, magnitude))
      return decimal;
  }
}

static void print_magnitude(Text *text, Element element, double magnitude) {
  // Whole numbers are written in full: f16's largest is 65504, though 65500 reads back as it.
  if (magnitude < 1e7 && magnitude == floor(magnitude)) {
    text_format(text, "%d.0", (int)magnitude);
    return;
  }
  Decimal d = shortest_decimal(element, magnitude);
  int whole = d.exponent + 1;
  if (d.exponent < 0 && d.exponent >= -4)
    text_format(text, "0.%.*s%.*s", -whole, "000", d.count, d.digits);
  else if (whole > 0 && whole < d.count)
    text_format(text, "%.*s.%.*s", whole, d.digits, d.count - whole, d.digits + whole);
  else if (d.count == 1)
    text_format(text, "%c.0e%d", d.digits[0], d.exponent);
  else
    text_format(text, "%c.%.*se%d", d.digits[0], d.count - 1, d.digits + 1, d.exponent);
}

static void print_float(Text *text, Element element, uint64_t bits) {
  double number = scalar_load(element, &bits, 0).f;
  if (isnan(number) && bits != float_bits(element, NAN)) {
    text_format(text, "0x%" PRIX64, bits);
  } else if (isnan(number)) {
    text_format(text, "nan");
  } else {
    text_format(text, "%s%s", signbit(number) ? "-" : "", isinf(number) ? "inf" : "");
    if (!isinf(number))
      print_magnitude(text, element, fabs(number));
  }
}

void print_number(Text *text, Element element, Scalar number) {
  if (element_info[element].is_float)
    print_float(text, element, float_bits(element, number.f));
  else if (element == ELEMENT_I1)
    text_format(text, "%s", number.i ? "true" : "false");
  else
    text_format(text, "%" PRId64, number.i);
}

// A Scalar would lose a NaN's payload.
void print_element(Text *text, Element element, const void *data, int64_t position) {
  const ElementInfo *info = &element_info[element];
  uint64_t bits = 0;
  memcpy(&bits, (const char *)data + position * info->bytes, (size_t)info->bytes);
  if (info->is_float)
    print_float(text, element, bits);
  else
    print_number(text, element, scalar_load(element, &bits, 0));
}
