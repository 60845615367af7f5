#include "targets.h"
#include <stdio.h>
#include <string.h>

static int disagree(const char *name, const char *fact, unsigned compiler, unsigned emulator) {
  printf("%s: %s is %u in the compiler, and %u in the emulator\n", name, fact, compiler, emulator);
  return 1;
}

static int count_faults(Processor compiler, Processor emulator) {
  int faults = 0;
  if (compiler.lds_bytes > emulator.lds_bytes)
    faults += disagree(compiler.name, "lds_bytes", compiler.lds_bytes, emulator.lds_bytes);
#define COMPARE(fact)                                                                              \
  if (compiler.fact != emulator.fact)                                                              \
    faults += disagree(compiler.name, #fact, compiler.fact, emulator.fact);
  SHARED_FACTS(COMPARE)
  return faults;
}

int main(void) {
  int faults = 0;
  for (size_t row = 0;; row++) {
    Processor compiler = compiler_row(row), emulator = emulator_row(row);
    if (!compiler.name && !emulator.name)
      return faults || !row;
    if (!compiler.name || !emulator.name || strcmp(compiler.name, emulator.name) != 0) {
      printf("row %zu is %s in the compiler, and %s in the emulator\n", row,
             compiler.name ? compiler.name : "absent", emulator.name ? emulator.name : "absent");
      return 1;
    }
    faults += count_faults(compiler, emulator);
  }
}
