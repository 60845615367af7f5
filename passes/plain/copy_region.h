// Computes what one region yields inside another.
#ifndef ATTN_PASSES_PLAIN_COPY_REGION_H
#define ATTN_PASSES_PLAIN_COPY_REGION_H

#include "passes/rewrite.h"

typedef struct RegionCopy {
  const Op *from;             // an attention or a map
  const Expr *const *indices; // what stands for each of its index variables
  Value *score;               // and for an attention's score, if the result reads it
  // Set by the copy: whether the masks with a fill of -inf, and those with a finite one, all let
  // the key through.
  Value *passes_infinite_masks, *passes_finite_masks;
} RegionCopy;

// Builds only the ops that this one of the region's results needs. Masks become comparisons.
Value *copy_region(Builder *b, RegionCopy *copy, size_t result);

#endif
