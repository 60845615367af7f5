// Arithmetic, memory and structured control flow.
#include "codegen/emit.h"

#include <string.h>

enum { MAX_CALL_ARGUMENTS = 8 };

Val call(Kernel *k, const char *intrinsic, LLVMTypeRef result, Val *arguments, int count) {
  LLVMTypeRef types[MAX_CALL_ARGUMENTS];
  for (int n = 0; n < count; n++)
    types[n] = LLVMTypeOf(arguments[n]);
  LLVMTypeRef type = LLVMFunctionType(result, types, count, false);
  Val function = LLVMGetOrInsertFunction(k->module, intrinsic, strlen(intrinsic), type);
  return LLVMBuildCall2(k->builder, type, function, arguments, count, "");
}

Val call_overloaded(Kernel *k, const char *intrinsic, Val *arguments, int count) {
  LLVMTypeRef type = LLVMTypeOf(arguments[0]);
  unsigned id = LLVMLookupIntrinsicID(intrinsic, strlen(intrinsic));
  Val function = LLVMGetIntrinsicDeclaration(k->module, id, &type, 1);
  return LLVMBuildCall2(k->builder, LLVMGlobalGetValueType(function), function, arguments, count,
                        "");
}

static bool is_integer(Val value) {
  return LLVMGetTypeKind(LLVMTypeOf(value)) == LLVMIntegerTypeKind;
}

static Val integer_of_type(LLVMTypeRef type, int64_t value) {
  uint64_t mask = UINT64_MAX >> (64 - LLVMGetIntTypeWidth(type));
  return LLVMConstInt(type, (uint64_t)value & mask, false);
}

Val int32(Kernel *k, int64_t value) {
  return integer_of_type(k->i32, value);
}

Val float32(Kernel *k, double value) {
  return LLVMConstReal(k->f32, value);
}

Val int_like(Val model, int64_t value) {
  return integer_of_type(LLVMTypeOf(model), value);
}

Val float_like(Val model, double value) {
  return LLVMConstReal(LLVMTypeOf(model), value);
}

Val resize(Kernel *k, Val integer, LLVMTypeRef type) {
  return LLVMBuildIntCast2(k->builder, integer, type, LLVMTypeOf(integer) != k->i1, "");
}

Val reinterpret(Kernel *k, Val value, LLVMTypeRef type) {
  return LLVMBuildBitCast(k->builder, value, type, "");
}

// Returns whether they are integers.
static bool match_widths(Kernel *k, Val *a, Val *b) {
  if (!is_integer(*a))
    return false;
  if (LLVMGetIntTypeWidth(LLVMTypeOf(*a)) < LLVMGetIntTypeWidth(LLVMTypeOf(*b)))
    *a = resize(k, *a, LLVMTypeOf(*b));
  else
    *b = resize(k, *b, LLVMTypeOf(*a));
  return true;
}

static Val arithmetic(Kernel *k, LLVMOpcode on_integers, LLVMOpcode on_floats, Val a, Val b) {
  LLVMOpcode opcode = match_widths(k, &a, &b) ? on_integers : on_floats;
  return LLVMBuildBinOp(k->builder, opcode, a, b, "");
}

Val add(Kernel *k, Val a, Val b) {
  return arithmetic(k, LLVMAdd, LLVMFAdd, a, b);
}

Val sub(Kernel *k, Val a, Val b) {
  return arithmetic(k, LLVMSub, LLVMFSub, a, b);
}

Val mul(Kernel *k, Val a, Val b) {
  return arithmetic(k, LLVMMul, LLVMFMul, a, b);
}

Val quotient(Kernel *k, Val a, Val b) {
  return arithmetic(k, LLVMUDiv, LLVMFDiv, a, b);
}

Val modulo(Kernel *k, Val a, Val b) {
  return arithmetic(k, LLVMURem, LLVMFRem, a, b);
}

Val minimum(Kernel *k, Val a, Val b) {
  const char *name = match_widths(k, &a, &b) ? "llvm.smin" : "llvm.minnum";
  return call_overloaded(k, name, VALS(a, b));
}

Val maximum(Kernel *k, Val a, Val b) {
  const char *name = match_widths(k, &a, &b) ? "llvm.smax" : "llvm.maxnum";
  return call_overloaded(k, name, VALS(a, b));
}

