#include "codegen/targets/nvptx/nvptx.h"

#include <string.h>

Val ptx(Kernel *k, const char *text, const char *constraints, LLVMTypeRef result, Val *arguments,
        int count) {
  LLVMTypeRef *types = NEW(k->arena, LLVMTypeRef, count);
  for (int n = 0; n < count; n++)
    types[n] = LLVMTypeOf(arguments[n]);
  LLVMTypeRef type = LLVMFunctionType(result, types, count, false);
  constraints = arena_format(k->arena, "%s%s~{memory}", constraints, *constraints ? "," : "");
  Val assembly = LLVMGetInlineAsm(type, text, strlen(text), constraints, strlen(constraints), true,
                                  false, LLVMInlineAsmDialectATT, false);
  Val instruction = LLVMBuildCall2(k->builder, type, assembly, arguments, count, "");
  // Many of these need the whole warp, so LLVM must not copy one into the arms of a branch.
  unsigned convergent = attribute_kind("convergent");
  LLVMAddCallSiteAttribute(instruction, LLVMAttributeFunctionIndex,
                           LLVMCreateEnumAttribute(k->context, convergent, 0));
  return instruction;
}

Val shared_address(Kernel *k, Val pointer) {
  return LLVMBuildPtrToInt(k->builder, pointer, k->i32, "");
}
