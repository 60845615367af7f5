// A function as the device runs it: where each tensor lies, and the launches in order.
#ifndef ATTN_CODEGEN_SCHEDULE_PROGRAM_H
#define ATTN_CODEGEN_SCHEDULE_PROGRAM_H

#include "codegen/schedule/constants.h"
#include "codegen/schedule/storage.h"
#include "codegen/schedule/target.h"

#include <attn/compile.h>

typedef struct WorkspaceEntry {
  const char *name;
  const Type *type;
  const Expr *start; // in bytes; set by place_workspace()
} WorkspaceEntry;

typedef enum ArgumentKind {
  ARGUMENT_INPUT,
  ARGUMENT_VALUE, // of an input
  ARGUMENT_OUTPUT,
  ARGUMENT_WORKSPACE,
  ARGUMENT_SCRATCH,  // one entry of the workspace
  ARGUMENT_CONSTANT, // an offset among the module's constants, which is its number
  ARGUMENT_SIZE,
} ArgumentKind;

// Something that a host can give a kernel.
typedef struct Argument {
  ArgumentKind kind;
  int number;
} Argument;

typedef VECTOR(Argument) Arguments;

static inline bool same_argument(Argument a, Argument b) {
  return a.kind == b.kind && a.number == b.number;
}

typedef enum KernelKind {
  KERNEL_MAP,
  KERNEL_MATMUL,
  KERNEL_TILE_MAP,
  KERNEL_COPY, // of a scatter's target
  KERNEL_SCATTER,
  KERNEL_FORWARD,
  KERNEL_GROUP_FORWARD,
  KERNEL_DEAL,
  KERNEL_MERGE,
  KERNEL_OGRAD_DOT_O,
  KERNEL_DQDKDV,
  KERNEL_CONVERT_DQ,
} KernelKind;

// How the tensor copy engine sees a tensor. The host encodes it, and it is a kernel's argument.
enum { TENSOR_MAP_RANK = 4 };
typedef struct TensorMap {
  const Storage *storage;
  const Expr *offset;                   // of its first element, in bytes
  const Expr *shape[TENSOR_MAP_RANK];   // innermost first
  const Expr *strides[TENSOR_MAP_RANK]; // in bytes
  int box[TENSOR_MAP_RANK];             // what one copy moves
} TensorMap;

typedef struct Launch {
  KernelKind kind;
  const Op *op;
  const Expr *grid;
  int threads, lds_bytes;
  bool is_persistent; // it loops over its work, so a workgroup for each compute unit is enough
  int map_count;      // these follow its other arguments
  const TensorMap *maps;
  int waves_per_simd;           // to leave registers for, or 0
  int read_lead;                // see Schedule
  bool holds_products;          // a driver may not move them away from their reads
  const Storage *unless_shared; // the result that makes it needless by sharing its input's buffer
  union {
    int lanes_per_element; // of a map
    const struct Matmul *matmul;
    const struct TileMap *tile_map;  // of the kernel that makes it
    const struct Forward *forward;   // of a forward kernel, and of its merge
    const struct Backward *backward; // of each of its stages
  };

  // A schedule leaves the rest alone.
  const struct Program *program;
  // Found by the survey.
  Arguments uses;            // in the order in which its kernel first asks for them
  const struct Launch *twin; // NULL, or the first launch whose kernel differs only in those
  // Set by programs_finish().
  Arguments arguments; // that follow the common ones
  const char *name;    // of its kernel
  size_t kernel;       // the position of that among the compilation's
} Launch;

static inline bool launch_is_forward(const Launch *launch) {
  return launch->kind == KERNEL_FORWARD || launch->kind == KERNEL_GROUP_FORWARD;
}

typedef struct Compilation Compilation;

typedef struct Program {
  Compilation *compilation;
  Function *function;
  Arena *arena;
  ExprPool *exprs;
  const Storage **storage; // by value id
  const Op **epilogues;    // by the id of a kernel's result: the map that it stores, or NULL
  // What the host must see to.
  int *input_alignments, *output_alignments; // in bytes
  int *size_multiples;                       // by the size's number
  const Storage **shared_inputs; // by result: the input whose buffer it may have, or NULL
  const Expr *workspace_bytes;
  VECTOR(WorkspaceEntry) workspace;
  VECTOR(Launch) launches;
  Arguments common_arguments;       // that each of its kernels takes first
  VECTOR(Requirement) requirements; // the function's, and then the kernels' own
  Table required;                   // their expressions
  Table tile_maps;                  // by what they are made from
} Program;

struct Compilation {
  Module *module;
  Arena *arena;
  AttnCompileOptions options;
  TargetId id;
  const Target *target;
  int compute_units;
  VECTOR(Program *) programs;
  VECTOR(const Launch *) kernels; // the first launch of each
  ConstantPool *constants;
};

// Lowers every function of the module, which has been through the passes.
bool programs_build(Compilation *compilation);
// Whether the program must then learn what its launches use. That of a single op need not.
bool is_surveyed(const Program *program);
// After that, places the workspace's entries, and gives each launch its kernel and its arguments.
bool programs_finish(Compilation *compilation);
void place_workspace(Program *program);
// The bytes from the start of the workspace to that of the tensor's buffer, once it is placed.
const Expr *workspace_offset(const Program *program, const Storage *storage);

// The common arguments and then its own, but not its tensor maps.
size_t launch_argument_count(const Launch *launch);
Argument launch_argument(const Launch *launch, size_t position);

// Room in the workspace, for as long as launches use it.
const Storage *program_allocate(Program *program, const char *name, const Type *type);
// For the result of a map that its user works out, and nothing stores.
const Storage *program_compute(Program *program, const Op *map);
void program_add_launch(Program *program, Launch launch);
// The same, ahead of the launches from that position on.
void program_insert_launch(Program *program, size_t position, Launch launch);

// What a kernel stores for its result: that of its epilogue, if it has one.
static inline const Value *stored_result(const Program *program, const Value *result) {
  const Op *epilogue = program->epilogues[result->id];
  return epilogue ? epilogue->results : result;
}

// Run-time sizes for a guess, or an example.
enum { ASSUMED_SIZE = 1024 };
const int64_t *assumed_sizes(const Program *program);

// Refuses a launch at which the size passes the limit. Returns false if it always does.
bool program_limit_size(Program *program, const Expr *size, int64_t limit, const char *message);
// Whether a formula lies in [low, high] at every launch that the requirements allow.
bool program_keeps_within(const Program *program, const Expr *e, int64_t low, int64_t high);
// Whether it is a multiple of `unit` at every such launch.
bool program_keeps_multiple(const Program *program, const Expr *e, int64_t unit);

// A thread, or so many lanes, for each element of the shape.
Launch elementwise_launch(const Program *program, const Op *op, KernelKind kind, const Type *shape,
                          int lanes);
// Each appends the launches that run one op.
void lower_map(Program *program, const Op *op);
bool lower_attention(Program *program, const Op *op);
bool lower_gradient(Program *program, const Op *op);

void plan_write(Text *text, const Compilation *compilation);
// Calls the host's `on_ignored`.
void report_ignored_options(const Compilation *compilation);

#endif
