#include "array.h"

#include "ir/support/elements.h"
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

bool is_float(AttnElement element) {
  return element_info[element].is_float;
}

AttnElement element_named(const char *name, size_t length) {
  const char *known;
  for (AttnElement element = 0; (known = attn_element_name(element)); element++)
    if (strlen(known) == length && strncmp(known, name, length) == 0)
      return element;
  die("unknown element type '%.*s'", (int)length, name);
}

void scan_dims(const char **text, AttnType *type, const char *option) {
  type->rank = 0;
  for (bool more = **text && **text != ':'; more; *text += more) {
    if (type->rank == ATTN_MAX_RANK)
      die("%s: more than %d dimensions", option, ATTN_MAX_RANK);
    type->dims[type->rank++] = scan_integer(text, 0, INT64_MAX, option);
    more = **text == 'x';
  }
}

size_t byte_count(const AttnType *type) {
  size_t bytes = attn_element_size(type->element);
  for (int axis = 0; axis < type->rank; axis++)
    if (__builtin_mul_overflow(bytes, type->dims[axis], &bytes))
      die("a tensor of %s is too large", type_label(type).text);
  return bytes;
}

size_t element_count(const AttnType *type) {
  return byte_count(type) / attn_element_size(type->element);
}

Array array_create(AttnType type) {
  return (Array){type, allocate(byte_count(&type), 1)};
}

void arrays_destroy(Array *arrays, size_t count) {
  for (size_t i = 0; i < count; i++)
    free(arrays[i].data);
  free(arrays);
}

static Scalar load(const Array *array, size_t index) {
  return scalar_load((Element)array->type.element, array->data, (int64_t)index);
}

static void store(Array *array, size_t index, Scalar value) {
  scalar_store((Element)array->type.element, array->data, (int64_t)index, value);
}

int64_t array_integer(const Array *array, size_t index) {
  return load(array, index).i;
}

void array_set_integer(Array *array, size_t index, int64_t value) {
  store(array, index, (Scalar){.i = value});
}

double array_number(const Array *array, size_t index) {
  Scalar value = load(array, index);
  return is_float(array->type.element) ? value.f : (double)value.i;
}

void array_set_float(Array *array, size_t index, double value) {
  store(array, index, (Scalar){.f = value});
}

Array array_convert_floats(const Array *array, AttnElement element) {
  AttnType type = array->type;
  type.element = element;
  Array result = array_create(type);
  for (size_t i = 0, count = element_count(&type); i < count; i++)
    array_set_float(&result, i, array_number(array, i));
  return result;
}

// Takes the inner dimensions that are contiguous as one run.
static void copy_strided(const Array *array, char *memory, const int64_t *strides, bool to_memory) {
  const AttnType *type = &array->type;
  size_t size = attn_element_size(type->element), count = element_count(type), run = 1;
  int outer = type->rank;
  while (outer && (type->dims[outer - 1] == 1 || strides[outer - 1] == (int64_t)run))
    run *= type->dims[--outer];
  for (size_t first = 0; first < count; first += run) {
    size_t offset = 0, rest = first / run;
    for (int axis = outer; axis--; rest /= type->dims[axis])
      offset += rest % type->dims[axis] * strides[axis];
    char *dense = array->data + first * size, *strided = memory + offset * size;
    memcpy(to_memory ? strided : dense, to_memory ? dense : strided, run * size);
  }
}

void array_scatter(const Array *array, char *memory, const int64_t *strides) {
  copy_strided(array, memory, strides, true);
}

void array_gather(Array *array, const char *memory, const int64_t *strides) {
  copy_strided(array, (char *)memory, strides, false);
}

Label type_label(const AttnType *type) {
  Label label;
  char *at = label.text;
  for (int axis = 0; axis < type->rank; axis++)
    at += sprintf(at, "%" PRId64 "x", type->dims[axis]);
  (void)sprintf(at, "%s", attn_element_name(type->element));
  return label;
}

Label index_label(const AttnType *type, size_t index) {
  Label label = {"["};
  char *at = label.text + 1;
  size_t stride = element_count(type);
  for (int axis = 0; axis < type->rank; axis++) {
    stride /= type->dims[axis];
    at += sprintf(at, "%s%zu", axis ? ", " : "", index / stride % type->dims[axis]);
  }
  *at = ']';
  return label;
}
