// The profile of one launch, as a table of text.
#include "runtime/emulator/timing/model.h"

#include <inttypes.h>
#include <stdlib.h>

#define STALL_NAME(id, name) name,
static const char *const stall_names[] = {STALLS(STALL_NAME)};

static int by_address(const void *a, const void *b) {
  uint64_t left = ((const Operation *)a)->facts->address;
  uint64_t right = ((const Operation *)b)->facts->address;
  return (left > right) - (left < right);
}

static void write_figures(FILE *out, const Operation *op) {
  fprintf(out, " %9" PRIu64 " %9" PRIu64, op->count, op->issue);
  for (int stall = 0; stall < STALL_COUNT; stall++)
    fprintf(out, " %9" PRIu64, op->stalls[stall]);
  fprintf(out, " %9" PRIu64, op->conflict_clocks);
}

static Operation sum(const Operation *operations, size_t count) {
  Operation total = {0};
  for (const Operation *op = operations; op < operations + count; op++) {
    total.count += op->count;
    total.issue += op->issue;
    total.conflict_clocks += op->conflict_clocks;
    for (int stall = 0; stall < STALL_COUNT; stall++)
      total.stalls[stall] += op->stalls[stall];
  }
  return total;
}

static void write_heading(FILE *out, const Timing *timing, const AttnEmuKernel *kernel,
                          const TimingResult *result) {
  const TimingLaunch *launch = &timing->launch;
  fprintf(out, "kernel %s\ncycles %" PRIu64 "\n", kernel->name, result->cycles);
  fprintf(out, "matrix_busy %.4f\n",
          result->occupied_cycles > 0 ? result->matrix_cycles / result->occupied_cycles : 0);
  fprintf(out, "registers %" PRIu32 "\nspills %" PRIu32 "\nlds_bytes %" PRIu32 "\n",
          launch->vector_registers, kernel->spilled_vgprs, launch->lds_bytes);
  fprintf(out, "waves %" PRIu64 "\nwaves_per_simd %g\n", timing->waves_started,
          (double)timing->occupancy * launch->waves_per_workgroup / SIMDS);
}

void timing_write_profile(Timing *timing, const AttnEmuKernel *kernel, const TimingResult *result,
                          FILE *out) {
  write_heading(out, timing, kernel, result);
  fprintf(out, "%-7s %9s %9s", "address", "count", "issue");
  for (int stall = 0; stall < STALL_COUNT; stall++)
    fprintf(out, " %9s", stall_names[stall]);
  fprintf(out, " %9s  text\n", "conflicts");

  size_t count = timing->operation_numbers.count;
  if (count)
    qsort(timing->operations, count, sizeof *timing->operations, by_address);
  for (size_t i = 0; i < count; i++) {
    const Operation *op = &timing->operations[i];
    fprintf(out, "0x%05" PRIx64, op->facts->address);
    write_figures(out, op);
    fprintf(out, "  %s\n", op->facts->text);
  }
  Operation total = sum(timing->operations, count);
  fprintf(out, "%-7s", "total");
  write_figures(out, &total);
  fputs("\n\n", out);
}
