// An index map that cuts the view's indices into digits, and moves along the source by each.
#ifndef ATTN_PASSES_DIGITS_H
#define ATTN_PASSES_DIGITS_H

#include "passes/place.h"

// A part of one of the view's indices, which moves along one axis of the source or along none.
typedef struct Digit {
  int variable;
  const Expr *extent;
  int axis; // -1 when the source is broadcast along it
  const Expr *step;
  bool is_reversed; // it counts down from its extent
} Digit;

typedef struct DigitMap {
  const Type *source;
  int count;
  Digit digits[MAX_RANK]; // in the order of the view
  int order[MAX_RANK];    // the digits in the order of the source, and the broadcast ones first
  int broadcast_count;
  const Expr *starts[MAX_RANK];
  bool is_dense; // the view shows every element of the source
} DigitMap;

// `place` is the view's element at index variables 0, 1, ... Succeeds for a transpose, a broadcast
// or a slice, and for most chains of those and reshapes.
bool digit_map_find(Module *module, const Type *view, Place place, DigitMap *map);
// The gradient of the source, given that of the view. Elements outside the view get 0.
Value *digit_map_carry_back(Builder *b, const DigitMap *map, Value *gradient);

#endif
