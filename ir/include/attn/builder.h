// Builds graphs in memory: op by op, or a standard attention in one call.
//
// The rules of <attn/ir.h> apply. Values and functions belong to their module. A call that is given
// a NULL value or function fails without a second error, so only the last call needs a test.
#ifndef ATTN_BUILDER_H
#define ATTN_BUILDER_H

#include <attn/ir.h>

#ifdef __cplusplus
extern "C" {
#endif

// A mask in Composable Kernel's terms. With off = keys - queries for a bottom-right mask and 0
// otherwise, query i sees key j when both of these hold:
//   right < 0 or j <= i + off + right
//   left < 0 or j >= i + off - left or j < sink_tokens
typedef struct AttnWindow {
  bool is_bottom_right;
  int32_t left, right; // -1 when unbounded
  int32_t sink_tokens;
} AttnWindow;

// Decodes "0", "1", "2", "t", "b", "t:LEFT,RIGHT[,SINKS]", "b:LEFT,RIGHT[,SINKS]", "xt:WIDTH" or
// "xb:WIDTH". After an error, `window` is that of "0".
ATTN_API bool attn_window_decode(AttnContext *context, const char *mask, AttnWindow *window);

#ifdef __cplusplus
}
#endif

#endif
