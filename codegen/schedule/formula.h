// How the elements of a map come about, for a kernel that works them out in passing.
#ifndef ATTN_CODEGEN_SCHEDULE_FORMULA_H
#define ATTN_CODEGEN_SCHEDULE_FORMULA_H

#include "codegen/schedule/program.h"

enum { MAX_SOURCES = 8, MAX_RUN = 8 };

// One of a map's loads, seen as a tensor [batch, head, token, column].
typedef struct MapSource {
  const Op *load;
  const Storage *storage;
  // One access serves so many columns. It takes an element for each, or one that they share.
  int span;
  bool is_shared;
} MapSource;

typedef struct Formula {
  const Op *map;
  const Value *given; // NULL, or the kernel's result, which is no source
  // The map's index variables, MAX_RANK + 1 of them, in terms of those four axes. NULL if they
  // are the same.
  const Expr *const *indices;
  int source_count;
  MapSource sources[MAX_SOURCES];
  const MapSource *main; // NULL, or one that can be moved as a stored tile is
  bool only_widens;      // an 8-bit number, which is exact in any float
  const Value *value;    // what the map yields, or that without its scale
  const Value *scale;    // NULL, or that scale, which the kernel is left to apply
} Formula;

// `type` has the four axes. Without `indices` it is the map's, perhaps with fewer columns. The
// loaded tensor lies in `tensor`.
Storage *source_storage(const Program *program, const Op *load, const Storage *tensor,
                        const Type *type, const Expr *const *indices);
const Formula *describe_formula(const Program *program, const Op *map, const Type *type,
                                const Value *given, const Expr *const *indices);

// Where the tensor is 8-bit numbers times one scale for each head, gives it without the scale,
// which then costs a product for each score or result, and none for each element. Otherwise the
// same.
const Storage *leave_out_scale(const Program *program, const Storage *storage);

// The columns that one access serves in a run of so many, and the bytes that it takes for them.
static inline int run_span(const MapSource *source, int columns) {
  return source->span < columns ? source->span : columns;
}
static inline int piece_bytes(const MapSource *source, int span) {
  return (source->is_shared ? 1 : span) * element_info[source->storage->type->element].bytes;
}

// Whether it can be read by its storage alone, as a stored tensor is.
bool source_is_plain_view(ExprPool *pool, const MapSource *source);
// From one token or column to another.
bool source_varies(const MapSource *source);

// What a run of so many columns takes of each source but the main one, addresses included.
int other_source_registers(const Formula *formula, const MapSource *main, int columns);

#endif
