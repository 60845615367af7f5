// What follows for an elementwise op when some of its operands are constants. The passes and the
// code generator share this.
#ifndef ATTN_IR_IDENTITIES_H
#define ATTN_IR_IDENTITIES_H

#include "ir/ir.h"

// Both may hold, as for 2 * 1.
typedef struct Folded {
  Value *operand;   // that the result equals, once it is broadcast; or NULL
  bool is_constant; // every operand is
  Scalar constant;  // a float may be held wider than its type
} Folded;

// `constants` has the value of each operand, or NULL where it varies. A sum with a zero of either
// sign counts as the other operand, although -0 + 0 is +0.
Folded fold_constants(const Op *op, const Scalar *const *constants);

#endif
