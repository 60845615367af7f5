#include "runtime/json.h"

#include <stdlib.h>
#include <string.h>

enum { MAX_NESTING = 64 };

// The text is a private copy that ends in a NUL. Strings are decoded in place.
typedef struct Reader {
  Pool *pool;
  char *at;
} Reader;

static void skip_space(Reader *reader) {
  reader->at += strspn(reader->at, " \t\r\n");
}

static bool accept(Reader *reader, char expected) {
  skip_space(reader);
  if (*reader->at != expected)
    return false;
  reader->at++;
  return true;
}

// The UTF-16 unit of a \uXXXX escape, or 0.
static unsigned long read_unit(Reader *reader) {
  char digits[5] = {0};
  if (strncmp(reader->at, "\\u", 2) != 0 || strnlen(reader->at, 6) < 6)
    return 0;
  memcpy(digits, reader->at + 2, 4);
  reader->at += 6;
  return strspn(digits, "0123456789abcdefABCDEF") == 4 ? strtoul(digits, NULL, 16) : 0;
}

static char *write_utf8(char *out, unsigned long code) {
  static const unsigned char leads[] = {0, 0xc0, 0xe0, 0xf0};
  int trailing = (code >= 0x80) + (code >= 0x800) + (code >= 0x10000);
  *out++ = (char)(leads[trailing] | code >> 6 * trailing);
  while (trailing--)
    *out++ = (char)(0x80 | (code >> 6 * trailing & 0x3f));
  return out;
}

// The code point of an escape, or 0 if it is malformed or is NUL, which no name can hold.
static unsigned long read_escape(Reader *reader) {
  static const char letters[] = "\"\\/bfnrt", meanings[] = "\"\\/\b\f\n\r\t";
  const char *letter = memchr(letters, reader->at[1], sizeof letters - 1);
  if (letter) {
    reader->at += 2;
    return (unsigned char)meanings[letter - letters];
  }
  unsigned long high = read_unit(reader);
  if (high >> 10 != 0x36)
    return high;
  unsigned long low = read_unit(reader);
  return low >> 10 == 0x37 ? 0x10000 + ((high & 0x3ff) << 10 | (low & 0x3ff)) : 0;
}

static const char *read_string(Reader *reader) {
  if (!accept(reader, '"'))
    return NULL;
  char *start = reader->at, *out = start;
  while (*reader->at != '"') {
    if ((unsigned char)*reader->at < ' ')
      return NULL;
    if (*reader->at != '\\') {
      *out++ = *reader->at++;
      continue;
    }
    unsigned long code = read_escape(reader);
    if (!code)
      return NULL;
    out = write_utf8(out, code);
  }
  reader->at++;
  *out = '\0';
  return start;
}

static const char *read_word(Reader *reader) {
  size_t length = strspn(reader->at, "+-.0123456789Eaeflnrstu");
  char *word = length ? pool_alloc(reader->pool, length + 1, 1) : NULL;
  if (word)
    memcpy(word, reader->at, length);
  reader->at += length;
  return word;
}

static Json *read_value(Reader *reader, int depth);

static bool read_members(Reader *reader, Json *parent, int depth) {
  char closer = parent->kind == JSON_OBJECT ? '}' : ']';
  if (accept(reader, closer))
    return true;
  Json **link = &parent->first;
  do {
    const char *key = NULL;
    if (parent->kind == JSON_OBJECT && (!(key = read_string(reader)) || !accept(reader, ':')))
      return false;
    if (!(*link = read_value(reader, depth + 1)))
      return false;
    (*link)->key = key;
    link = &(*link)->next;
    parent->count++;
  } while (accept(reader, ','));
  return accept(reader, closer);
}

static Json *read_value(Reader *reader, int depth) {
  Json *value = depth < MAX_NESTING ? pool_alloc(reader->pool, 1, sizeof *value) : NULL;
  if (!value)
    return NULL;
  skip_space(reader);
  if (*reader->at == '{' || *reader->at == '[') {
    value->kind = *reader->at++ == '{' ? JSON_OBJECT : JSON_ARRAY;
    return read_members(reader, value, depth) ? value : NULL;
  }
  value->kind = *reader->at == '"' ? JSON_STRING : JSON_WORD;
  value->text = value->kind == JSON_STRING ? read_string(reader) : read_word(reader);
  return value->text ? value : NULL;
}

const Json *json_parse(Pool *pool, const char *text, size_t size) {
  char *copy = pool_alloc(pool, size + 1, 1);
  if (!copy)
    return NULL;
  memcpy(copy, text, size);
  Reader reader = {pool, copy};
  const Json *value = read_value(&reader, 0);
  skip_space(&reader);
  return reader.at == copy + size ? value : NULL;
}

const Json *json_member(const Json *object, const char *key) {
  if (!object || object->kind != JSON_OBJECT)
    return NULL;
  const Json *member = object->first;
  while (member && strcmp(member->key, key) != 0)
    member = member->next;
  return member;
}