Val less(Kernel *k, Val a, Val b) {
  if (match_widths(k, &a, &b))
    return LLVMBuildICmp(k->builder, LLVMIntSLT, a, b, "");
  return LLVMBuildFCmp(k->builder, LLVMRealOLT, a, b, "");
}

Val equal(Kernel *k, Val a, Val b) {
  if (match_widths(k, &a, &b))
    return LLVMBuildICmp(k->builder, LLVMIntEQ, a, b, "");
  return LLVMBuildFCmp(k->builder, LLVMRealOEQ, a, b, "");
}

Val choose(Kernel *k, Val condition, Val if_true, Val if_false) {
  match_widths(k, &if_true, &if_false);
  return LLVMBuildSelect(k->builder, condition, if_true, if_false, "");
}

Val plus(Kernel *k, Val a, int64_t b) {
  return b ? add(k, a, int_like(a, b)) : a;
}

Val times(Kernel *k, Val a, int64_t b) {
  return b == 1 ? a : mul(k, a, int_like(a, b));
}

Val both(Kernel *k, Val a, Val b) {
  return LLVMBuildAnd(k->builder, a, b, "");
}

Val either(Kernel *k, Val a, Val b) {
  return LLVMBuildOr(k->builder, a, b, "");
}

Val negation(Kernel *k, Val a) {
  return is_integer(a) ? LLVMBuildNot(k->builder, a, "") : LLVMBuildFNeg(k->builder, a, "");
}

Val multiply_add(Kernel *k, Val a, Val b, Val c) {
  return call_overloaded(k, "llvm.fma", VALS(a, b, c));
}

Val fast_exp2(Kernel *k, Val x) {
  return call_overloaded(k, "llvm.amdgcn.exp2", VALS(x));
}

Val fast_reciprocal(Kernel *k, Val x) {
  return call_overloaded(k, "llvm.amdgcn.rcp", VALS(x));
}

Val extract(Kernel *k, Val vector, int position) {
  if (LLVMGetTypeKind(LLVMTypeOf(vector)) != LLVMVectorTypeKind)
    return vector;
  return LLVMBuildExtractElement(k->builder, vector, int32(k, position), "");
}

Val insert(Kernel *k, Val vector, int position, Val value) {
  return LLVMBuildInsertElement(k->builder, vector, value, int32(k, position), "");
}

Val gather_vector(Kernel *k, const Val *values, int count) {
  if (count == 1)
    return values[0];
  Val vector = LLVMGetPoison(LLVMVectorType(LLVMTypeOf(values[0]), count));
  for (int n = 0; n < count; n++)
    vector = insert(k, vector, n, values[n]);
  return vector;
}

Val pick(Kernel *k, const Val *values, int count, int stride, Val position) {
  Val value = values[0];
  for (int n = 1; n < count; n++)
    value = choose(k, equal(k, position, int32(k, n)), values[n * stride], value);
  return value;
}

Val byte_address(Kernel *k, Val pointer, Val offset) {
  return LLVMBuildGEP2(k->builder, k->i8, pointer, &offset, 1, "");
}

static void set_metadata(Kernel *k, Val instruction, const char *kind, LLVMMetadataRef *items,
                         size_t count) {
  LLVMSetMetadata(instruction, LLVMGetMDKindIDInContext(k->context, kind, strlen(kind)),
                  LLVMMetadataAsValue(k->context, LLVMMDNodeInContext2(k->context, items, count)));
}

static LLVMMetadataRef metadata_string(Kernel *k, const char *text) {
  return LLVMMDStringInContext2(k->context, text, strlen(text));
}

Val load(Kernel *k, LLVMTypeRef type, Val pointer, int alignment) {
  Val value = LLVMBuildLoad2(k->builder, type, pointer, "");
  LLVMSetAlignment(value, alignment);
  return value;
}

Val load_invariant(Kernel *k, LLVMTypeRef type, Val pointer, int alignment) {
  Val value = load(k, type, pointer, alignment);
  set_metadata(k, value, "invariant.load", NULL, 0);
  return value;
}

void store(Kernel *k, Val value, Val pointer, int alignment) {
  LLVMSetAlignment(LLVMBuildStore(k->builder, value, pointer), alignment);
}

