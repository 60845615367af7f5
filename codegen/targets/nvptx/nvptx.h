// What the files of the NVIDIA back end share. The functions are the hooks of the same names in
// Vendor.
#ifndef ATTN_CODEGEN_TARGETS_NVPTX_NVPTX_H
#define ATTN_CODEGEN_TARGETS_NVPTX_NVPTX_H

#include "codegen/emit/vendor.h"

extern const Vendor nvptx_vendor;
extern const GroupHooks nvptx_group_hooks;

// ptx.c. Inline PTX, for what LLVM has no intrinsic for. It keeps its place among accesses to
// memory. The constraints are LLVM's, such as "=f,r,l", and the text has $0, $1 and so on.
Val ptx(Kernel *k, const char *text, const char *constraints, LLVMTypeRef result, Val *arguments,
        int count);
// A pointer into LDS, as the i32 that PTX takes.
Val shared_address(Kernel *k, Val pointer);

// chips.c
const Target *nvptx_target(size_t index);
bool nvptx_parse_features(Context *context, Arena *arena, const char *text, TargetId *id);

// entry.c
void nvptx_begin_kernel(Kernel *k, const Launch *launch);
Val nvptx_thread_id(Kernel *k);
Val nvptx_workgroup_id(Kernel *k);
Val nvptx_declare_lds(Kernel *k, int bytes);

// warp.c
void nvptx_barrier(Kernel *k);
Val nvptx_lanes_where(Kernel *k, Val condition);
Val nvptx_from_first_lane(Kernel *k, Val value);
Val nvptx_from_lane(Kernel *k, Val value, Val lane);
Val nvptx_from_lane_xor(Kernel *k, Val word, int distance);
void nvptx_keep_order(Kernel *k);

// math.c and matrix.c
Val nvptx_math(Kernel *k, MathFunction function, Val x);
Val nvptx_widen_f8(Kernel *k, Element element, Val word, bool upper);
Val nvptx_narrow_f8(Kernel *k, Element element, const Val *values);
Val nvptx_join_halves(Kernel *k, Val first, Val second, bool upper);
Val nvptx_multiply(Kernel *k, const Matrix *matrix, const Val *a_words, const Val *b_words, Val c);

// memory.c
Val nvptx_wide_offset(Kernel *k, Val offset);
void nvptx_add_atomically(Kernel *k, Val address, Val value);
void nvptx_start_copy(Kernel *k, Val address, Val is_wanted, Val lds);
void nvptx_await_copies(Kernel *k);
void nvptx_await_earlier_copies(Kernel *k, int pending);
Val nvptx_read_tile(Kernel *k, Val address);
Val nvptx_read_tile_in_order(Kernel *k, Val address);
Val nvptx_read_tile_transposed(Kernel *k, Val address);
void nvptx_aim_transposed_read(ExprPool *pool, const Fragments *fragments, const Expr *thread,
                               const Expr **token, const Expr **row);

// turn.c
void nvptx_turn_bytes(Kernel *k, Val thread, Val tile, int tokens, int columns, Val turned);

// package.c
void nvptx_initialize(void);
void nvptx_generate(Llvm *llvm, AttnEmit emit, Text *assembly, Text *object);
const Resources *nvptx_read_resources(const Compilation *compilation, const Text *object);
bool nvptx_link(Llvm *llvm, const Text *object, Text *output);
void nvptx_add_constants(const Compilation *compilation, AttnEmit emit, Image *image);

#endif
