// One of Composable Kernel's named backward kernels.
#ifndef ATTN_IR_IMPORT_VARIANT_H
#define ATTN_IR_IMPORT_VARIANT_H

#include "ir/builder.h"

enum {
  CMASK = 1 << 0,
  CMASK_BR = 1 << 1,
  SWA = 1 << 2,
  DET = 1 << 3,
  DROPOUT = 1 << 4,
  EBIAS = 1 << 5,
  DBIAS = 1 << 6,
  ALIBI = 1 << 7,
  NOPAD = 1 << 8,
  ANY_MASK = CMASK | CMASK_BR | SWA,
};

typedef struct Variant {
  Stage stage;
  Element element;
  int64_t head_dim;
  bool is_group;
  unsigned features;
} Variant;

// Fills an empty function with the variant's graph. The builder must give up on an error.
void build_variant(Builder *b, const Variant *variant);

#endif
