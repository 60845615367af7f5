// All that differs between makers of GPUs, beyond the facts in a Target. Each fills in one of
// these.
#ifndef ATTN_CODEGEN_EMIT_VENDOR_H
#define ATTN_CODEGEN_EMIT_VENDOR_H

#include "codegen/emit/emit.h"
#include "codegen/emit/llvm.h"
#include "codegen/schedule/fragments.h"

// Four waves that multiply together and asynchronously, and what it takes to feed them. All tiles
// are panels, as in schedule/fragments.h, in which chunk c of token t stands in place c ^ t
// % 8.
typedef struct GroupHooks {
  Val (*workgroup_count)(Kernel *k);
  // Gives up registers, or waits for those that another group has given up.
  void (*set_registers)(Kernel *k, int count, bool is_more);

  // A signal is 8 bytes of LDS. It fires each time that it has had `arrivals`, and its phases count
  // from 0. A wait tells only whether the phase is odd, and phase -1 counts as fired.
  void (*create_signal)(Kernel *k, Val signal, int arrivals);
  void (*await_signal)(Kernel *k, Val signal, Val phase);
  // The whole wave arrives, and counts as `arrivals`.
  void (*arrive)(Kernel *k, Val signal, int arrivals);
  // Each thread arrives when its start_copy()s have.
  void (*arrive_after_copies)(Kernel *k, Val signal);
  // The matrix unit and the copy engine see a thread's other accesses to LDS only after this.
  void (*show_lds)(Kernel *k);
  // One thread has the copy engine move `count` boxes of a tensor map that lie side by side. The
  // signal waits for their bytes, besides its arrivals.
  void (*copy_boxes)(Kernel *k, Val map, const Val *coordinates, int count, int box_columns,
                     int box_bytes, Val lds, Val signal);
  // One group turns a tile of bytes into a panel that has a row for each column, as an 8-bit
  // product over its tokens needs. `thread` counts within the group.
  void (*turn_bytes)(Kernel *k, Val thread, Val tile, int tokens, int columns, Val turned);

  // Each starts a product, whose accumulators may be touched only after await_products(). The first
  // is of the group's rows, in a tile of `own_tokens`, with a tile of `tokens`, over their columns.
  Val *(*start_scores)(Kernel *k, Element element, Val own, int own_tokens, Val tile, int tokens,
                       int depth);
  // Of two panels, over their tokens. The first one's columns become the rows.
  Val *(*start_transposed)(Kernel *k, Element element, Val first, Val second, int tokens);
  // Adds that of weights in registers with a tile, over its tokens.
  void (*start_values)(Kernel *k, Element element, Val *const *weights, Val values, int key_count,
                       int width, Val *output);
  // The same for 8-bit weights and a turned tile, with sums that start at 0.
  Val *(*start_turned_values)(Kernel *k, Element element, Val *const *weights, Val turned,
                              int key_count, int width);
  // Waits until all but the newest `pending` products are done.
  void (*await_products)(Kernel *k, int pending);
  // Replaces f32 values, or vectors of them, so that LLVM moves no work on them across this point.
  void (*pin)(Kernel *k, Val *values, int count);

  // A turn is passed by one group to the one that takes it.
  void (*take_turn)(Kernel *k, Val group);
  void (*pass_turn)(Kernel *k, Val group);
} GroupHooks;

// Metadata for a load that order_instructions() is to leave in its place among the stores.
#define KEEPS_ITS_ORDER "attn.in_order"

struct Vendor {
  // Its processors, and NULL past the last.
  const Target *(*target)(size_t index);
  // Reads what follows the processor's name in a target ID.
  bool (*parse_features)(Context *context, Arena *arena, const char *text, TargetId *id);

  // LLVM.
  const char *triple;
  const char *pipeline;             // of passes, as `opt` spells it
  void (*initialize)(void);         // once in a process
  void (*begin_module)(Llvm *llvm); // may be NULL

  // Entry. The function exists, and this makes it a kernel. Tensor maps are its last parameters.
  void (*begin_kernel)(Kernel *k, const Launch *launch);
  Val (*thread_id)(Kernel *k);
  Val (*workgroup_id)(Kernel *k);
  Val (*declare_lds)(Kernel *k, int bytes);

  // Lanes and waves. emit.h has the meaning of each.
  void (*barrier)(Kernel *k);
  Val (*lanes_where)(Kernel *k, Val condition);
  Val (*from_first_lane)(Kernel *k, Val value);
  Val (*from_lane)(Kernel *k, Val value, Val lane);
  // A word from the lane that each lane names. Not needed where the driver compiles.
  Val (*from_any_lane)(Kernel *k, Val word, Val lane);
  Val (*from_lane_xor)(Kernel *k, Val word, int distance);

