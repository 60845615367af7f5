#include "codegen/schedule/group_forward.h"

#include "ir/bounds.h"

#include <math.h>

enum { SIGNAL_ROOM = 128, FEWEST_KEYS = 64, SHORT_REGION_OPS = 24 };
enum { OWED_JOIN_COLUMNS = 16 }; // a chunk for each of a row's four lanes
#define MAX_MAP_STRIDE ((INT64_C(1) << 40) - CHUNK_BYTES)

int panel_columns(const Storage *storage) {
  return PANEL_PITCH / element_info[storage->type->element].bytes;
}

int panel_count(const Storage *storage) {
  return ((int)storage->type->dims[AXIS_COLUMN]->number - 1) / panel_columns(storage) + 1;
}

GroupLds group_lds(const Forward *forward) {
  const Schedule *s = &forward->schedule;
  int key_pitch = panel_count(forward->problem->k) * PANEL_PITCH;
  GroupLds lds = {.query_bytes = GROUP_ROWS * key_pitch,
                  .key_bytes = s->tile_keys * key_pitch,
                  .value_bytes = s->tile_keys * panel_count(forward->problem->v) * PANEL_PITCH};
  if (turns_values(forward))
    lds.turned_bytes = (forward->output_width + SUM_COLUMNS) * PANEL_PITCH;
  lds.keys = lds.queries + s->groups * lds.query_bytes;
  lds.values = lds.keys + s->stages * lds.key_bytes;
  lds.turned = lds.values + s->stages * lds.value_bytes;
  lds.joined = lds.turned + s->stages * lds.turned_bytes;
  int joined_row_bytes = (forward->output_width + OWED_JOIN_COLUMNS) * (int)sizeof(float);
  lds.signals = lds.joined + forward->joins_in_lds * s->groups * GROUP_ROWS * joined_row_bytes;
  lds.bytes = lds.signals + SIGNAL_ROOM;
  return lds;
}

bool needs_repair(const Problem *problem) {
  return isfinite(problem->weak_fill) || attention_hides_outside_bounds(problem->op);
}

// Holes in a dirty cache are too common to leave to a repair. A gradient's own forward pass must
// round as its backward pass does, which a repair would not.
bool suits_wave_groups(const Program *program, const Forward *forward) {
  const Problem *problem = forward->problem;
  return problem_fits_wave_groups(program, problem) && !forward->is_decode && !problem->is_repair &&
         (!problem->fragments || (problem->fragments->in_panels && !needs_repair(problem))) &&
         !keys_may_have_holes(problem, &problem->visible, !expr_equals(forward->packed_heads, 1));
}

void choose_for_wave_groups(Forward *forward) {
  Schedule *s = &forward->schedule;
  const Problem *problem = forward->problem;
  // Dropout, a factor and a long region need registers of their own.
  bool is_crowded = problem->op->attr.attention.dropout || attention_factor(problem->op) ||
                    problem->op->region->ops.count > SHORT_REGION_OPS;
  // A narrow head has as many exponentials for half the matrix work, and a third group covers them.
  bool is_narrow = problem_widest_dim(problem) <= PANEL_COLUMNS && !turns_values(forward);
  // It covers the joins of segments too, whose short steps leave it the registers.
  s->groups = problem->is_exact && !is_crowded && (is_narrow || problem->is_invariant) ? 3 : 2;
  s->tile_keys = is_crowded ? FEWEST_KEYS : MAX_TILE_KEYS;
  s->direct = 1;
  s->skew = 1;
}

void settle_wave_groups(const Target *target, Forward *forward) {
  const Problem *problem = forward->problem;
  Schedule *s = &forward->schedule;
  forward->fragments = group_fragments(target, problem->element);
  forward->output_width = padded_rows(&forward->fragments, problem->value_dim);
  // Three groups have 160 registers a lane.
  if (s->groups > 2 && forward->output_width > 2 * PANEL_COLUMNS)
    s->groups = 2;
  // A tile's 8-bit sums must be added to the whole output, so there long tiles pay even then.
  bool is_crowded = s->groups > 2
                        ? forward->output_width > PANEL_COLUMNS
                        : forward->output_width > 2 * PANEL_COLUMNS && !turns_values(forward);
  s->stages = 2;
  if (s->tile_keys < FEWEST_KEYS || is_crowded || group_lds(forward).bytes > target->lds_bytes)
    s->tile_keys = FEWEST_KEYS;
  if (problem->is_invariant)
    s->tile_keys = INVARIANT_GROUP_KEYS;
  *s = (Schedule){.matrix_size = matrix_rows(forward->fragments.matrix),
                  .stacked = 1,
                  .waves = s->groups * GROUP_WAVES,
                  .tile_keys = s->tile_keys,
                  .step_keys = s->tile_keys,
                  .stages = s->stages,
                  .skew = s->skew,
                  .direct = s->direct,
                  .parks = 1,
                  .groups = s->groups,
                  .waves_per_simd = s->groups + 1};
  forward->rows = s->groups * GROUP_ROWS;
  forward->joins_in_lds = problem->is_invariant;
  forward->joins_in_lds &= group_lds(forward).bytes <= target->lds_bytes;
}

// Returns false unless each axis has a stride of its own that the copy engine takes.
static bool describe_map(ExprPool *pool, const Storage *storage, int tokens, TensorMap *map) {
  int bytes = element_info[storage->type->element].bytes;
  const Expr *zero = expr_constant(pool, 0), *const origin[] = {zero, zero, zero, zero};
  *map = (TensorMap){.storage = storage, .box = {panel_columns(storage), tokens, 1, 1}};
  map->offset = expr_scale(pool, expr_substitute(pool, storage->offset, origin, AXIS_COUNT), bytes);
  for (int axis = 0; axis < AXIS_COUNT; axis++) {
    const Expr *stride = expr_scale(pool, storage_stride(pool, storage, axis), bytes);
    bool is_read = expr_reads(storage->offset, axis);
    if (is_read ? expr_equals(stride, 0) || stride->min < 0 : axis >= AXIS_TOKEN)
      return false;
    // A greater stride can only belong to an axis of length 1, since no GPU has that much memory.
    map->strides[AXIS_COLUMN - axis] =
        is_read ? expr_min(pool, stride, expr_constant(pool, MAX_MAP_STRIDE))
                : expr_constant(pool, CHUNK_BYTES);
    map->shape[AXIS_COLUMN - axis] = is_read ? storage->type->dims[axis] : expr_constant(pool, 1);
  }
  return storage->home != HOME_CONSTANT && !map->offset->has_load;
}

void describe_group_launch(Program *program, const Forward *forward, Launch *launch) {
  const Problem *problem = forward->problem;
  int tokens = forward->schedule.tile_keys;
  launch->kind = KERNEL_GROUP_FORWARD;
  launch->threads += GROUP_WAVES * program->compilation->target->wave_size;
  launch->lds_bytes = group_lds(forward).bytes;
  // Where the data decide how long each block takes, the hardware deals them out better.
  launch->is_persistent = !problem->query_starts && !forward->splitting.is_dealt &&
                          !bounds_read_tensors(&problem->visible);
  TensorMap *maps = NEW(program->arena, TensorMap, 2);
  if (forward->schedule.direct && describe_map(program->exprs, problem->k, tokens, &maps[0]) &&
      describe_map(program->exprs, problem->v, tokens, &maps[1])) {
    launch->maps = maps;
    launch->map_count = 2;
  }
}
