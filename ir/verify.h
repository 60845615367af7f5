// What the verifier's two files share.
#ifndef ATTN_IR_VERIFY_H
#define ATTN_IR_VERIFY_H

#include "ir/ir.h"

// What is wrong with the op's operand and result types, as words that follow its name, or NULL.
const char *op_type_fault(Function *function, const Op *op);

#endif
