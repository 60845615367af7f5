// Orders the work of a loop body around its matrix instructions.
#ifndef ATTN_CODEGEN_INTERLEAVE_H
#define ATTN_CODEGEN_INTERLEAVE_H

#include "codegen/emit.h"

// A wave issues in order, so other work hides behind a matrix instruction only if it stands right
// after one. In each block of the optimised function, this spreads that work evenly between the
// matrix instructions, puts each LDS read `read_lead` of them before its use, and pins the order.
//
// A barrier rises as far as the reads after it ask. After a keep_order(), it keeps its place.
//
// Between two barriers, no thread may read LDS that it writes there.
void interleave(Kernel *k, Val function, int read_lead);

#endif
