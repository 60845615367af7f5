#include "codegen/schedule/forward_schedule.h"

#include "codegen/schedule/f8_products.h"
#include "codegen/schedule/formula.h"
#include "codegen/schedule/forward_budget.h"
#include "codegen/schedule/group_forward.h"
#include "codegen/schedule/wide_forward.h"

enum { TILE_BYTES = 32768 }; // of K and V together
enum { INVARIANT_MATRIX = 32 };

static int usual_step(const Problem *problem) {
  return problem->rounds_as_groups         ? INVARIANT_GROUP_KEYS
         : problem->element == ELEMENT_F32 ? 16
                                           : 32;
}

static void use_matrix(const Target *target, Forward *forward) {
  const Problem *problem = forward->problem;
  // Each instruction rounds its sums in its own way.
  int size = problem->fragments      ? matrix_rows(problem->fragments->matrix)
             : problem->is_invariant ? INVARIANT_MATRIX
                                     : forward->schedule.matrix_size;
  const Matrix *matrix = target_matrix(target, problem->element, size);
  forward->schedule.matrix_size = matrix_rows(matrix);
  forward->fragments = fragments_of(target, matrix, forward->schedule.stacked);
  if (problem->rounds_as_groups)
    forward->fragments.chunk = matrix->run;
}

static void choose_tile(Forward *forward, int most_keys, int most_bytes) {
  Schedule *s = &forward->schedule;
  s->tile_keys = most_keys;
  while (s->tile_keys > 16 && (s->tile_keys * forward_bytes_per_key(forward) > most_bytes ||
                               s->tile_keys / 2 >= forward->problem->keys->max))
    s->tile_keys /= 2;
  s->step_keys = usual_step(forward->problem);
}

// Nothing runs beside an f32 product. Elsewhere, a short lead saves registers where waves are many.
int usual_read_lead(const Target *target, const Problem *problem) {
  return problem->element == ELEMENT_F32                      ? 0
         : target->overlaps_matrix || target->driver_compiles ? 4
                                                              : 2;
}

// A wide head's results take half the registers, and decode has time to spare for strict fences.
static bool holds_products(const Target *target, const Forward *forward) {
  return target->driver_compiles && forward->is_decode &&
         problem_widest_dim(forward->problem) > 128;
}

static bool is_of_bytes(const Storage *storage) {
  const MapSource *main = storage->formula ? storage->formula->main : NULL;
  return main && element_info[main->storage->type->element].bytes == 1;
}

bool suits_lone_waves(const Target *target, const Problem *problem) {
  return target->driver_compiles && problem->element != ELEMENT_F32 && !problem_is_wide(problem) &&
         is_of_bytes(problem->k) && is_of_bytes(problem->v);
}

static void take_lone_waves(const Target *target, Forward *forward) {
  enum { WAVE_BYTES = 8192 }; // of a tile, that a wave has registers for
  const Problem *problem = forward->problem;
  Schedule *s = &forward->schedule;
  s->tile_keys = s->step_keys;
  int bytes = s->tile_keys * (problem->head_dim + problem->value_dim);
  if (other_source_registers(problem->k->formula, problem->k->formula->main, MAX_RUN) ||
      other_source_registers(problem->v->formula, problem->v->formula->main, MAX_RUN))
    bytes *= 2;
  s->parks = problem->head_dim > 128; // LDS is the busiest pipe
  s->waves = bytes <= WAVE_BYTES ? 1 : bytes <= 2 * WAVE_BYTES ? 2 : 4;
  if (forward_lds_bytes(forward) * (2 * SIMDS_PER_UNIT / s->waves) > target->unit_lds_bytes)
    s->stages = 1;
}

