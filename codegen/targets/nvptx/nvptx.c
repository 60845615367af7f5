// The table of hooks for NVIDIA.
#include "codegen/targets/nvptx/nvptx.h"

const Vendor nvptx_vendor = {
    .loadable = ATTN_EMIT_PTX,
    .triple = "nvptx64-nvidia-cuda",
    // The driver's compiler does the rest, and hoists out of loops with an eye on registers.
    // A register of PTX holds a scalar.
    .pipeline = "function(sroa,early-cse,instcombine<no-verify-fixpoint>,scalarizer,simplifycfg,"
                "early-cse,adce),globaldce",
    .groups = &nvptx_group_hooks,
    .target = nvptx_target,
    .parse_features = nvptx_parse_features,
    .begin_kernel = nvptx_begin_kernel,
    .thread_id = nvptx_thread_id,
    .workgroup_id = nvptx_workgroup_id,
    .declare_lds = nvptx_declare_lds,
    .barrier = nvptx_barrier,
    .lanes_where = nvptx_lanes_where,
    .from_first_lane = nvptx_from_first_lane,
    .from_lane = nvptx_from_lane,
    .from_lane_xor = nvptx_from_lane_xor,
    .keep_order = nvptx_keep_order,
    .math = nvptx_math,
    .join_halves = nvptx_join_halves,
    .widen_f8 = nvptx_widen_f8,
    .narrow_f8 = nvptx_narrow_f8,
    .multiply = nvptx_multiply,
    .wide_offset = nvptx_wide_offset,
    .add_atomically = nvptx_add_atomically,
    .start_copy = nvptx_start_copy,
    .await_copies = nvptx_await_copies,
    .await_earlier_copies = nvptx_await_earlier_copies,
    .read_tile = nvptx_read_tile,
    .read_tile_in_order = nvptx_read_tile_in_order,
    .read_tile_transposed = nvptx_read_tile_transposed,
    .aim_transposed_read = nvptx_aim_transposed_read,
    .initialize = nvptx_initialize,
    .generate = nvptx_generate,
    .read_resources = nvptx_read_resources,
    .link = nvptx_link,
    .add_constants = nvptx_add_constants,
};
