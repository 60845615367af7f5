// Tensors in host memory. They are strided, so splats, iotas and most views take no room.
#ifndef ATTN_IR_INTERPRETER_TENSOR_H
#define ATTN_IR_INTERPRETER_TENSOR_H

#include "ir/evaluate.h"

typedef struct Shape {
  int rank;
  int64_t dims[MAX_RANK];
} Shape;

// Memory that goes when the last tensor in it does.
typedef struct Buffer {
  Arena *arena;
  size_t users;
} Buffer;

typedef struct Tensor {
  Shape shape;
  int64_t offset, strides[MAX_RANK];
  Element storage; // may be wider than the value's type
  void *data;
  Buffer *buffer; // NULL when the data is the caller's or the module's
} Tensor;

// The elements along one axis.
typedef struct Row {
  Element storage;
  void *data;
  int64_t first, stride, length;
} Row;

int64_t shape_count(const Shape *shape);
// Steps `index` to the next row along `axis`, or to the next element if `axis` is -1. Returns false
// after the last.
bool next_row(const Shape *shape, int axis, int64_t *index);
static inline int last_axis(const Shape *shape) {
  return shape->rank > 0 ? shape->rank - 1 : 0;
}

// A row-major tensor over the given memory.
Tensor tensor_wrap(Element storage, const Shape *shape, const void *data);
// A row-major tensor of zeros, with one user.
Tensor tensor_create(Context *context, Element storage, const Shape *shape);
// Adds a user.
Tensor tensor_share(Tensor tensor);
void tensor_release(const Tensor *tensor);

// These three give the same memory, with no new user.
Tensor tensor_broadcast(const Tensor *tensor, const Shape *shape);
// The axes from `axis` up to `axis + count` are fixed at `index`, and dropped.
Tensor tensor_part(const Tensor *tensor, int axis, int count, const int64_t *index);
// Fails if no strides express the new shape.
bool tensor_reshape(const Tensor *tensor, const Shape *shape, Tensor *reshaped);

void tensor_copy(const Tensor *to, const Tensor *from);
// Clamps the index. An empty tensor gives 0.
Scalar tensor_load(const Tensor *tensor, const int64_t *index);
// A scalar has one row, of length 1.
Row tensor_row(const Tensor *tensor, int axis, const int64_t *index);
// The elements of a tensor of rank 2, row-major.
void tensor_unpack(const Tensor *matrix, Scalar *elements);

static inline Scalar row_load(const Row *row, int64_t k) {
  return scalar_load(row->storage, row->data, row->first + k * row->stride);
}
static inline void row_store(const Row *row, int64_t k, Scalar value) {
  scalar_store(row->storage, row->data, row->first + k * row->stride, value);
}

#endif
