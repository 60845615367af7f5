// A sliding window in Composable Kernel's terms, as ordinary ops of a score region.
#ifndef ATTN_IR_WINDOW_H
#define ATTN_IR_WINDOW_H

#include "ir/builder.h"

// All in i64, where no window can wrap.
typedef struct Window {
  Value *offset; // of the diagonal: query i lies on key i + offset. NULL is 0.
  // How far it reaches on each side. NULL, or a value that is negative at run time, is unbounded.
  Value *left, *right;
  int64_t sink_tokens; // the first keys, which stay visible after the window has passed them
} Window;

// The offset that aligns a window to the bottom right. `key_count` is an integer that stands for
// the sequence's number of keys; NULL means the region's own count.
Value *build_bottom_right_offset(Builder *region, Value *key_count);
// The key on the query's diagonal.
Value *build_diagonal(Builder *region, Value *offset);
// How far the key is from that diagonal, in f32, as ALiBi wants it.
Value *build_distance(Builder *region, Value *offset);
// Returns `score` where the query sees the key, and -inf elsewhere.
Value *build_window(Builder *region, const Window *window, Value *score);

#endif
