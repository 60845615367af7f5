// Which attentions a fused kernel can compute. The passes and the code generator agree on this.
#ifndef ATTN_IR_FUSABLE_H
#define ATTN_IR_FUSABLE_H

enum { MAX_HEAD_DIM = 256 };

#endif