Val unset_variable(Kernel *k, LLVMTypeRef type) {
  LLVMBasicBlockRef here = LLVMGetInsertBlock(k->builder);
  LLVMBasicBlockRef entry = LLVMGetEntryBasicBlock(k->function);
  LLVMPositionBuilder(k->builder, entry, LLVMGetFirstInstruction(entry));
  Val slot = LLVMBuildAlloca(k->builder, type, "");
  LLVMPositionBuilderAtEnd(k->builder, here);
  return slot;
}

Val variable(Kernel *k, Val initial) {
  Val slot = unset_variable(k, LLVMTypeOf(initial));
  set(k, slot, initial);
  return slot;
}

Val get(Kernel *k, Val slot) {
  return LLVMBuildLoad2(k->builder, LLVMGetAllocatedType(slot), slot, "");
}

void set(Kernel *k, Val slot, Val value) {
  LLVMBuildStore(k->builder, value, slot);
}

Val *get_all(Kernel *k, const Val *slots, int count) {
  Val *values = NEW(k->arena, Val, count);
  for (int n = 0; n < count; n++)
    values[n] = get(k, slots[n]);
  return values;
}

void set_all(Kernel *k, const Val *slots, const Val *values, int count) {
  for (int n = 0; n < count; n++)
    set(k, slots[n], values[n]);
}

static LLVMBasicBlockRef new_block(Kernel *k) {
  return LLVMAppendBasicBlockInContext(k->context, k->function, "");
}

// Keeps the blocks in the order in which they are written.
static void continue_in(Kernel *k, LLVMBasicBlockRef block) {
  LLVMMoveBasicBlockAfter(block, LLVMGetInsertBlock(k->builder));
  LLVMPositionBuilderAtEnd(k->builder, block);
}

Branch begin_if(Kernel *k, Val condition) {
  LLVMBasicBlockRef taken = new_block(k), next = new_block(k);
  LLVMBuildCondBr(k->builder, condition, taken, next);
  continue_in(k, taken);
  return (Branch){next};
}

Branch begin_rare_if(Kernel *k, Val condition) {
  LLVMBasicBlockRef before = LLVMGetInsertBlock(k->builder);
  Branch branch = begin_if(k, condition);
  LLVMMetadataRef weights[] = {metadata_string(k, "branch_weights"),
                               LLVMValueAsMetadata(int32(k, 1)), LLVMValueAsMetadata(int32(k, 20))};
  set_metadata(k, LLVMGetBasicBlockTerminator(before), "prof", weights, COUNT_OF(weights));
  return branch;
}

void end_if(Kernel *k, Branch branch) {
  LLVMBuildBr(k->builder, branch.next);
  continue_in(k, branch.next);
}

void return_if(Kernel *k, Val condition) {
  Branch branch = begin_if(k, condition);
  LLVMBuildRetVoid(k->builder);
  continue_in(k, branch.next);
}

Loop begin_loop(Kernel *k, Val first, Val end, Val step) {
  match_widths(k, &first, &end);
  Loop loop = {.slot = variable(k, first), .end = end, .step = resize(k, step, LLVMTypeOf(end))};
  loop.after = begin_if(k, less(k, first, end)).next;
  loop.body = new_block(k);
  end_if(k, (Branch){loop.body});
  loop.counter = get(k, loop.slot);
  return loop;
}

void end_loop(Kernel *k, Loop loop) {
  // Tested by what is left, since the next counter may not fit its type.
  Val again = less(k, loop.step, sub(k, loop.end, loop.counter));
  set(k, loop.slot, add(k, loop.counter, loop.step));
  LLVMBuildCondBr(k->builder, again, loop.body, loop.after);
  continue_in(k, loop.after);
}

LLVMBasicBlockRef begin_repeat(Kernel *k) {
  LLVMBasicBlockRef body = new_block(k);
  end_if(k, (Branch){body});
  return body;
}

void repeat_if(Kernel *k, LLVMBasicBlockRef body, Val condition) {
  LLVMBasicBlockRef after = new_block(k);
  LLVMBuildCondBr(k->builder, condition, body, after);
  continue_in(k, after);
}

Val lanes_where(Kernel *k, Val condition) {
  if (k->target->wave_size == 64)
    return call(k, "llvm.amdgcn.ballot.i64", k->i64, VALS(condition));
  return call(k, "llvm.amdgcn.ballot.i32", k->i32, VALS(condition));
}

Val in_any_lane(Kernel *k, Val condition) {
  Val lanes = lanes_where(k, condition);
  return LLVMBuildICmp(k->builder, LLVMIntNE, lanes, int_like(lanes, 0), "");
}

