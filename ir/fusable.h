// Which attentions a fused kernel can compute. The passes and the code generator agree on this.
#ifndef ATTN_IR_FUSABLE_H
#define ATTN_IR_FUSABLE_H

#include "ir/ir.h"

enum { MAX_HEAD_DIM = 256 };

// Of Q, K and V, narrowest first.
static const Element fusable_elements[] = {ELEMENT_F16, ELEMENT_BF16, ELEMENT_F32};

static inline bool element_is_fusable(Element element) {
  for (size_t k = 0; k < COUNT_OF(fusable_elements); k++)
    if (fusable_elements[k] == element)
      return true;
  return false;
}

#endif
