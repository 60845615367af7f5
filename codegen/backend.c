// Builds the LLVM module, optimises it and generates code.
#include "codegen/backend.h"

#include "codegen/emit.h"
#include "codegen/errata.h"
#include "codegen/interleave.h"
#include "codegen/llvm_memory.h"
#include "runtime/plan.h"

#include <llvm-c/Analysis.h>
#include <llvm-c/Target.h>
#include <llvm-c/TargetMachine.h>
#include <llvm-c/Transforms/PassBuilder.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>

static const char triple[] = "amdgcn-amd-amdhsa";

// Kernels are written unrolled and vectorised, so they need little more than tidying. The
// attributor drops the hidden arguments, and keeps accumulators in ordinary registers.
static const char pipeline[] =
    "function(sroa,early-cse,instcombine<no-verify-fixpoint>,simplifycfg,loop-mssa(licm),"
    "early-cse,adce),globaldce,amdgpu-attributor";

// What LLVM allocates is listed here, so that it is released even when our own memory runs out.
typedef struct Backend {
  const Compilation *compilation;
  AttnEmit emit;
  Text *output;               // or NULL, to measure only
  const Resources *resources; // once there is an object
  LLVMContextRef context;
  LLVMModuleRef module;
  LLVMBuilderRef builder;
  LLVMTargetMachineRef machine;
  LLVMMemoryBufferRef generated, linked;
  char *printed;
  char error[512];
} Backend;

static void initialize_llvm(void) {
  LLVMInitializeAMDGPUTargetInfo();
  LLVMInitializeAMDGPUTarget();
  LLVMInitializeAMDGPUTargetMC();
  LLVMInitializeAMDGPUAsmPrinter();
  LLVMInitializeAMDGPUAsmParser();
}

// Keeps the first error, and releases LLVM's text.
static void record_error(Backend *backend, bool failed, char *message) {
  if (failed && !backend->error[0])
    (void)snprintf(backend->error, sizeof backend->error, "LLVM failed: %s",
                   message ? message : "");
  LLVMDisposeMessage(message);
}

// LLVM reports some errors only here, and then returns an object as if all were well.
static void on_diagnostic(LLVMDiagnosticInfoRef info, void *data) {
  if (LLVMGetDiagInfoSeverity(info) == LLVMDSError)
    record_error(data, true, LLVMGetDiagInfoDescription(info));
}

static void create_module(Backend *backend) {
  LLVMDisposeModule(backend->module);
  backend->module = LLVMModuleCreateWithNameInContext("attn", backend->context);
  LLVMSetTarget(backend->module, triple);
  LLVMTargetDataRef layout = LLVMCreateTargetDataLayout(backend->machine);
  LLVMSetModuleDataLayout(backend->module, layout);
  LLVMDisposeTargetData(layout);
  static const char flag[] = "amdhsa_code_object_version";
  Val version = LLVMConstInt(LLVMInt32TypeInContext(backend->context),
                             100ULL * backend->compilation->target->code_object_version, false);
  LLVMAddModuleFlag(backend->module, LLVMModuleFlagBehaviorError, flag, strlen(flag),
                    LLVMValueAsMetadata(version));
}

static void start_llvm(Backend *backend) {
  const TargetId *id = &backend->compilation->id;
  backend->context = LLVMContextCreate();
  LLVMContextSetDiagnosticHandler(backend->context, on_diagnostic, backend);
  backend->builder = LLVMCreateBuilderInContext(backend->context);
  LLVMTargetRef target = NULL;
  char *message = NULL;
  bool failed = LLVMGetTargetFromTriple(triple, &target, &message);
  record_error(backend, failed, message);
  if (failed)
    return;
  backend->machine =
      LLVMCreateTargetMachine(target, triple, id->target->name, id->features,
                              LLVMCodeGenLevelDefault, LLVMRelocPIC, LLVMCodeModelDefault);
  create_module(backend);
}

static Kernel new_kernel(const Backend *backend, Arena *arena) {
  LLVMContextRef context = backend->context;
  Table *constants = NEW(arena, Table, 1);
  constants->arena = arena;
  return (Kernel){.target = backend->compilation->target,
                  .arena = arena,
                  .exprs = backend->compilation->module->exprs,
                  .context = context,
                  .module = backend->module,
                  .builder = backend->builder,
                  .constants = constants,
                  .i1 = LLVMInt1TypeInContext(context),
                  .i8 = LLVMInt8TypeInContext(context),
                  .i16 = LLVMInt16TypeInContext(context),
                  .i32 = LLVMInt32TypeInContext(context),
                  .i64 = LLVMInt64TypeInContext(context),
                  .f16 = LLVMHalfTypeInContext(context),
                  .f32 = LLVMFloatTypeInContext(context),
                  .f64 = LLVMDoubleTypeInContext(context),
                  .none = LLVMVoidTypeInContext(context)};
}

static void emit_program(Kernel *k, const Program *program) {
  k->program = program;
  k->values = NEW(k->arena, Val, program->function->value_count);
  for (size_t n = 0; n < program->launches.count; n++) {
    const Launch *launch = &program->launches.items[n];
    kernel_begin(k, launch);
    launch->emit(k, launch);
    LLVMBuildRetVoid(k->builder);
  }
}