Val from_first_lane(Kernel *k, Val value) {
  return call_overloaded(k, "llvm.amdgcn.readfirstlane", VALS(value));
}

static Val permute_in_rows(Kernel *k, Val bits, int control) {
  Val all = int32(k, 15);
  return call_overloaded(k, "llvm.amdgcn.update.dpp",
                         VALS(LLVMGetPoison(LLVMTypeOf(bits)), bits, int32(k, control), all, all,
                              LLVMConstAllOnes(k->i1)));
}

Val hide_value(Kernel *k, Val value) {
  enum { STAY_IN_PLACE = 0xE4 };
  return permute_in_rows(k, value, STAY_IN_PLACE);
}

Val from_lane_of_16(Kernel *k, Val value, int lane) {
  enum { SHARE_LANE = 0x150 };
  return permute_in_rows(k, value, SHARE_LANE + lane);
}

static Val bits_from_lane_xor(Kernel *k, Val bits, int distance) {
  enum { SWAP_NEIGHBOURS = 0xB1, SWAP_PAIRS = 0x4E, REVERSE_FOUR = 0x1B };
  enum { REVERSE_EIGHT = 0x141, ROTATE_BY_EIGHT = 0x128 };
  switch (distance) {
  case 1: return permute_in_rows(k, bits, SWAP_NEIGHBOURS);
  case 2: return permute_in_rows(k, bits, SWAP_PAIRS);
  case 4: return permute_in_rows(k, permute_in_rows(k, bits, REVERSE_EIGHT), REVERSE_FOUR);
  case 8: return permute_in_rows(k, bits, ROTATE_BY_EIGHT);
  default: break;
  }
  Val no = LLVMConstNull(k->i1);
  if (k->target->wave_size == 32)
    return call_overloaded(
        k, "llvm.amdgcn.permlanex16",
        VALS(LLVMGetPoison(k->i32), bits, int32(k, 0x76543210), int32(k, 0xFEDCBA98), no, no));
  Val lane = LLVMBuildXor(k->builder, k->indices[INDEX_LANE], int32(k, distance), "");
  return call(k, "llvm.amdgcn.ds.bpermute", k->i32, VALS(times(k, lane, 4), bits));
}

Val from_lane_xor(Kernel *k, Val value, int distance) {
  return reinterpret(k, bits_from_lane_xor(k, reinterpret(k, value, k->i32), distance),
                     LLVMTypeOf(value));
}

Val across_lanes(Kernel *k, Val value, Combine *combine, int first, int end) {
  for (int distance = first; distance < end; distance *= 2)
    value = combine(k, value, from_lane_xor(k, value, distance));
  return value;
}

static void fence_lds(Kernel *k, LLVMAtomicOrdering ordering) {
  unsigned scope = LLVMGetSyncScopeID(k->context, "workgroup", strlen("workgroup"));
  LLVMMetadataRef only_lds[] = {metadata_string(k, "amdgpu-synchronize-as"),
                                metadata_string(k, "local")};
  set_metadata(k, LLVMBuildFenceSyncScope(k->builder, ordering, scope, ""), "mmra", only_lds,
               COUNT_OF(only_lds));
}

void barrier(Kernel *k) {
  fence_lds(k, LLVMAtomicOrderingRelease);
  call(k, "llvm.amdgcn.s.barrier", k->none, NULL, 0);
  fence_lds(k, LLVMAtomicOrderingAcquire);
}

void keep_apart(Kernel *k, Val instruction, bool is_copy) {
  LLVMMetadataRef name = metadata_string(k, "lds"), scopes[2];
  LLVMMetadataRef domain = LLVMMDNodeInContext2(k->context, &name, 1);
  for (int n = 0; n < 2; n++) {
    LLVMMetadataRef scope[] = {metadata_string(k, n ? "copies" : "reads"), domain};
    scopes[n] = LLVMMDNodeInContext2(k->context, scope, COUNT_OF(scope));
  }
  set_metadata(k, instruction, "alias.scope", &scopes[is_copy], 1);
  set_metadata(k, instruction, "noalias", &scopes[!is_copy], 1);
}

void keep_order(Kernel *k) {
  call(k, "llvm.amdgcn.sched.barrier", k->none, VALS(int32(k, 0)));
}
