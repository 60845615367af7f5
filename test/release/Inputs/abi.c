// The layouts, values and signatures that programs built against release 0.1.0 rely on.
#include <attn/builder.h>
#include <attn/compile.h>
#include <attn/device.h>
#include <attn/emulator-device.h>
#include <attn/emulator.h>
#include <attn/ir.h>
#include <attn/passes.h>
#include <attn/runtime.h>
#include <attn/variants.h>

#define FIXED(type, bytes) _Static_assert(sizeof(type) == (bytes), #type " cannot grow")
#define FIELD(type, field, offset, bytes)                                                          \
  _Static_assert(offsetof(type, field) == (offset) && sizeof(((type *)0)->field) == (bytes),       \
                 #type "." #field " has moved")
#define VALUE(name, value) _Static_assert((name) == (value), #name " has changed")

FIELD(AttnOpAttributes, size, 0, 8);
FIELD(AttnOpAttributes, type, 8, 72);
FIELD(AttnOpAttributes, axis, 80, 4);
FIELD(AttnOpAttributes, reduction, 88, 8);
FIELD(AttnOpAttributes, order, 96, 8);
FIELD(AttnOpAttributes, starts, 104, 8);
FIELD(AttnOpAttributes, steps, 112, 8);
FIELD(AttnOpAttributes, value, 120, 8);
FIELD(AttnAttentionDesc, size, 0, 8);
FIELD(AttnAttentionDesc, name, 8, 8);
FIELD(AttnAttentionDesc, element, 16, 4);
FIELD(AttnAttentionDesc, q_layout, 20, 4);
FIELD(AttnAttentionDesc, kv_layout, 24, 4);
FIELD(AttnAttentionDesc, packs_queries, 28, 1);
FIELD(AttnAttentionDesc, packs_keys, 29, 1);
FIELD(AttnAttentionDesc, has_key_lengths, 30, 1);
FIELD(AttnAttentionDesc, has_sinks, 31, 1);
FIELD(AttnAttentionDesc, has_scale_input, 32, 1);
FIELD(AttnAttentionDesc, returns_lse, 33, 1);
FIELD(AttnAttentionDesc, batch, 40, 8);
FIELD(AttnAttentionDesc, heads, 48, 8);
FIELD(AttnAttentionDesc, queries, 56, 8);
FIELD(AttnAttentionDesc, keys, 64, 8);
FIELD(AttnAttentionDesc, head_dim, 72, 8);
FIELD(AttnAttentionDesc, kv_heads, 80, 8);
FIELD(AttnAttentionDesc, value_dim, 88, 8);
FIELD(AttnAttentionDesc, page_size, 96, 8);
FIELD(AttnAttentionDesc, pages, 104, 8);
FIELD(AttnAttentionDesc, table_width, 112, 8);
FIELD(AttnAttentionDesc, scale, 120, 8);
FIELD(AttnAttentionDesc, soft_cap, 128, 8);
FIELD(AttnAttentionDesc, mask, 136, 8);
FIXED(AttnWindow, 16);
FIELD(AttnWindow, is_bottom_right, 0, 1);
FIELD(AttnWindow, left, 4, 4);
FIELD(AttnWindow, right, 8, 4);
FIELD(AttnWindow, sink_tokens, 12, 4);
FIELD(AttnCompileOptions, size, 0, 8);
FIELD(AttnCompileOptions, target, 8, 8);
FIELD(AttnCompileOptions, schedule, 16, 8);
FIELD(AttnCompileOptions, linker, 24, 8);
FIELD(AttnCompileOptions, num_cu, 32, 4);
FIELD(AttnCompileOptions, split_kv, 36, 4);
FIELD(AttnCompileOptions, exact_fill, 40, 1);
FIELD(AttnCompileOptions, backward, 41, 1);
FIELD(AttnCompileOptions, bias_gradient, 42, 1);
FIELD(AttnCompileOptions, deterministic, 43, 1);
FIXED(AttnError, 1024);
FIELD(AttnError, message, 0, 1024);
FIELD(AttnDispatch, size, 0, 8);
FIELD(AttnDispatch, grid, 8, 12);
FIELD(AttnDispatch, block, 20, 12);
FIELD(AttnDispatch, dynamic_lds_bytes, 32, 4);
FIELD(AttnDispatch, arguments, 40, 8);
FIELD(AttnDispatch, argument_bytes, 48, 8);
FIELD(AttnDispatch, stream, 56, 8);
FIELD(AttnDevice, size, 0, 8);
FIELD(AttnDevice, target, 8, 8);
FIELD(AttnDevice, load, 16, 8);
FIELD(AttnDevice, unload, 24, 8);
FIELD(AttnDevice, find_kernel, 32, 8);
FIELD(AttnDevice, launch, 40, 8);
FIELD(AttnDevice, allocate, 48, 8);
FIELD(AttnDevice, release, 56, 8);
FIELD(AttnDevice, upload, 64, 8);
FIELD(AttnDevice, download, 72, 8);
FIELD(AttnDevice, synchronize, 80, 8);
FIELD(AttnDevice, close, 88, 8);
FIELD(AttnEmuOptions, size, 0, 8);
FIELD(AttnEmuOptions, target, 8, 8);
FIELD(AttnEmuOptions, num_cu, 16, 4);
FIELD(AttnEmuOptions, skipped_checks, 20, 4);
FIELD(AttnEmuOptions, timing, 24, 1);
FIELD(AttnEmuOptions, shuffle_seed, 32, 8);
FIELD(AttnEmuOptions, profile, 40, 8);
FIXED(AttnEmuArgument, 16);
FIELD(AttnEmuArgument, kind, 0, 8);
FIELD(AttnEmuArgument, offset, 8, 4);
FIELD(AttnEmuArgument, size, 12, 4);
FIELD(AttnEmuKernel, name, 0, 8);
FIELD(AttnEmuKernel, arguments, 8, 8);
FIELD(AttnEmuKernel, argument_count, 16, 4);
FIELD(AttnEmuKernel, kernarg_bytes, 20, 4);
FIELD(AttnEmuKernel, wave_size, 24, 4);
FIELD(AttnEmuKernel, max_block_size, 28, 4);
FIELD(AttnEmuKernel, vgprs, 32, 4);
FIELD(AttnEmuKernel, agprs, 36, 4);
FIELD(AttnEmuKernel, sgprs, 40, 4);
FIELD(AttnEmuKernel, spilled_vgprs, 44, 4);
FIELD(AttnEmuKernel, spilled_sgprs, 48, 4);
FIELD(AttnEmuKernel, lds_bytes, 52, 4);
FIELD(AttnEmuKernel, scratch_bytes, 56, 4);
FIELD(AttnEmuLaunch, size, 0, 8);
FIELD(AttnEmuLaunch, grid, 8, 12);
FIELD(AttnEmuLaunch, block, 20, 12);
FIELD(AttnEmuLaunch, dynamic_lds_bytes, 32, 4);
FIELD(AttnEmuLaunch, kernarg, 40, 8);
FIELD(AttnEmuLaunch, kernarg_bytes, 48, 8);
FIELD(AttnEmuLaunch, only_workgroups, 56, 8);
FIELD(AttnEmuLaunch, only_workgroup_count, 64, 8);
FIELD(AttnEmuStats, size, 0, 8);
FIELD(AttnEmuStats, instructions, 8, 8);
FIELD(AttnEmuStats, matrix_flops, 16, 8);
FIELD(AttnEmuStats, bytes_loaded, 24, 8);
FIELD(AttnEmuStats, lds_conflict_cycles, 32, 8);
FIELD(AttnEmuStats, cycles, 40, 8);
FIELD(AttnEmuStats, matrix_busy, 48, 8);
FIELD(AttnDiagnostic, severity, 0, 4);
FIELD(AttnDiagnostic, message, 8, 8);
FIELD(AttnDiagnostic, file, 16, 8);
FIELD(AttnDiagnostic, line, 24, 8);
FIELD(AttnDiagnostic, column, 32, 8);
FIELD(AttnDiagnostic, excerpt, 40, 8);
FIELD(AttnDiagnostic, excerpt_size, 48, 8);
FIELD(AttnDiagnostic, caret, 56, 8);
FIELD(AttnContextOptions, size, 0, 8);
FIELD(AttnContextOptions, on_diagnostic, 8, 8);
FIELD(AttnContextOptions, user, 16, 8);
FIELD(AttnContextOptions, allocate, 24, 8);
FIELD(AttnContextOptions, release, 32, 8);
FIXED(AttnType, 72);
FIELD(AttnType, element, 0, 4);
FIELD(AttnType, rank, 4, 4);
FIELD(AttnType, dims, 8, 64);
FIELD(AttnPassOptions, size, 0, 8);
FIELD(AttnPassOptions, passes, 8, 8);
FIELD(AttnPassOptions, pass_count, 16, 8);
FIELD(AttnPassOptions, after_pass, 24, 8);
FIELD(AttnPassOptions, user, 32, 8);
FIELD(AttnPassOptions, exact_fill, 40, 1);
FIXED(AttnSequenceLength, 32);
FIELD(AttnSequenceLength, input, 0, 8);
FIELD(AttnSequenceLength, is_clipped, 8, 1);
FIELD(AttnSequenceLength, min, 16, 8);
FIELD(AttnSequenceLength, max, 24, 8);
FIELD(AttnAttentionInfo, size, 0, 8);
FIELD(AttnAttentionInfo, masks, 8, 4);
FIELD(AttnAttentionInfo, length_count, 16, 8);
FIELD(AttnAttentionInfo, lengths, 24, 8);
FIELD(AttnAttentionInfo, batch, 32, 8);
FIELD(AttnAttentionInfo, heads, 40, 8);
FIELD(AttnAttentionInfo, kv_heads, 48, 8);
FIELD(AttnAttentionInfo, queries, 56, 8);
FIELD(AttnAttentionInfo, keys, 64, 8);
FIXED(AttnKeyRanges, 32);
FIELD(AttnKeyRanges, begin, 0, 16);
FIELD(AttnKeyRanges, end, 16, 16);
FIELD(AttnRow, size, 0, 8);
FIELD(AttnRow, batch, 8, 8);
FIELD(AttnRow, head, 16, 8);
FIELD(AttnRow, query, 24, 8);
FIELD(AttnRow, visible, 32, 32);
FIELD(AttnRow, certain, 64, 32);
FIELD(AttnParameter, type, 0, 8);
FIELD(AttnParameter, element_bytes, 8, 8);
FIELD(AttnParameter, rank, 16, 8);
FIELD(AttnParameter, shape, 24, 8);
FIELD(AttnParameter, strides, 32, 8);
FIELD(AttnParameter, bytes, 40, 8);
FIELD(AttnParameter, contents, 48, 4);
FIELD(AttnParameter, limit, 56, 8);
FIXED(AttnShape, 24);
FIELD(AttnShape, rank, 0, 8);
FIELD(AttnShape, dims, 8, 8);
FIELD(AttnShape, strides, 16, 8);
FIXED(AttnBuffer, 16);
FIELD(AttnBuffer, data, 0, 8);
FIELD(AttnBuffer, bytes, 8, 8);

VALUE(ATTN_LAYOUT_BHSD, 0);
VALUE(ATTN_LAYOUT_BSHD, 1);
VALUE(ATTN_EMIT_HSACO, 0);
VALUE(ATTN_EMIT_LLVM, 1);
VALUE(ATTN_EMIT_ASM, 2);
VALUE(ATTN_EMIT_PLAN, 3);
VALUE(ATTN_EMIT_EXPLAIN, 4);
VALUE(ATTN_EMU_CHECK_WAITS, 1);
VALUE(ATTN_EMU_CHECK_RACES, 2);
VALUE(ATTN_EMU_CHECK_BARRIERS, 4);
VALUE(ATTN_EMU_CHECK_UNWRITTEN, 8);
VALUE(ATTN_EMU_CHECK_ORDER, 16);
VALUE(ATTN_SEVERITY_ERROR, 0);
VALUE(ATTN_SEVERITY_REMARK, 1);
VALUE(ATTN_I1, 0);
VALUE(ATTN_I8, 1);
VALUE(ATTN_I16, 2);
VALUE(ATTN_I32, 3);
VALUE(ATTN_I64, 4);
VALUE(ATTN_F16, 5);
VALUE(ATTN_BF16, 6);
VALUE(ATTN_F32, 7);
VALUE(ATTN_F64, 8);
VALUE(ATTN_MAX_RANK, 8);
VALUE(ATTN_DYNAMIC, -1);
VALUE(ATTN_MASK_CAUSAL, 1);
VALUE(ATTN_MASK_KV_CACHE, 2);
VALUE(ATTN_MASK_SLIDING_WINDOW, 4);
VALUE(ATTN_CONTENTS_ANY, 0);
VALUE(ATTN_CONTENTS_LENGTH, 1);
VALUE(ATTN_CONTENTS_INDEX, 2);
VALUE(ATTN_CONTENTS_STARTS, 3);

// A declaration that conflicts with the header's is an error.
AttnModule *attn_module_create(AttnContext *context);
AttnFunction *attn_function_create(AttnModule *module, const char *name);
AttnValue *attn_build_input(AttnFunction *function, const AttnType *type, const int64_t *strides);
bool attn_value_type(AttnFunction *function, const AttnValue *value, AttnType *type);
int64_t attn_build_size(AttnFunction *function, const char *name, int64_t x, int64_t y);
AttnValue *attn_build_splat(AttnFunction *function, const AttnType *type, double value);
AttnValue *attn_build_constant(AttnFunction *function, const AttnType *type, const void *elements);
AttnValue *attn_build_op(AttnFunction *function, const char *name, AttnValue *const *operands,
                         size_t operand_count, const AttnOpAttributes *attributes);
bool attn_build_return(AttnFunction *function, AttnValue *const *results, size_t count);
AttnFunction *attn_build_attention(AttnModule *module, const AttnAttentionDesc *desc);
bool attn_window_decode(AttnContext *context, const char *mask, AttnWindow *window);
bool attn_compile(AttnModule *module, const AttnCompileOptions *options, AttnEmit emit,
                  AttnWriteFn write, void *user);
const void *attn_compile_to_memory(AttnModule *module, const AttnCompileOptions *options,
                                   AttnEmit emit, size_t *size);
const char *attn_target_name(size_t index);
AttnDevice *attn_hip_open_device(AttnError *error);
AttnDevice *attn_emu_open_device(const AttnEmuOptions *options, AttnError *error);
AttnEmu *attn_emu_of_device(AttnDevice *device);
const char *attn_emu_target_name(size_t index);
AttnEmu *attn_emu_create(const AttnEmuOptions *options);
void attn_emu_destroy(AttnEmu *emu);
const char *attn_emu_error(const AttnEmu *emu);
void *attn_emu_alloc(AttnEmu *emu, size_t bytes);
bool attn_emu_free(AttnEmu *emu, void *buffer);
bool attn_emu_owns(const AttnEmu *emu, const void *address, size_t bytes);
AttnEmuModule *attn_emu_load(AttnEmu *emu, const void *image, size_t bytes);
void attn_emu_unload(AttnEmu *emu, AttnEmuModule *module);
const char *attn_emu_module_target(const AttnEmuModule *module);
const AttnEmuKernel *attn_emu_kernel_at(const AttnEmuModule *module, size_t index);
const AttnEmuKernel *attn_emu_find_kernel(const AttnEmuModule *module, const char *name);
bool attn_emu_launch(AttnEmu *emu, const AttnEmuKernel *kernel, const AttnEmuLaunch *launch);
void attn_emu_stats(const AttnEmu *emu, AttnEmuStats *stats);
const char *attn_version(void);
bool attn_diagnostic_print(const AttnDiagnostic *diagnostic, AttnWriteFn write, void *user);
AttnContext *attn_context_create(const AttnContextOptions *options);
void attn_context_destroy(AttnContext *context);
AttnModule *attn_module_parse(AttnContext *context, const char *name, const char *text,
                              size_t size);
AttnModule *attn_module_clone(const AttnModule *module);
void attn_module_destroy(AttnModule *module);
bool attn_module_print(const AttnModule *module, AttnWriteFn write, void *user);
size_t attn_module_function_count(const AttnModule *module);
AttnFunction *attn_module_function(const AttnModule *module, size_t index);
AttnFunction *attn_module_find_function(const AttnModule *module, const char *name);
const char *attn_element_name(AttnElement element);
size_t attn_element_size(AttnElement element);
const char *attn_function_name(const AttnFunction *function);
size_t attn_function_input_count(const AttnFunction *function);
size_t attn_function_result_count(const AttnFunction *function);
bool attn_function_input_type(const AttnFunction *function, size_t index, AttnType *type);
bool attn_function_result_type(const AttnFunction *function, size_t index, AttnType *type);
bool attn_function_infer_results(const AttnFunction *function, const AttnType *inputs,
                                 AttnType *results);
bool attn_function_interpret(const AttnFunction *function, const AttnType *input_types,
                             const void *const *inputs, void *const *results);
size_t attn_pass_count(void);
const char *attn_pass_name(size_t index);
const char *attn_pass_summary(size_t index);
bool attn_module_run_passes(AttnModule *module, const AttnPassOptions *options);
size_t attn_function_attention_count(const AttnFunction *function);
bool attn_function_attention_info(const AttnFunction *function, size_t attention,
                                  AttnAttentionInfo *info);
bool attn_function_row_keys(const AttnFunction *function, size_t attention,
                            const AttnType *input_types, const void *const *inputs, AttnRow *row);
bool attn_function_reference(const AttnFunction *function, const AttnPassOptions *options,
                             const AttnType *input_types, const void *const *inputs,
                             void *const *results);
AttnProgram *attn_program_load(AttnDevice *device, const void *image, size_t bytes,
                               AttnError *error);
AttnProgram *attn_program_load_file(AttnDevice *device, const char *path, AttnError *error);
void attn_program_destroy(AttnProgram *program);
const char *attn_program_target(const AttnProgram *program);
const char *attn_program_function_name(const AttnProgram *program, size_t index);
AttnCall *attn_call_create(const AttnProgram *program, const char *name, AttnError *error);
void attn_call_destroy(AttnCall *call);
size_t attn_call_input_count(const AttnCall *call);
size_t attn_call_output_count(const AttnCall *call);
const AttnParameter *attn_call_parameter(const AttnCall *call, size_t index);
bool attn_call_bind(AttnCall *call, const AttnShape *inputs, size_t count, AttnError *error);
bool attn_call_bind_sample(AttnCall *call, const AttnShape *inputs, size_t count, AttnError *error);
int64_t attn_call_workspace_bytes(const AttnCall *call);
bool attn_call_launch(AttnCall *call, const AttnBuffer *buffers, size_t count, AttnBuffer workspace,
                      void *stream, AttnError *error);
const char *attn_variant_name(size_t index);
AttnModule *attn_variant_create(AttnContext *context, const char *name);
typedef bool (*AttnWriteFn)(const void *bytes, size_t size, void *user);
typedef void (*AttnDiagnosticFn)(const AttnDiagnostic *diagnostic, void *user);
