// What makes a function a kernel, and what it is given.
#include "codegen/targets/amdgpu/amdgpu.h"

#include "codegen/targets/amdgpu/errata.h"

#include <string.h>

enum { MAX_PRELOADED = 7, LDS_ALIGNMENT = 16 };

static void remove_feature(Kernel *k, const char *name) {
  const char *features = k->program->compilation->id.features;
  kernel_set_attribute(k, "target-features",
                       arena_format(k->arena, "%s%s-%s", features, *features ? "," : "", name));
}

static void set_limits(Kernel *k, const Launch *launch) {
  const Target *target = k->target;
  int fewest = target->has_errata ? target->simd_registers / target->max_registers : 0;
  int waves = launch->waves_per_simd > fewest ? launch->waves_per_simd : fewest;
  if (waves)
    kernel_set_attribute(
        k, "amdgpu-waves-per-eu",
        arena_format(k->arena, launch->waves_per_simd ? "%d,%d" : "%d", waves, waves));
  if (target->has_errata) {
    // LLVM drops the request above where LDS leaves room for fewer waves.
    remove_feature(k, "1024-addressable-vgprs");
    kernel_set_attribute(k, "amdgpu-num-sgpr", arena_format(k->arena, "%d", ERRATA_FIRST_SCALAR));
  } else if (target->overlaps_matrix) {
    // Packed f32 instructions cannot run beside a matrix instruction.
    remove_feature(k, "packed-fp32-ops");
  }
}

void amdgpu_begin_kernel(Kernel *k, const Launch *launch) {
  LLVMSetFunctionCallConv(k->function, LLVMAMDGPUKERNELCallConv);
  kernel_set_attribute(k, "amdgpu-flat-work-group-size",
                       arena_format(k->arena, "%d,%d", launch->threads, launch->threads));
  set_limits(k, launch);
  // LLVM takes as many as fit, and keeps a prologue for firmware that does not preload.
  unsigned in_register = attribute_kind("inreg");
  for (unsigned n = 0; chip_of(k->target)->preloads_arguments && n < LLVMCountParams(k->function) &&
                       n < MAX_PRELOADED;
       n++)
    LLVMAddAttributeAtIndex(k->function, n + 1,
                            LLVMCreateEnumAttribute(k->context, in_register, 0));
}

Val amdgpu_thread_id(Kernel *k) {
  return call(k, "llvm.amdgcn.workitem.id.x", k->i32, NULL, 0);
}

Val amdgpu_workgroup_id(Kernel *k) {
  return call(k, "llvm.amdgcn.workgroup.id.x", k->i32, NULL, 0);
}

Val amdgpu_declare_lds(Kernel *k, int bytes) {
  LLVMTypeRef type = LLVMArrayType2(k->i8, bytes);
  Val lds = LLVMAddGlobalInAddressSpace(k->module, type, "lds.tiles", SPACE_LDS);
  LLVMSetInitializer(lds, LLVMGetPoison(type));
  LLVMSetLinkage(lds, LLVMInternalLinkage);
  LLVMSetAlignment(lds, LDS_ALIGNMENT);
  return lds;
}
