#include "ir/interpreter/tensor.h"

int64_t shape_count(const Shape *shape) {
  int64_t count = 1;
  for (int k = 0; k < shape->rank; k++)
    count *= shape->dims[k];
  return count;
}

bool next_row(const Shape *shape, int axis, int64_t *index) {
  for (int k = shape->rank - 1; k >= 0; k--) {
    if (k == axis)
      continue;
    if (++index[k] < shape->dims[k])
      return true;
    index[k] = 0;
  }
  return false;
}

Tensor tensor_wrap(Element storage, const Shape *shape, const void *data) {
  Tensor tensor = {.shape = *shape, .storage = storage, .data = (void *)data};
  int64_t stride = 1;
  for (int k = shape->rank - 1; k >= 0; k--) {
    tensor.strides[k] = shape->dims[k] == 1 ? 0 : stride;
    stride *= shape->dims[k];
  }
  return tensor;
}

Tensor tensor_create(Context *context, Element storage, const Shape *shape) {
  Arena *arena = arena_create(context);
  void *data = arena_alloc(arena, (size_t)shape_count(shape), (size_t)element_info[storage].bytes);
  Tensor tensor = tensor_wrap(storage, shape, data);
  tensor.buffer = arena_copy(arena, &(Buffer){arena, 1}, 1, sizeof(Buffer));
  return tensor;
}

Tensor tensor_share(Tensor tensor) {
  if (tensor.buffer)
    tensor.buffer->users++;
  return tensor;
}

void tensor_release(const Tensor *tensor) {
  if (tensor->buffer && --tensor->buffer->users == 0)
    arena_destroy(tensor->buffer->arena);
}

Tensor tensor_broadcast(const Tensor *tensor, const Shape *shape) {
  Tensor result = *tensor;
  result.shape = *shape;
  for (int k = 0; k < shape->rank; k++) {
    int axis = k - shape->rank + tensor->shape.rank;
    result.strides[k] = axis < 0 || tensor->shape.dims[axis] == 1 ? 0 : tensor->strides[axis];
  }
  return result;
}

Tensor tensor_part(const Tensor *tensor, int axis, int count, const int64_t *index) {
  Tensor part = *tensor;
  part.shape.rank -= count;
  for (int k = 0; k < count; k++)
    part.offset += index[k] * tensor->strides[axis + k];
  for (int k = axis; k < part.shape.rank; k++) {
    part.shape.dims[k] = tensor->shape.dims[k + count];
    part.strides[k] = tensor->strides[k + count];
  }
  return part;
}

// From the innermost axis out, cuts each new axis from a run of evenly spaced elements.
bool tensor_reshape(const Tensor *tensor, const Shape *shape, Tensor *reshaped) {
  *reshaped = *tensor;
  reshaped->shape = *shape;
  int axis = tensor->shape.rank;
  int64_t run = 1, stride = 0;
  for (int k = shape->rank - 1; k >= 0; k--) {
    int64_t dim = shape->dims[k];
    while (run % dim != 0) {
      if (axis == 0)
        return false;
      if (tensor->shape.dims[--axis] == 1)
        continue;
      if (run == 1)
        stride = tensor->strides[axis];
      else if (tensor->strides[axis] != run * stride)
        return false;
      run *= tensor->shape.dims[axis];
    }
    reshaped->strides[k] = dim == 1 ? 0 : stride;
    run /= dim;
    stride *= dim;
  }
  return true;
}

Row tensor_row(const Tensor *tensor, int axis, const int64_t *index) {
  Row row = {tensor->storage, tensor->data, tensor->offset, 0, 1};
  for (int k = 0; k < tensor->shape.rank; k++)
    if (k != axis)
      row.first += index[k] * tensor->strides[k];
  if (tensor->shape.rank > 0) {
    row.stride = tensor->strides[axis];
    row.length = tensor->shape.dims[axis];
  }
  return row;
}

void tensor_copy(const Tensor *to, const Tensor *from) {
  int axis = last_axis(&to->shape);
  int64_t index[MAX_RANK] = {0};
  for (bool more = shape_count(&to->shape); more; more = next_row(&to->shape, axis, index)) {
    Row target = tensor_row(to, axis, index), source = tensor_row(from, axis, index);
    for (int64_t k = 0; k < target.length; k++)
      row_store(&target, k, row_load(&source, k));
  }
}

Scalar tensor_load(const Tensor *tensor, const int64_t *index) {
  return load_clamped(tensor->storage, tensor->data, tensor->offset, tensor->shape.rank,
                      tensor->shape.dims, tensor->strides, index);
}

void tensor_unpack(const Tensor *matrix, Scalar *elements) {
  Element wide = element_info[matrix->storage].is_float ? ELEMENT_F64 : ELEMENT_I64;
  Tensor unpacked = tensor_wrap(wide, &matrix->shape, elements);
  tensor_copy(&unpacked, matrix);
}
