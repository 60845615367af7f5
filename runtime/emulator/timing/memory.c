// Vector memory: an L1 that replaces its oldest line, an L2 that starts each launch empty and never
// evicts, and main memory, whose bandwidth all compute units draw on.
#include "runtime/emulator/timing/model.h"

_Static_assert(L1_LINES == UINT8_MAX + 1, "L1.index holds slots as bytes");

static double not_before(double a, double b) {
  return a > b ? a : b;
}

// When main memory has moved one more line.
static double transfer_line(Timing *timing, Clock now) {
  timing->memory_free = not_before(timing->memory_free, (double)now) + timing->clocks_per_line;
  return timing->memory_free;
}

// When the path between L1 and L2 has moved one more line.
static double cross_to_l2(const MemoryRules *rules, L1 *l1) {
  l1->fill_free =
      not_before(l1->fill_free, l1->pipe_free) + (double)LINE_BYTES / rules->l2_bytes_per_clock;
  return l1->fill_free;
}

static Clock load_line(Timing *timing, L1 *l1, uint32_t line, Clock now) {
  const MemoryRules *rules = &timing->machine->memory;
  uint8_t *index = &l1->index[line * 0x9e3779b1U >> (32 - L1_INDEX_BITS)];
  if (l1->slots[*index].line == line && l1->slots[*index].arrives)
    return l1->slots[*index].arrives;

  *index = l1->fills++ % L1_LINES;
  // A line that is still on its way cannot be replaced, which holds up all requests behind this
  // one.
  l1->pipe_free = not_before(l1->pipe_free, (double)l1->slots[*index].arrives);
  double asked = cross_to_l2(rules, l1);
  Clock *in_l2 = &timing->line_in_l2[line];
  if (!*in_l2)
    *in_l2 =
        (Clock)not_before(asked, transfer_line(timing, now)) + rules->latency - rules->l2_latency;
  l1->slots[*index].line = line;
  l1->slots[*index].arrives = later((Clock)asked, *in_l2) + rules->l2_latency;
  return l1->slots[*index].arrives;
}

// L1 writes through. L2 writes a line back once, which no wave waits for.
static Clock store_line(Timing *timing, L1 *l1, uint32_t line, Clock now) {
  const MemoryRules *rules = &timing->machine->memory;
  Clock stored = (Clock)cross_to_l2(rules, l1);
  if (!timing->line_in_l2[line]) {
    transfer_line(timing, now);
    timing->line_in_l2[line] = stored;
  }
  return stored + rules->l2_latency;
}

// Spills are taken to miss L1 and hit L2.
static Clock move_scratch(const Timing *timing, L1 *l1, const Facts *facts) {
  const MemoryRules *rules = &timing->machine->memory;
  for (uint32_t at = 0; at < facts->lane_bytes * timing->launch.wave_size; at += LINE_BYTES)
    cross_to_l2(rules, l1);
  return (Clock)l1->fill_free + rules->l2_latency;
}

Clock memory_room(const Timing *timing, const ComputeUnit *unit, const Wave *wave) {
  const L1 *l1 = &unit->l1[side_of(timing->machine, wave->simd)];
  return l1->served[l1->requests % MEMORY_QUEUE];
}

Clock memory_issue(Timing *timing, ComputeUnit *unit, Wave *wave, Clock now) {
  const Operation *op = &timing->operations[wave->step->operation];
  const Facts *facts = op->facts;
  uint32_t side = side_of(timing->machine, wave->simd), lines = wave->step->amount;
  L1 *l1 = &unit->l1[side];

  l1->pipe_free = not_before(l1->pipe_free, (double)now);
  Clock done = facts->is_scratch ? move_scratch(timing, l1, facts) : 0;
  for (uint32_t i = 0; i < lines; i++)
    done = later(done, (facts->stores ? store_line : load_line)(timing, l1, *wave->line++, now));
  // L1 looks up one line a clock.
  l1->pipe_free += (double)later(op->input_clocks, lines);
  Clock served = (Clock)l1->pipe_free;
  l1->served[l1->requests++ % MEMORY_QUEUE] = served;
  done = later(done, served + timing->machine->memory.l1_latency);

  if (!facts->loads_to_lds)
    return done;
  unit->banks_free[side] = later(now, unit->banks_free[side]) + lds_least_clocks(timing, facts);
  return done + timing->machine->lds.latency;
}
