// All that differs between makers of GPUs, beyond the facts in a Target. Each fills in one of
// these.
#ifndef ATTN_CODEGEN_EMIT_VENDOR_H
#define ATTN_CODEGEN_EMIT_VENDOR_H

#include "codegen/emit/emit.h"
#include "codegen/emit/llvm.h"
#include "codegen/schedule/fragments.h"

struct Vendor {
  // Its processors, and NULL past the last.
  const Target *(*target)(size_t index);
  // Reads what follows the processor's name in a target ID.
  bool (*parse_features)(Context *context, Arena *arena, const char *text, TargetId *id);

  // LLVM.
  const char *triple;
  const char *pipeline;     // of passes, as `opt` spells it
  void (*initialize)(void); // once in a process
  void (*begin_module)(Llvm *llvm);

  // Entry. The function exists, and this makes it a kernel.
  void (*begin_kernel)(Kernel *k, const Launch *launch);
  Val (*thread_id)(Kernel *k);
  Val (*workgroup_id)(Kernel *k);
  Val (*declare_lds)(Kernel *k, int bytes);

  // Lanes and waves. emit.h has the meaning of each.
  void (*barrier)(Kernel *k);
  Val (*lanes_where)(Kernel *k, Val condition);
  Val (*from_first_lane)(Kernel *k, Val value);
  Val (*from_lane)(Kernel *k, Val value, int lane);
  Val (*from_lane_xor)(Kernel *k, Val word, int distance);
  // Of that lane among each 16. Needed only for a Matrix without an instruction.
  Val (*from_lane_of_16)(Kernel *k, Val value, int lane);

  // Arithmetic.
  Val (*math)(Kernel *k, MathFunction function, Val x);
  // The lower halves of two words, or the upper ones, as one word.
  Val (*join_halves)(Kernel *k, Val first, Val second, bool upper);
  // C + A B. Operands are as many words as the instruction takes.
  Val (*multiply)(Kernel *k, const Matrix *matrix, const Val *a, const Val *b, Val c);

  // Memory. An i64 offset that may pass 2 GiB, in a form that is safe to add to an address.
  Val (*wide_offset)(Kernel *k, Val offset);
  // With `has_buffers`: `bytes` from `base` on, both the same in all lanes. At an i32 offset
  // outside them, a load gives zeros and an addition does nothing.
  Val (*open_buffer)(Kernel *k, Val base, Val bytes);
  Val (*buffer_load)(Kernel *k, Val buffer, Val offset, int bytes);
  void (*buffer_add)(Kernel *k, Val buffer, Val offset, Val value);

  // With `copies_to_lds`: lane l copies 16 bytes to `lds + 16 * l`, for one `lds` a wave. They have
  // arrived once the thread has passed await_copies(), and other threads see them after a barrier.
  void (*start_copy)(Kernel *k, Val buffer, Val offset, Val lds);
  void (*await_copies)(Kernel *k);
  // 16 bytes of a tile, which no copy in flight writes.
  Val (*read_tile)(Kernel *k, Val address);
  // With `transposing_read_bytes`: the first tokens of a lane's chunk, in its row of the
  // instruction, from a tile that has a row for each token. Lanes trade what they point at, so the
  // second hook says at which token, and at which row of the instruction, a thread must point.
  Val (*read_tile_transposed)(Kernel *k, Val address);
  void (*aim_transposed_read)(ExprPool *pool, const Fragments *fragments, const Expr *thread,
                              const Expr **token, const Expr **row);

  // Ordering. The second works on the optimised function.
  void (*keep_order)(Kernel *k);
  void (*order_instructions)(Kernel *k, Val function, int read_lead);

  // Packaging.
  void (*embed_plan)(Kernel *k, const Text *plan);
  // Makes the assembly for ATTN_EMIT_ASM, and otherwise the object. It may make both.
  void (*generate)(Llvm *llvm, AttnEmit emit, Text *assembly, Text *object);
  // One for each launch of each program, in order.
  const Resources *(*read_resources)(const Compilation *compilation, const Text *object);
  // Appends the file that a host loads.
  bool (*link)(Llvm *llvm, const Text *object, Text *output);
};

#endif