// Small tiles keep memory evenly busy to the end. A copy into LDS has only one tile in flight, and
// so is used only where it is the one way to load ahead, with a larger tile.
static void choose_for_decode(const Target *target, Forward *forward) {
  const Problem *problem = forward->problem;
  Schedule *s = &forward->schedule;
  s->matrix_size = 16;
  use_matrix(target, forward);
  // Few threads keep the loads wide, but each then needs more registers for them.
  int row_bytes = problem_widest_dim(problem) * forward->fragments.element_bytes;
  s->waves = 128 / target->wave_size;
  bool has_more_rows = problem->queries->min * problem->group->min > s->waves * s->matrix_size &&
                       !problem->query_starts;
  if (has_more_rows || row_bytes > 256)
    s->waves = DECODE_ROWS / s->matrix_size;
  if (row_bytes > 384 && !target->driver_compiles)
    s->waves = 256 / target->wave_size;
  s->direct =
      target->copies_to_lds && !target->has_buffers && !problem->k->formula && !problem->v->formula;
  bool is_f32 = problem->element == ELEMENT_F32;
  if (s->direct)
    choose_tile(forward, 64, is_f32 ? TILE_BYTES / 2 : TILE_BYTES);
  else
    choose_tile(forward, problem->head_dim < 64 ? 64 : 32, TILE_BYTES / 2);
  s->stages = 2;
  s->skew = target->overlaps_matrix && !is_f32;
  s->parks = target->driver_compiles && problem->head_dim * forward->fragments.element_bytes > 128;
  if (forward->has_lone_waves)
    take_lone_waves(target, forward);
  s->waves_per_simd = target_waves_per_simd(target, 256, 0, s->waves);
  s->read_lead = usual_read_lead(target, problem);
  // Each of those fences drains the matrix unit, so they are few.
  if (s->read_lead && holds_products(target, forward))
    s->read_lead = 12;
  else if (target->driver_compiles && !holds_products(target, forward))
    s->read_lead = 4; // in f32 too, whose reads a driver would hoist until it spills
}

// Several small workgroups on a unit cover one another's barriers, first loads and last stores, so
// a second stage must not crowd them out.
static void choose_for_prefill(const Program *program, Forward *forward) {
  const Target *target = program->compilation->target;
  const Problem *problem = forward->problem;
  Schedule *s = &forward->schedule;
  int widest = problem_widest_dim(problem);
  // The widest heads leave LDS for only one workgroup.
  bool is_widest = problem->head_dim + 2 * problem->value_dim > 3 * 192;
  s->matrix_size = 32;
  use_matrix(target, forward);
  choose_tile(forward, 64, target->copies_to_lds ? target->unit_lds_bytes / 4 : TILE_BYTES);
  s->stages = 1;
  s->waves = (is_widest && target->overlaps_matrix ? 512 : 256) / target->wave_size;
  int row_bytes = widest * forward->fragments.element_bytes;
  bool is_replicated = forward->fragments.operand_groups == 1;
  bool is_tight = is_replicated && row_bytes > 128;
  int registers = row_bytes > 256 || is_tight ? 256
                  : row_bytes > 128 || is_replicated || forward_loads_by_address(program, forward)
                      ? 240
                      : 168;
  s->waves_per_simd = target_waves_per_simd(target, registers, 0, s->waves);
  int room = target->unit_lds_bytes / (s->waves_per_simd * SIMDS_PER_UNIT / s->waves);
  // Without a skew to feed, a smaller tile costs little and frees registers.
  if (!target->overlaps_matrix && s->tile_keys > 32 &&
      (is_tight || 2 * forward_tile_bytes(forward) > room))
    s->tile_keys /= 2;
  if (2 * forward_tile_bytes(forward) <= room)
    s->stages = 2;
  s->direct = target->copies_to_lds;
  s->skew = target->overlaps_matrix && problem->element != ELEMENT_F32;
  s->read_lead = usual_read_lead(target, problem);
}

// Each read of LDS would feed just one narrow instruction, so a wave stacks two where their results
// fit its registers, and parks Q to make room for them. Two workgroups share a compute unit.
static void choose_for_narrow_matrix(const Target *target, ExprPool *pool, Forward *forward) {
  const Problem *problem = forward->problem;
  Schedule *s = &forward->schedule;
  int bytes = element_info[problem->element].bytes;
  int row_bytes = problem_widest_dim(problem) * bytes;
  // Tiles that pass through registers, and dropout, need the room too.
  bool is_plain = rows_are_chunks(pool, problem->k) && rows_are_chunks(pool, problem->v) &&
                  !problem->op->attr.attention.dropout && !problem->rounds_as_groups;
  s->stacked = is_plain && bytes == 2 && row_bytes <= 256 ? 2 : 1;
  s->parks = row_bytes * s->stacked > 128;
  use_matrix(target, forward);
  choose_tile(forward, 64, TILE_BYTES / 2);
  s->stages = 2;
  s->direct = 1;
  s->waves = 4;
  s->read_lead = 4;
  s->waves_per_simd = 2;
}

