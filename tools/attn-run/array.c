#include "array.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

bool is_float(AttnElement element) {
  return attn_element_name(element)[0] != 'i';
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

int64_t array_integer(const Array *array, size_t index) {
  const void *data = array->data;
  switch (array->type.element) {
  case ATTN_I1: return ((const uint8_t *)data)[index] != 0;
  case ATTN_I8: return ((const int8_t *)data)[index];
  case ATTN_I16: return ((const int16_t *)data)[index];
  case ATTN_I32: return ((const int32_t *)data)[index];
  default: return ((const int64_t *)data)[index];
  }
}

void array_set_integer(Array *array, size_t index, int64_t value) {
  size_t size = attn_element_size(array->type.element);
  memcpy(array->data + index * size, &value, size);
}

// The two 16-bit floats differ only in how they divide their bits.
typedef struct Half {
  int fraction_bits, bias;
  unsigned infinity;
} Half;

static const Half f16 = {10, 15, 0x7c00}, bf16 = {7, 127, 0x7f80};

static double decode_half(Half half, unsigned bits) {
  unsigned magnitude = bits & 0x7fff, one = 1u << half.fraction_bits;
  int exponent = magnitude < one ? 1 : (int)(magnitude / one);
  double value = ldexp(magnitude - (exponent - 1) * one, exponent - half.bias - half.fraction_bits);
  if (magnitude >= half.infinity)
    value = magnitude == half.infinity ? INFINITY : NAN;
  return bits == magnitude ? value : -value;
}

static uint16_t encode_half(Half half, double value) {
  unsigned sign = signbit(value) ? 0x8000 : 0;
  if (!isfinite(value))
    return sign | (isnan(value) ? 0x7fff : half.infinity);
  int exponent = fabs(value) < ldexp(1, 1 - half.bias) ? 1 : ilogb(value) + half.bias;
  // A fraction that rounds up to the next power of two carries into the exponent.
  unsigned bits = (unsigned)rint(ldexp(fabs(value), half.bias + half.fraction_bits - exponent)) +
                  ((unsigned)(exponent - 1) << half.fraction_bits);
  return sign | (bits < half.infinity ? bits : half.infinity);
}

double array_number(const Array *array, size_t index) {
  const void *data = array->data;
  switch (array->type.element) {
  case ATTN_F16: return decode_half(f16, ((const uint16_t *)data)[index]);
  case ATTN_BF16: return decode_half(bf16, ((const uint16_t *)data)[index]);
  case ATTN_F32: return ((const float *)data)[index];
  case ATTN_F64: return ((const double *)data)[index];
  default: return (double)array_integer(array, index);
  }
}

void array_set_float(Array *array, size_t index, double value) {
  void *data = array->data;
  switch (array->type.element) {
  case ATTN_F16: ((uint16_t *)data)[index] = encode_half(f16, value); break;
  case ATTN_BF16: ((uint16_t *)data)[index] = encode_half(bf16, value); break;
  case ATTN_F32: ((float *)data)[index] = (float)value; break;
  default: ((double *)data)[index] = value; break;
  }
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
