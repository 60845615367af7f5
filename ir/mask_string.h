// Composable Kernel's mask strings, such as "b:127,0", as ordinary ops of a score region.
#ifndef ATTN_IR_MASK_STRING_H
#define ATTN_IR_MASK_STRING_H

#include "ir/builder.h"
#include <attn/builder.h>

bool mask_string_decode(Context *context, Location location, const char *text, size_t size,
                        AttnWindow *window);

// Returns `score` where the mask lets the query see the key, and -inf elsewhere. `region` builds in
// an attention's region. `key_count` is an integer that stands for the sequence's number of keys in
// a bottom-right mask; NULL means the region's own count.
Value *build_mask_string(Builder *region, const char *text, size_t size, Value *score,
                         Value *key_count);

#endif