static int fewest_keys(const Forward *forward) {
  int fewest = padded_depth(&forward->fragments, padded_rows(&forward->fragments, 1));
  if (forward->problem->is_invariant)
    return (int)max_i64(fewest, usual_step(forward->problem));
  // A skewed loop's tiles of V lag by a step, which must be whole pages and periods of the swizzle.
  return forward->schedule.skew && fewest < 1 << SWIZZLED_ROW_BITS ? 1 << SWIZZLED_ROW_BITS
                                                                   : fewest;
}

// Makes the keys of a tile and of a step agree with the matrix instruction and with each other.
static void settle_keys(Forward *forward) {
  Schedule *s = &forward->schedule;
  s->tile_keys = (int)max_i64(s->tile_keys, fewest_keys(forward));
  int longest_step = forward->problem->is_invariant ? fewest_keys(forward) : s->tile_keys;
  s->step_keys = (int)clamp_i64(s->step_keys, fewest_keys(forward), longest_step);
  s->skew = s->skew && s->step_keys >= 1 << SWIZZLED_ROW_BITS;
}

// Ways to get by with fewer registers, or to free the LDS for that.
typedef enum Concession {
  PARK_A_QUARTER,
  PARK_HALF,
  PARK_ALL,
  SHORT_LEAD,
  ADDRESSES_AFRESH,
  ONE_STEP_A_TILE,
  NO_SKEW,
  FEWER_WORKGROUPS,
  FEWER_WAVES,
  SHORTEST_TILE,
  ONE_STAGE,
  LOAD_LATE,
  NARROW_MATRIX,
  CONCESSION_COUNT,
} Concession;

// Roughly what each adds to the modelled time, in percent.
static const int prices[CONCESSION_COUNT] = {
    [ADDRESSES_AFRESH] = 7, [PARK_A_QUARTER] = 1,  [PARK_HALF] = 2,  [PARK_ALL] = 4,
    [SHORT_LEAD] = 3,       [ONE_STEP_A_TILE] = 6, [NO_SKEW] = 8,    [FEWER_WORKGROUPS] = 10,
    [FEWER_WAVES] = 10,     [SHORTEST_TILE] = 12,  [ONE_STAGE] = 14, [LOAD_LATE] = 24,
    [NARROW_MATRIX] = 28};
enum { LONE_PRICE = 40, SPILL_PRICE = 20 }; // the second is for each missing register

static void concede(const Target *target, Forward *forward, Concession concession) {
  Schedule *s = &forward->schedule;
  int each = (s->waves + SIMDS_PER_UNIT - 1) / SIMDS_PER_UNIT;
  switch (concession) {
  case PARK_A_QUARTER: s->parks = 4; break;
  case PARK_HALF: s->parks = 2; break;
  case PARK_ALL: s->parks = 1; break;
  case SHORT_LEAD: s->read_lead /= 2; break;
  case ADDRESSES_AFRESH: s->afresh = 1; break;
  case ONE_STEP_A_TILE: s->tile_keys = s->step_keys; break;
  case NO_SKEW: s->skew = 0; break;
  case FEWER_WORKGROUPS: s->waves_per_simd = (int)max_i64(s->waves_per_simd - each, 2); break;
  case FEWER_WAVES: s->waves /= 2; break;
  case SHORTEST_TILE: s->tile_keys = fewest_keys(forward); break;
  case ONE_STAGE: s->stages = 1; break;
  case LOAD_LATE: s->late = s->afresh = s->stages = 1; break;
  case NARROW_MATRIX: s->matrix_size = 16; break;
  case CONCESSION_COUNT: break;
  }
  use_matrix(target, forward);
  settle_keys(forward);
}

static int missing_registers(const Program *program, const Forward *forward) {
  return forward_registers(program, forward) -
         target_register_budget(program->compilation->target, forward->schedule.waves_per_simd);
}

// Takes the cheapest set of concessions.
static void avoid_spills(const Program *program, Forward *forward) {
  const Target *target = program->compilation->target;
  settle_keys(forward);
  const Forward wanted = *forward;
  for (int set = 0, least = INT32_MAX; set < 1 << CONCESSION_COUNT; set++) {
    int price = 0;
    for (int n = 0; n < CONCESSION_COUNT; n++)
      price += set >> n & 1 ? prices[n] : 0;
    if (price >= least)
      continue;
    Forward candidate = wanted;
    for (int n = 0; n < CONCESSION_COUNT; n++)
      if (set >> n & 1)
        concede(target, &candidate, n);
    int bytes = forward_lds_bytes(&candidate);
    if (bytes > target->lds_bytes)
      continue;
    // Nothing covers the waits of a wave that has a SIMD to itself, or in decode of a workgroup
    // that has the unit.
    if (forward->is_decode ? 2 * bytes > target->unit_lds_bytes
                           : target_waves_per_simd(target, 0, bytes, candidate.schedule.waves) < 2)
      price += LONE_PRICE;
    price += SPILL_PRICE * (int)max_i64(missing_registers(program, &candidate), 0);
    if (price < least) {
      least = price;
      *forward = candidate;
    }
  }
}

