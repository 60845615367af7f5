// What the code generator knows of each processor.
#ifndef ATTN_CODEGEN_TARGET_H
#define ATTN_CODEGEN_TARGET_H

#include "ir/ir.h"

// How a matrix instruction is called.
typedef enum MatrixForm {
  FORM_MFMA,           // (a, b, c, 0, 0, 0)
  FORM_WMMA,           // (a, b, c)
  FORM_WMMA_MODIFIERS, // (0, a, 0, b, 0, c, 0, 0)
  FORM_VECTOR,         // no instruction: fused multiply-adds on values shared between lanes
} MatrixForm;

// C += A B, where C is square and f32. Lane l works on row l % size of A and on that column of B
// and C, and belongs to group l / size. The groups share out the contraction and the rows of C.
typedef struct Matrix {
  const char *intrinsic;
  MatrixForm form;
  Element element;
  int size;
  int depth;          // elements of A, and of B, that a lane supplies
  int run;            // adjacent rows of C that one group holds before the next group's begin
  bool is_replicated; // every group supplies the whole contraction
  bool takes_bits;    // operands are passed as integers
} Matrix;

// How LDS serves a wave: `phase` tells which lanes go together in an access of so many bytes.
typedef struct Banks {
  int read_bytes, write_bytes; // the width of all banks together
  int (*phase)(int lane, int bytes, bool is_write);
} Banks;

typedef struct Target {
  const char *name;
  const Matrix *matrices; // widest first; ends with a size of 0
  const Banks *banks;
  int wave_size;
  int compute_units;
  int dies;      // workgroups are dealt to them in turn, and each has a cache of its own
  int lds_bytes; // that one workgroup may have
  int unit_lds_bytes;
  int simd_registers, register_granule, wave_slots;
  int max_registers;        // vector ones that a lane may have
  int transcendental_slots; // how many plain vector instructions an exp is worth
  int code_object_version;
  uint32_t buffer_flags; // word 3 of a range-checked buffer descriptor, or 0 to use none
  int direct_load_bytes; // the widest load straight into LDS
  bool has_memory_modes; // sramecc and xnack
  bool has_accumulation_registers;
  bool has_signed_offsets; // in a lane's 32 bits beside a scalar base
  bool preloads_arguments; // the first ones arrive in registers
  bool overlaps_matrix;    // vector instructions run beside matrix ones
  bool has_transposing_read;
  bool converts_bf16;
  bool has_errata;             // that LLVM 22 does not work around; see errata.h
  bool flushes_f16_subnormals; // its matrix instructions read them as 0
} Target;

enum { SIMDS_PER_UNIT = 4 };

typedef struct TargetId {
  const Target *target;
  const char *name;     // canonical, with its features
  const char *features; // as LLVM takes them
} TargetId;

bool target_parse(Context *context, Arena *arena, const char *text, TargetId *id);
// The instruction of that size, or else the one that the target has.
const Matrix *target_matrix(const Target *target, Element element, int size);
static inline bool flushes_subnormals(const Target *target, Element element) {
  return target->flushes_f16_subnormals && element == ELEMENT_F16;
}
int target_waves_per_simd(const Target *target, int registers, int lds_bytes, int waves);

#endif
