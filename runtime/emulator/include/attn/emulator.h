// An AMD GPU in software. It loads a linked code object as ROCm's loader would, executes its
// machine code, and reports what hardware would punish. One thread at a time may use an emulator.
#ifndef ATTN_EMULATOR_H
#define ATTN_EMULATOR_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>

#ifdef __cplusplus
extern "C" {
#endif
#pragma GCC visibility push(default)

typedef struct AttnEmu AttnEmu;
typedef struct AttnEmuModule AttnEmuModule;

// Accesses outside a buffer or LDS, and unknown instructions, are errors whatever is skipped.
typedef enum AttnEmuCheck {
  ATTN_EMU_CHECK_WAITS = 1,        // a register or LDS is used before the wait that covers its load
  ATTN_EMU_CHECK_RACES = 2,        // two waves touch the same bytes with no barrier between them
  ATTN_EMU_CHECK_BARRIERS = 4,     // the waves of a workgroup pass unequal numbers of barriers
  ATTN_EMU_CHECK_UNWRITTEN = 8,    // LDS that was never written reaches a result
  ATTN_EMU_CHECK_ORDER = 16,       // a result depends on the order of workgroups
  ATTN_EMU_CHECK_WAIT_STATES = 32, // an s_nop, a v_nop or the entry sequence is missing
} AttnEmuCheck;

// Structs that begin with `size` grow at the end: set it to their sizeof. Zero is every default.
typedef struct AttnEmuOptions {
  size_t size;
  const char *target;      // a processor or target ID; NULL takes each code object's own
  uint32_t num_cu;         // compute units for the timing model; 0 is the target's usual number
  uint32_t skipped_checks; // AttnEmuCheck bits
  bool timing;             // fill in lds_conflict_cycles, cycles and matrix_busy
  uint64_t shuffle_seed;   // if not 0, workgroups run in an order drawn from it
  FILE *profile;           // with timing, each launch writes here where its modelled cycles went
  // ATTN_EMU_CHECK_WAIT_STATES fails a launch only if the code is attn-opt's, and not the gfx1250
  // code of release 0.1.0. Other code gets a warning and runs on, unless this is set.
  bool strict_wait_states;
  // Called during a launch, at most once for each loaded kernel, with the text that an error would
  // have. The text lasts until it returns. It must not use this emulator.
  void (*on_warning)(const char *message, void *user);
  void *user;
} AttnEmuOptions;

typedef struct AttnEmuArgument {
  const char *kind; // the metadata's .value_kind, such as "global_buffer" or "by_value"
  uint32_t offset, size;
} AttnEmuArgument;

// Owned by its module. Fields are only ever added at the end.
typedef struct AttnEmuKernel {
  const char *name;
  const AttnEmuArgument *arguments; // those that the host gives: hidden ones are left out
  uint32_t argument_count;
  uint32_t kernarg_bytes; // hidden arguments included
  uint32_t wave_size, max_block_size;
  uint32_t vgprs, agprs, sgprs, spilled_vgprs, spilled_sgprs;
  uint32_t lds_bytes, scratch_bytes;
} AttnEmuKernel;

typedef struct AttnEmuLaunch {
  size_t size;
  uint32_t grid[3]; // in workgroups
  uint32_t block[3];
  uint32_t dynamic_lds_bytes;
  const void *kernarg; // laid out by the arguments' offsets; the emulator adds the hidden ones
  size_t kernarg_bytes;
  const uint64_t *only_workgroups; // if not NULL, only these run; each is x + X * (y + Y * z)
  size_t only_workgroup_count;
} AttnEmuLaunch;

// Sums over all launches so far. Counts are exact; cycles are modelled.
typedef struct AttnEmuStats {
  size_t size;
  uint64_t instructions;        // counted once a wave
  uint64_t matrix_flops;        // executed, padding included
  uint64_t bytes_loaded;        // the distinct in-range bytes of each global load instruction
  uint64_t lds_conflict_cycles; // lost to bank conflicts
  uint64_t cycles;
  double matrix_busy; // the share of an occupied compute unit's time in which matrix pipes work
} AttnEmuStats;

// The processors that can be emulated, by index, and then NULL.
const char *attn_emu_target_name(size_t index);

// options may be NULL. Returns NULL if the target is unknown or memory has run out.
AttnEmu *attn_emu_create(const AttnEmuOptions *options);
// Also releases the emulator's buffers and modules.
void attn_emu_destroy(AttnEmu *emu);
// Why the last call that returned NULL or false failed.
const char *attn_emu_error(const AttnEmu *emu);

// A zeroed buffer, at the same address for the host and for kernels. Only the pages that are
// touched take memory. A kernel's access to any byte outside a buffer is an error.
void *attn_emu_alloc(AttnEmu *emu, size_t bytes);
bool attn_emu_free(AttnEmu *emu, void *buffer);
// Whether the range lies inside one buffer.
bool attn_emu_owns(const AttnEmu *emu, const void *address, size_t bytes);

// Copies what it needs of the image.
AttnEmuModule *attn_emu_load(AttnEmu *emu, const void *image, size_t bytes);
void attn_emu_unload(AttnEmu *emu, AttnEmuModule *module);
const char *attn_emu_module_target(const AttnEmuModule *module);
// NULL past the last kernel, or when none has the name.
const AttnEmuKernel *attn_emu_kernel_at(const AttnEmuModule *module, size_t index);
const AttnEmuKernel *attn_emu_find_kernel(const AttnEmuModule *module, const char *name);

// Runs the kernel to its end, or to the first fault.
bool attn_emu_launch(AttnEmu *emu, const AttnEmuKernel *kernel, const AttnEmuLaunch *launch);
void attn_emu_stats(const AttnEmu *emu, AttnEmuStats *stats);

#pragma GCC visibility pop
#ifdef __cplusplus
}
#endif

#endif