static void choose_schedule(const Program *program, Forward *forward) {
  const Target *target = program->compilation->target;
  Schedule *s = &forward->schedule;
  if (forward->is_decode)
    choose_for_decode(target, forward);
  else if (target_matrix(target, forward->problem->element, 32)->size < 16)
    choose_for_narrow_matrix(target, program->exprs, forward);
  else
    choose_for_prefill(program, forward);
  if (target->driver_compiles)
    return;
  avoid_spills(program, forward);
  // With one step to a tile, two sets of scores change places in a skewed loop. Decode has the time
  // for that and for addresses, and takes pairs only to save registers.
  s->pairs = (s->stages == 2 || (s->skew && s->tile_keys == s->step_keys)) &&
             (!forward->is_decode || missing_registers(program, forward) > -16);
}

// Gives up what costs least first. Returns false when nothing is left to give up.
static bool shrink(Forward *forward) {
  Schedule *s = &forward->schedule;
  if (s->tile_keys > fewest_keys(forward))
    s->tile_keys /= 2;
  else if (s->stages > 1)
    s->stages--;
  else if (s->skew)
    s->skew = 0;
  else if (s->parks)
    s->parks = 0;
  else
    return false;
  return true;
}

// Brings the choices in line with one another, and with the LDS that there is.
static bool settle(const Compilation *compilation, Forward *forward) {
  const Target *target = compilation->target;
  Schedule *s = &forward->schedule;
  use_matrix(target, forward);
  settle_keys(forward);
  while (forward_lds_bytes(forward) > target->lds_bytes)
    if (!shrink(forward))
      return report_error(compilation->module->context, forward->problem->op->location,
                          "the smallest schedule needs %d bytes of LDS, and %s has %d",
                          forward_lds_bytes(forward), target->name, target->lds_bytes);
  settle_keys(forward);
  s->late = s->late && s->stages == 1;
  s->afresh = s->afresh && !target->driver_compiles;
  s->pairs = s->pairs && !target->driver_compiles;
  s->direct = s->direct && s->stages == 2 && target->copies_to_lds;
  int needed = (s->waves + SIMDS_PER_UNIT - 1) / SIMDS_PER_UNIT;
  s->waves_per_simd = s->waves_per_simd > needed ? s->waves_per_simd : needed;
  s->groups = 0;
  forward->rows = s->waves * forward->fragments.wave_rows;
  forward->output_width = padded_rows(&forward->fragments, forward->problem->value_dim);
  return true;
}

bool choose_forward_kernel(const Program *program, Forward *forward) {
  const Compilation *compilation = program->compilation;
  Context *context = compilation->module->context;
  if (problem_is_wide(forward->problem))
    return choose_wide_kernel(program, forward);
  Forward grouped = *forward;
  grouped.problem = problem_for_wave_groups(program, forward->problem);
  if (suits_wave_groups(program, &grouped)) {
    choose_for_wave_groups(&grouped);
    if (!schedule_override(context, compilation->options.schedule, &grouped.schedule))
      return false;
  }
  if (grouped.schedule.groups) {
    settle_wave_groups(compilation->target, &grouped);
    *forward = grouped;
    return true;
  }
  choose_schedule(program, forward);
  return schedule_override(context, compilation->options.schedule, &forward->schedule) &&
         settle(compilation, forward);
}

Launch forward_launch(Program *program, const Forward *forward) {
  const Target *target = program->compilation->target;
  Launch launch = {.kind = KERNEL_FORWARD,
                   .op = forward->problem->op,
                   .threads = forward->schedule.waves * target->wave_size,
                   .lds_bytes = forward_lds_bytes(forward),
                   .waves_per_simd = forward->schedule.waves_per_simd,
                   .read_lead = forward->schedule.read_lead,
                   .holds_products = holds_products(target, forward),
                   .forward = forward};
  if (forward->schedule.groups)
    describe_group_launch(program, forward, &launch);
  return launch;
}
