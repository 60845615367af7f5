// The main loop of the forward kernel: a block of rows against the keys that it may see.
#ifndef ATTN_CODEGEN_KERNELS_FORWARD_KEY_LOOP_H
#define ATTN_CODEGEN_KERNELS_FORWARD_KEY_LOOP_H

#include "codegen/kernels/forward/weights.h"

// Every wave of the workgroup takes part. LDS is free again afterwards.
Softmax loop_over_keys(const KeyPass *pass);

#endif
