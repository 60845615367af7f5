// A reader for the JSON of a plan.
#ifndef ATTN_RUNTIME_JSON_H
#define ATTN_RUNTIME_JSON_H

#include "runtime/pool.h"

typedef enum JsonKind { JSON_WORD, JSON_STRING, JSON_ARRAY, JSON_OBJECT } JsonKind;

typedef struct Json {
  JsonKind kind;
  const char *key;  // its name in an object
  const char *text; // a decoded string, or the spelling of a number, true, false or null
  size_t count;
  struct Json *first, *next;
} Json;

// NULL if the text is malformed or the pool is exhausted.
const Json *json_parse(Pool *pool, const char *text, size_t size);
// NULL if object is NULL, is no object, or has no such member.
const Json *json_member(const Json *object, const char *key);

#endif
