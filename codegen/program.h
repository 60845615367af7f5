// A function as the device runs it: where each tensor lies, and the launches in order.
#ifndef ATTN_CODEGEN_PROGRAM_H
#define ATTN_CODEGEN_PROGRAM_H

#include "codegen/target.h"

#include <attn/compile.h>

typedef enum Home { HOME_INPUT, HOME_OUTPUT, HOME_WORKSPACE, HOME_CONSTANT } Home;

// Where a tensor's elements are. A buffer's start is aligned to 16 bytes.
typedef struct Storage {
  Home home;
  int position;      // of the input or output
  const Expr *start; // bytes into the workspace
  const Op *constant;
  const Type *type;
  const Expr *offset; // elements from the start, over an index variable for each axis
} Storage;

typedef struct WorkspaceEntry {
  const char *name;
  const Storage *storage;
} WorkspaceEntry;

typedef struct Kernel Kernel;
typedef struct Launch Launch;

struct Launch {
  const char *name;
  const Op *op;
  const Expr *grid;
  int threads;
  int waves_per_simd; // to leave registers for, or 0
  int read_lead;      // see interleave(); 0 leaves the order to LLVM
  void (*emit)(Kernel *kernel, const Launch *launch);
  const void *details; // what emit() needs to know
};

typedef struct Compilation Compilation;

// Every kernel takes the inputs, the outputs, the workspace if there is one, and the sizes.
typedef struct Program {
  Compilation *compilation;
  Function *function;
  Arena *arena;
  ExprPool *exprs;
  const Storage **storage; // by value id
  const Expr *workspace_bytes;
  VECTOR(WorkspaceEntry) workspace;
  VECTOR(Launch) launches;
  VECTOR(Requirement) requirements; // the function's, and then the kernels' own
} Program;

struct Compilation {
  Module *module;
  Arena *arena;
  AttnCompileOptions options;
  TargetId id;
  const Target *target;
  int compute_units;
  Table kernel_names;
  VECTOR(Program *) programs;
};

// Lowers every function of the module, which has been through the passes.
bool programs_build(Compilation *compilation);

const Storage *program_allocate(Program *program, const char *name, const Type *type);
void program_add_launch(Program *program, Launch launch);

// Whether a formula lies in [low, high] at every launch that the requirements allow.
bool program_keeps_within(const Program *program, const Expr *e, int64_t low, int64_t high);
// Whether it is a multiple of `unit` at every such launch.
bool program_keeps_multiple(const Program *program, const Expr *e, int64_t unit);

// The offset of an element, with each index clamped into its axis.
const Expr *storage_offset(ExprPool *pool, const Storage *storage, const Expr *const *indices);

// Each appends the launches that run one op.
void lower_map(Program *program, const Op *op);
bool lower_attention(Program *program, const Op *op);
bool lower_gradient(Program *program, const Op *op);

void plan_write(Text *text, const Compilation *compilation);

#endif
