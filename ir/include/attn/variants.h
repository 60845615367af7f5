// Backward kernels by name, as Composable Kernel has them. docs/training.md describes the names and
// the arguments, and the rules of <attn/ir.h> apply.
#ifndef ATTN_VARIANTS_H
#define ATTN_VARIANTS_H

#include <attn/ir.h>

#ifdef __cplusplus
extern "C" {
#endif

// The usual variants, and NULL past the last. Other valid names work too.
ATTN_API const char *attn_variant_name(size_t index);

// A module for a name such as "fmha_bwd_dqdkdv_fp16_d128_batch_cmask". Its one function is a
// gradient of which attn_compile() builds only the stage that is named. Returns NULL after
// reporting what is wrong with the name.
ATTN_API AttnModule *attn_variant_create(AttnContext *context, const char *name);

#ifdef __cplusplus
}
#endif

#endif