  // Arithmetic.
  Val (*math)(Kernel *k, MathFunction function, Val x);
  // The lower halves of two words, or the upper ones, as one word.
  Val (*join_halves)(Kernel *k, Val first, Val second, bool upper);
  // With `f8_formats`: the lower two bytes of a word, or the upper ones, as a vector of two f32.
  Val (*widen_f8)(Kernel *k, Element element, Val word, bool upper);
  // With 8-bit matrices: four f32 values that do not overflow the type, as one word.
  Val (*narrow_f8)(Kernel *k, Element element, const Val *values);
  // With 8-bit matrices: the lower two bytes of two words, or the upper ones, taken from each in
  // turn.
  Val (*zip_bytes)(Kernel *k, Val first, Val second, bool upper);
  // NULL, or two f32 values that f16 holds exactly, as one word, for less than rounding costs.
  Val (*join_exact_f16)(Kernel *k, Val first, Val second);
  // C + A B. Operands are as many words as the instruction takes. Where there is none, they are one
  // word each, and lane n of each 16 has A's word for element n of C.
  Val (*multiply)(Kernel *k, const Matrix *matrix, const Val *a, const Val *b, Val c);

  // Memory. An i64 offset that may pass 2 GiB, in a form that is safe to add to an address.
  Val (*wide_offset)(Kernel *k, Val offset);
  // With `has_buffers`: `bytes` from `base` on, both the same in all lanes. At an i32 offset
  // outside them, a load gives zeros and an addition does nothing.
  Val (*open_buffer)(Kernel *k, Val base, Val bytes);
  Val (*buffer_load)(Kernel *k, Val buffer, Val offset, int bytes);
  void (*buffer_add)(Kernel *k, Val buffer, Val offset, Val value);
  // Adds an f32 atomically, or with wave groups a vector of two.
  void (*add_atomically)(Kernel *k, Val address, Val value);

  // With `copies_to_lds`, each lane copies 16 bytes. From a buffer, lane l's go to `lds + 16 * l`,
  // for one `lds` a wave. Otherwise they go to its own `lds`, and are zeros unless `is_wanted`.
  // They have arrived once the thread has passed await_copies(), and other threads see them after a
  // barrier.
  void (*start_buffer_copy)(Kernel *k, Val buffer, Val offset, Val lds);
  void (*start_copy)(Kernel *k, Val address, Val is_wanted, Val lds);
  void (*await_copies)(Kernel *k);
  // NULL, or ends a batch of start_copy()s, and awaits all but the newest `pending` batches.
  void (*await_earlier_copies)(Kernel *k, int pending);
  // 16 bytes of a tile, which no copy in flight writes.
  Val (*read_tile)(Kernel *k, Val address);
  // NULL, or such a read for a contraction over columns, in which lane l points at row l % size and
  // at chunk l / size, and gets one word of each chunk. Columns then meet in their natural order,
  // as they do for a wave group, and so a score has the same bits in every kernel.
  Val (*read_tile_in_order)(Kernel *k, Val address);
  // With `transposing_read_bytes`: the first tokens of a lane's chunk, in its row of the
  // instruction, from a tile that has a row for each token. Lanes trade what they point at, so the
  // second hook says at which token, and at which row of the instruction, a thread must point.
  Val (*read_tile_transposed)(Kernel *k, Val address);
  void (*aim_transposed_read)(ExprPool *pool, const Fragments *fragments, const Expr *thread,
                              const Expr **token, const Expr **row);

  const GroupHooks *groups; // with `has_wave_groups`

  // Ordering. The second works on the optimised function, unless the driver compiles.
  void (*keep_order)(Kernel *k);
  void (*order_instructions)(Kernel *k, Val function, int read_lead);

  // Packaging. The plan goes into the module, or else link() adds it.
  AttnEmit loadable;
  void (*embed_plan)(Kernel *k, const Text *plan);
  // Makes the assembly for ATTN_EMIT_ASM, and otherwise the object. It may make both.
  void (*generate)(Llvm *llvm, AttnEmit emit, Text *assembly, Text *object);
  // One for each of the compilation's kernels.
  const Resources *(*read_resources)(const Compilation *compilation, const Text *object);
  // Appends the file that a host loads.
  bool (*link)(Llvm *llvm, const Text *object, Text *output);
  // Defines the symbol of the constants in that file, or in the assembly.
  void (*add_constants)(const Compilation *compilation, AttnEmit emit, Image *image);
};

#endif
