// Dense, row-major tensors on the host.
#ifndef ATTN_RUN_ARRAY_H
#define ATTN_RUN_ARRAY_H

#include "util.h"
#include <attn/ir.h>

typedef struct Array {
  AttnType type;
  char *data;
} Array;

bool is_float(AttnElement element);
// The element whose name is the first `length` characters.
AttnElement element_named(const char *name, size_t length);
// Reads dimensions such as 2x8x64, or none for a scalar, and moves past them.
void scan_dims(const char **text, AttnType *type, const char *option);

size_t element_count(const AttnType *type);
size_t byte_count(const AttnType *type);
Array array_create(AttnType type);
void arrays_destroy(Array *arrays, size_t count);

int64_t array_integer(const Array *array, size_t index);
void array_set_integer(Array *array, size_t index, int64_t value);
// Of any element type.
double array_number(const Array *array, size_t index);
// Rounds to the nearest value, and to even on a tie.
void array_set_float(Array *array, size_t index, double value);
Array array_convert_floats(const Array *array, AttnElement element);

// Copy the elements to and from memory that has the given strides.
void array_scatter(const Array *array, char *memory, const int64_t *strides);
void array_gather(Array *array, const char *memory, const int64_t *strides);

typedef struct Label {
  char text[24 * (ATTN_MAX_RANK + 1)];
} Label;
// "2x8x64xf16"
Label type_label(const AttnType *type);
// "[1, 0, 63]"
Label index_label(const AttnType *type, size_t index);

#endif
