// A kernel's function, its arguments, and the memory behind them.
#include "codegen/emit.h"

#include "codegen/errata.h"

#include <string.h>

enum { BUFFER_ALIGNMENT = 16, MAX_PRELOADED = 7 };

static void set_attribute(Kernel *k, const char *name, const char *value) {
  LLVMAddAttributeAtIndex(
      k->function, LLVMAttributeFunctionIndex,
      LLVMCreateStringAttribute(k->context, name, strlen(name), value, strlen(value)));
}

static int pointer_count(const Program *program) {
  const Block *body = &program->function->body;
  return (int)(body->arguments.count + body->results.count) + (program->workspace.count > 0);
}

static LLVMTypeRef kernel_type(Kernel *k) {
  const Function *function = k->program->function;
  int pointers = pointer_count(k->program), count = pointers + (int)function->sizes.count;
  LLVMTypeRef *types = NEW(k->arena, LLVMTypeRef, count);
  for (int n = 0; n < count; n++)
    types[n] = n < pointers ? LLVMPointerTypeInContext(k->context, SPACE_GLOBAL)
               : function->sizes.items[n - pointers].is_stride ? k->i64
                                                               : k->i32;
  return LLVMFunctionType(k->none, types, count, false);
}

static void remove_feature(Kernel *k, const char *name) {
  const char *features = k->program->compilation->id.features;
  set_attribute(k, "target-features",
                arena_format(k->arena, "%s%s-%s", features, *features ? "," : "", name));
}

static void set_limits(Kernel *k, const Launch *launch) {
  const Target *target = k->target;
  int fewest = target->has_errata ? target->simd_registers / target->max_registers : 0;
  int waves = launch->waves_per_simd > fewest ? launch->waves_per_simd : fewest;
  if (waves)
    set_attribute(k, "amdgpu-waves-per-eu",
                  arena_format(k->arena, launch->waves_per_simd ? "%d,%d" : "%d", waves, waves));
  if (target->has_errata) {
    // LLVM drops the request above where LDS leaves room for fewer waves.
    remove_feature(k, "1024-addressable-vgprs");
    set_attribute(k, "amdgpu-num-sgpr", arena_format(k->arena, "%d", ERRATA_FIRST_SCALAR));
  } else if (target->overlaps_matrix) {
    // Packed f32 instructions cannot run beside a matrix instruction.
    remove_feature(k, "packed-fp32-ops");
  }
}

void kernel_begin(Kernel *k, const Launch *launch) {
  k->function = LLVMAddFunction(k->module, launch->name, kernel_type(k));
  LLVMSetFunctionCallConv(k->function, LLVMAMDGPUKERNELCallConv);
  set_attribute(k, "amdgpu-flat-work-group-size",
                arena_format(k->arena, "%d,%d", launch->threads, launch->threads));
  set_limits(k, launch);
  // LLVM takes as many as fit, and keeps a prologue for firmware that does not preload.
  unsigned in_register = LLVMGetEnumAttributeKindForName("inreg", strlen("inreg"));
  for (unsigned n = 0;
       k->target->preloads_arguments && n < LLVMCountParams(k->function) && n < MAX_PRELOADED; n++)
    LLVMAddAttributeAtIndex(k->function, n + 1,
                            LLVMCreateEnumAttribute(k->context, in_register, 0));
  LLVMPositionBuilderAtEnd(k->builder, LLVMAppendBasicBlockInContext(k->context, k->function, ""));
  memset((void *)k->indices, 0, sizeof k->indices);
  k->indices[INDEX_THREAD] = call(k, "llvm.amdgcn.workitem.id.x", k->i32, NULL, 0);
  k->indices[INDEX_LANE] = both(k, k->indices[INDEX_THREAD], int32(k, k->target->wave_size - 1));
  k->indices[INDEX_WORKGROUP] = call(k, "llvm.amdgcn.workgroup.id.x", k->i32, NULL, 0);
}

Val kernel_size(Kernel *k, int number) {
  return LLVMGetParam(k->function, pointer_count(k->program) + number);
}

Val kernel_global(Kernel *k, const void *bytes, size_t size) {
  Val contents = LLVMConstStringInContext2(k->context, bytes, size, true);
  Val global = LLVMAddGlobalInAddressSpace(k->module, LLVMTypeOf(contents), "", SPACE_GLOBAL);
  LLVMSetInitializer(global, contents);
  LLVMSetGlobalConstant(global, true);
  LLVMSetLinkage(global, LLVMPrivateLinkage);
  LLVMSetAlignment(global, BUFFER_ALIGNMENT);
  return global;
}

static Val constant_buffer(Kernel *k, const Op *op) {
  Val global = table_find(k->constants, (const void *)&op, sizeof op);
  if (global)
    return global;
  const Type *type = op->results->type;
  size_t bytes = element_info[type->element].bytes;
  if (op->attr.constant.data) {
    global = kernel_global(k, op->attr.constant.data,
                           bytes * type_element_count(k->exprs, type)->number);
  } else {
    uint64_t splat = 0;
    scalar_store(type->element, &splat, 0, op->attr.constant.splat);
    global = kernel_global(k, &splat, bytes);
  }
  *table_slot(k->constants, (const void *)&op, sizeof op) = global;
  return global;
}

