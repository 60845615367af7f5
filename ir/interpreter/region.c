// Regions, and the map op that is little more than one.
#include "ir/interpreter/interpreter.h"

#include <math.h>
#include <string.h>

enum { MAX_WIDTH = 256, MAX_LANE_VALUES = 1 << 20 };

static Lanes *lanes_of(const Region *region, const Value *value) {
  return &region->in->lanes[value->id];
}

Scalar region_value(const Region *region, const Value *value, int64_t lane) {
  const Lanes *lanes = lanes_of(region, value);
  return lanes->values[lanes->varies ? lane : 0];
}

static bool op_varies(const Region *region, const Op *op) {
  bool varies = op->kind == OP_MASK;
  for (int k = 0; k < op->operand_count; k++)
    varies |= lanes_of(region, op->operands[k])->varies;
  for (int k = 0; op->kind == OP_LOAD && k < op->attr.load.tensor->type->rank; k++)
    varies |= expr_reads(op->attr.load.indices[k], region->lane_index);
  return varies || (op->kind == OP_INDEX && expr_reads(op->attr.expr, region->lane_index));
}

static void add_lanes(const Region *region, Arena *arena, const Value *value, bool varies) {
  *lanes_of(region, value) = (Lanes){NEW(arena, Scalar, varies ? region->width : 1), varies};
}

Region region_start(Interpreter *in, Arena *arena, const Op *op, int lane_index) {
  const Block *block = op->region;
  int64_t width = clamp_i64(MAX_LANE_VALUES / (int64_t)(block->ops.count + 1), 1, MAX_WIDTH);
  Region region = {.in = in,
                   .block = block,
                   .lane_index = lane_index,
                   .index_count = (int)block->arguments.count - (op_has_scores(op)),
                   .width = width,
                   .hidden = NEW(arena, uint8_t, width)};
  for (int k = 0; k < (int)block->arguments.count; k++)
    add_lanes(&region, arena, block->arguments.items[k],
              k == lane_index || k == region.index_count);
  for (size_t k = 0; k < block->ops.count; k++)
    add_lanes(&region, arena, block->ops.items[k]->results,
              op_varies(&region, block->ops.items[k]));
  return region;
}

typedef struct KeyRanges {
  int64_t begin[MAX_KEY_RANGES], end[MAX_KEY_RANGES];
} KeyRanges;

static KeyRanges evaluate_keys(const Region *region, const KeySet *keys) {
  KeyRanges ranges = {0};
  for (int k = 0; k < keys->count; k++) {
    ranges.begin[k] = interpret_expr(region->in, keys->begin[k], region->indices);
    ranges.end[k] = interpret_expr(region->in, keys->end[k], region->indices);
  }
  return ranges;
}

static bool holds_key(const KeyRanges *ranges, int64_t key) {
  for (int k = 0; k < MAX_KEY_RANGES; k++)
    if (ranges->begin[k] <= key && key < ranges->end[k])
      return true;
  return false;
}

static void run_mask(Region *region, const Op *op, int64_t first, int64_t count) {
  const Mask *mask = op->attr.mask;
  KeyRanges visible = evaluate_keys(region, &mask->visible);
  KeyRanges certain = op->operand_count ? evaluate_keys(region, &mask->certain) : visible;
  Scalar *values = lanes_of(region, op->results)->values;
  for (int64_t lane = 0; lane < count; lane++) {
    values[lane].i =
        holds_key(&visible, first + lane) &&
        (holds_key(&certain, first + lane) || region_value(region, op->operands[0], lane).i);
    if (!values[lane].i)
      region->hidden[lane] |= isinf(mask->fill) ? HIDDEN_BY_INFINITY : HIDDEN_BY_FINITE_FILL;
  }
}

static Scalar run_lane(const Region *region, const Op *op, int64_t lane) {
  if (!op->operand_count) {
    RegionInputs inputs = region_inputs(region->in, region->indices);
    return evaluate_scalar_op(op, NULL, &inputs);
  }
  Scalar operands[MAX_SCALAR_OPERANDS];
  for (int k = 0; k < op->operand_count; k++)
    operands[k] = region_value(region, op->operands[k], lane);
  return interpret_scalar(region->in, op, operands);
}

void region_run(Region *region, int64_t first, int64_t count, const Scalar *scores) {
  const Block *block = region->block;
  memset(region->hidden, 0, (size_t)count);
  for (int k = 0; k < (int)block->arguments.count; k++) {
    const Lanes *argument = lanes_of(region, block->arguments.items[k]);
    for (int64_t lane = 0; lane < (argument->varies ? count : 1); lane++)
      if (scores && k == region->index_count)
        argument->values[lane] = scalar_round(ELEMENT_F32, scores[lane]);
      else
        argument->values[lane].i = argument->varies ? first + lane : region->indices[k];
  }
  for (size_t n = 0; n < block->ops.count; n++) {
    const Op *op = block->ops.items[n];
    const Lanes *result = lanes_of(region, op->results);
    if (op->kind == OP_MASK) {
      run_mask(region, op, first, count);
      continue;
    }
    for (int64_t lane = 0; lane < (result->varies ? count : 1); lane++) {
      region->indices[region->lane_index] = first + lane;
      result->values[lane] = run_lane(region, op, lane);
    }
  }
}

Scalar region_result(const Region *region, size_t result, int64_t lane) {
  return region_value(region, region->block->results.items[result], lane);
}

static void map_row(Region *region, const Row *target) {
  for (int64_t first = 0; first < target->length; first += region->width) {
    int64_t count = clamp_i64(target->length - first, 0, region->width);
    region_run(region, first, count, NULL);
    for (int64_t lane = 0; lane < count; lane++)
      row_store(target, first + lane, region_result(region, 0, lane));
  }
}

static Scalar reduce_element(Region *region, const Op *op) {
  int64_t extent = interpret_expr(region->in, op->attr.map.extent, NULL);
  Accumulator total = accumulator_start(op->attr.map.reduction, op->results->type->element);
  for (int64_t first = 0; first < extent; first += region->width) {
    int64_t count = clamp_i64(extent - first, 0, region->width);
    region_run(region, first, count, NULL);
    for (int64_t lane = 0; lane < count; lane++)
      accumulate(&total, region_result(region, 0, lane));
  }
  return accumulator_result(&total);
}

Tensor interpret_map(Interpreter *in, const Op *op, const Shape *shape) {
  Tensor result = tensor_create(in->context, held_as(op->results->type), shape);
  bool reduces = op->attr.map.reduction != REDUCE_NONE;
  int axis = reduces ? shape->rank : last_axis(shape);
  Arena *arena = arena_create(in->context);
  Region region = region_start(in, arena, op, axis);
  int64_t position = 0;
  do {
    if (reduces) {
      scalar_store(result.storage, result.data, position++, reduce_element(&region, op));
    } else {
      Row target = tensor_row(&result, axis, region.indices);
      map_row(&region, &target);
    }
  } while (next_row(shape, axis, region.indices));
  arena_destroy(arena);
  return result;
}