static void optimize(Backend *backend, Kernel *k) {
  char *message = NULL;
  bool failed = LLVMVerifyModule(backend->module, LLVMReturnStatusAction, &message);
  record_error(backend, failed, message);
  if (failed)
    return;
  LLVMPassBuilderOptionsRef options = LLVMCreatePassBuilderOptions();
  LLVMErrorRef error = LLVMRunPasses(backend->module, pipeline, backend->machine, options);
  LLVMDisposePassBuilderOptions(options);
  if (error) {
    message = LLVMGetErrorMessage(error);
    record_error(backend, true, LLVMCreateMessage(message));
    LLVMDisposeErrorMessage(message);
  }
  for (size_t p = 0; p < backend->compilation->programs.count; p++) {
    const Program *program = backend->compilation->programs.items[p];
    for (size_t n = 0; n < program->launches.count; n++) {
      const Launch *launch = &program->launches.items[n];
      if (launch->read_lead)
        interleave(k, LLVMGetNamedFunction(k->module, launch->name), launch->read_lead);
    }
  }
}

static void embed_plan(Kernel *k, const Compilation *compilation) {
  Text plan = {.arena = k->arena};
  plan_write(&plan, compilation);
  Val global = kernel_global(k, plan.data, plan.size);
  LLVMSetSection(global, ATTN_PLAN_SECTION);
}

static void run_machine(Backend *backend, LLVMCodeGenFileType type, Text *result) {
  LLVMDisposeMemoryBuffer(backend->generated);
  backend->generated = NULL;
  char *message = NULL;
  bool failed = LLVMTargetMachineEmitToMemoryBuffer(backend->machine, backend->module, type,
                                                    &message, &backend->generated);
  record_error(backend, failed, message);
  if (!backend->error[0])
    text_append(result, LLVMGetBufferStart(backend->generated),
                LLVMGetBufferSize(backend->generated));
}

// The C API reaches the assembler only through a module's inline assembly. That module adds a
// metadata note of its own, which lists no kernels.
static void assemble(Backend *backend, const Text *assembly, Text *object) {
  create_module(backend);
  LLVMSetModuleInlineAsm2(backend->module, assembly->data, assembly->size);
  run_machine(backend, LLVMObjectFile, object);
  if (!backend->error[0])
    keep_first_note(object->data);
}

// Makes the assembly or the object, whichever is wanted, or both where one leads to the other.
static void generate(Backend *backend, Text *assembly, Text *object) {
  if (backend->compilation->target->has_errata) {
    Text unmended = {.arena = assembly->arena};
    run_machine(backend, LLVMAssemblyFile, &unmended);
    if (backend->error[0])
      return;
    errata_mend(assembly, unmended.data, unmended.size);
    assemble(backend, assembly, object);
  } else if (backend->emit == ATTN_EMIT_ASM) {
    run_machine(backend, LLVMAssemblyFile, assembly);
  } else {
    run_machine(backend, LLVMObjectFile, object);
  }
}

static bool write_output(Backend *backend, const Text *assembly, const Text *object) {
  if (backend->emit == ATTN_EMIT_LLVM) {
    backend->printed = LLVMPrintModuleToString(backend->module);
    text_append(backend->output, backend->printed, strlen(backend->printed));
  } else if (backend->emit == ATTN_EMIT_ASM) {
    text_append(backend->output, assembly->data, assembly->size);
  } else {
    if (!link_code_object(backend->compilation, object, &backend->linked))
      return false;
    text_append(backend->output, LLVMGetBufferStart(backend->linked),
                LLVMGetBufferSize(backend->linked));
  }
  return true;
}

static bool run_backend(Arena *scratch, void *data) {
  Backend *backend = data;
  const Compilation *compilation = backend->compilation;
  if (!has_memory_to_emit(compilation))
    return false;
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, initialize_llvm);
  start_llvm(backend);
  Kernel k = new_kernel(backend, scratch);
  for (size_t n = 0; !backend->error[0] && n < compilation->programs.count; n++)
    emit_program(&k, compilation->programs.items[n]);
  if (!backend->error[0] && !has_memory_to_generate(compilation, backend->module, backend->emit))
    return false;
  if (!backend->error[0])
    optimize(backend, &k);
  if (!backend->error[0])
    embed_plan(&k, compilation);
  Text assembly = {.arena = scratch}, object = {.arena = scratch};
  if (!backend->error[0] && backend->emit != ATTN_EMIT_LLVM)
    generate(backend, &assembly, &object);
  if (backend->error[0])
    return report_error(compilation->module->context, (Location){0}, "%s", backend->error);
  if (object.size)
    backend->resources = resources_read(compilation, object.data);
  if (!backend->output)
    return true;
  return (!backend->resources || resources_check(compilation, backend->resources)) &&
         write_output(backend, &assembly, &object);
}

static bool run_and_release(Backend *backend) {
  bool succeeded = context_guard(backend->compilation->module->context, run_backend, backend);
  LLVMDisposeMessage(backend->printed);
  LLVMDisposeMemoryBuffer(backend->linked);
  LLVMDisposeMemoryBuffer(backend->generated);
  LLVMDisposeTargetMachine(backend->machine);
  LLVMDisposeBuilder(backend->builder);
  LLVMDisposeModule(backend->module);
  LLVMContextDispose(backend->context);
  return succeeded;
}

bool backend_emit(const Compilation *compilation, AttnEmit emit, Text *output) {
  return run_and_release(&(Backend){.compilation = compilation, .emit = emit, .output = output});
}

bool backend_measure(const Compilation *compilation, const Resources **resources) {
  Backend backend = {.compilation = compilation, .emit = ATTN_EMIT_HSACO};
  bool succeeded = run_and_release(&backend);
  *resources = backend.resources;
  return succeeded;
}