Val kernel_buffer(Kernel *k, const Storage *storage) {
  size_t inputs = k->program->function->body.arguments.count;
  switch (storage->home) {
  case HOME_INPUT: return LLVMGetParam(k->function, storage->position);
  case HOME_OUTPUT: return LLVMGetParam(k->function, inputs + storage->position);
  case HOME_CONSTANT: return constant_buffer(k, storage->constant);
  default:
    return byte_address(k, LLVMGetParam(k->function, pointer_count(k->program) - 1),
                        emit_expr(k, storage->start));
  }
}

Val kernel_lds(Kernel *k, int bytes) {
  LLVMTypeRef type = LLVMArrayType2(k->i8, bytes);
  Val lds = LLVMAddGlobalInAddressSpace(k->module, type, "lds.tiles", SPACE_LDS);
  LLVMSetInitializer(lds, LLVMGetPoison(type));
  LLVMSetLinkage(lds, LLVMInternalLinkage);
  LLVMSetAlignment(lds, BUFFER_ALIGNMENT);
  return lds;
}

LLVMTypeRef register_type(Kernel *k, Element element) {
  if (element_info[element].is_float)
    return element == ELEMENT_F64 ? k->f64 : k->f32;
  return LLVMIntTypeInContext(k->context, element_info[element].bits);
}

static LLVMTypeRef bits_type(Kernel *k, Element element) {
  return LLVMIntTypeInContext(k->context, 8 * element_info[element].bytes);
}

Val scalar_constant(Kernel *k, Element element, Scalar value) {
  Val zero = LLVMConstNull(register_type(k, element));
  return element_info[element].is_float ? float_like(zero, value.f) : int_like(zero, value.i);
}

Val to_bits(Kernel *k, Element element, Val value) {
  if (!element_info[element].is_float)
    return resize(k, value, bits_type(k, element));
  LLVMTypeRef type = element == ELEMENT_F16    ? k->f16
                     : element == ELEMENT_BF16 ? LLVMBFloatTypeInContext(k->context)
                                               : register_type(k, element);
  return reinterpret(k, LLVMBuildFPCast(k->builder, value, type, ""), bits_type(k, element));
}

Val from_bits(Kernel *k, Element element, Val bits) {
  switch (element) {
  case ELEMENT_I1: return negation(k, equal(k, bits, int_like(bits, 0)));
  case ELEMENT_F16: return LLVMBuildFPExt(k->builder, reinterpret(k, bits, k->f16), k->f32, "");
  case ELEMENT_BF16:
    return reinterpret(k, times(k, LLVMBuildZExt(k->builder, bits, k->i32, ""), 1 << 16), k->f32);
  default: return reinterpret(k, bits, register_type(k, element));
  }
}

Val element_address(Kernel *k, const Storage *storage, const Expr *offset) {
  const Expr *bytes = expr_scale(k->exprs, offset, element_info[storage->type->element].bytes);
  // The constant term goes last, where it can become the instruction's own offset.
  int64_t constant = bytes->kind == EXPR_SUM ? bytes->number : 0;
  const Expr *rest = expr_offset(k->exprs, bytes, -constant);
  Val distance = emit_expr(k, rest);
  distance = LLVMBuildIntCast2(k->builder, distance, k->i64, rest->min < 0, "");
  // LLVM 22 passes an offset that it knows to be below 2^32 in those 32 bits, sign and all.
  if (k->target->has_signed_offsets && rest->max > INT32_MAX)
    distance = hide_value(k, distance);
  Val address = byte_address(k, kernel_buffer(k, storage), distance);
  return constant ? byte_address(k, address, int_like(distance, constant)) : address;
}

Val load_element(Kernel *k, const Storage *storage, const Expr *const *indices) {
  const Type *type = storage->type;
  Val address = element_address(k, storage, storage_offset(k->exprs, storage, indices));
  // No clamp can keep an index inside an empty tensor.
  for (int axis = 0; axis < type->rank; axis++) {
    const Expr *dim = type->dims[axis];
    if (dim->min > 0 || (indices[axis]->min >= 0 &&
                         expr_at_most(k->exprs, indices[axis], expr_offset(k->exprs, dim, -1))))
      continue;
    const uint64_t zero = 0;
    address = choose(k, less(k, int32(k, 0), emit_expr(k, dim)), address,
                     kernel_global(k, &zero, sizeof zero));
  }
  Val bits =
      load_invariant(k, bits_type(k, type->element), address, element_info[type->element].bytes);
  return from_bits(k, type->element, bits);
}

void store_element(Kernel *k, const Storage *storage, const Expr *offset, Val value) {
  Element element = storage->type->element;
  store(k, to_bits(k, element, value), element_address(k, storage, offset),
        element_info[element].bytes);
}
