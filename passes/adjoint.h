// Carries a gradient back through an index map, from a view to the tensor that it shows.
#ifndef ATTN_PASSES_ADJOINT_H
#define ATTN_PASSES_ADJOINT_H

#include "passes/place.h"

// A part of one of the view's indices, which moves along one axis of the source or along none.
typedef struct Digit {
  int variable;
  const Expr *extent;
  int axis; // -1 when the source is broadcast along it
  const Expr *step;
} Digit;

typedef struct Adjoint {
  const Type *source;
  int count;
  Digit digits[MAX_RANK]; // in the order of the view
  int order[MAX_RANK];    // the digits in the order of the source, and the broadcast ones first
  int broadcast_count;
  const Expr *starts[MAX_RANK];
  bool is_dense; // the view shows every element of the source
} Adjoint;

// `place` is the view's element at index variables 0, 1, ... Fails unless the view is made of
// reshapes, transposes, broadcasts and forward slices.
bool adjoint_find(Module *module, const Type *view, Place place, Adjoint *adjoint);
// The gradient of the source, given that of the view. Elements outside the view get 0.
Value *adjoint_apply(Builder *b, const Adjoint *adjoint, Value *gradient);

#endif
