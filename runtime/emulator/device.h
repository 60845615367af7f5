// What outlives a launch: the device, its memory, and loaded code objects.
#ifndef ATTN_RUNTIME_EMULATOR_DEVICE_H
#define ATTN_RUNTIME_EMULATOR_DEVICE_H

#include "runtime/emulator/target.h"
#include <attn/emulator.h>

#define PRINTF_LIKE(format_at) __attribute__((format(printf, format_at, (format_at) + 1)))

enum { MAX_MESSAGE = 768 };

typedef struct Inst Inst;

// Which bytes of 64 have been touched, one bit a byte.
typedef struct Touches {
  uint64_t read, written, accumulated;
} Touches;

// A turn is one wave's run to its next barrier, and a round is a turn for each wave.
typedef enum Period {
  PERIOD_TURN,
  PERIOD_ROUND,
  PERIOD_WORKGROUP,
  PERIOD_LAUNCH,
  PERIOD_COUNT
} Period;

typedef struct LineHistory {
  uint64_t turn; // the last to touch the line
  // In that turn, in its round before it, in its workgroup before that round, and so on.
  Touches touches[PERIOD_COUNT];
} LineHistory;

typedef struct Buffer {
  uint8_t *bytes;
  size_t size;
  bool is_constant; // a code object or a launch's arguments, and not the host's
  LineHistory *history;
} Buffer;

struct AttnEmu {
  AttnEmuOptions options;
  const EmuTarget *target; // NULL takes any
  Buffer *buffers;         // by address
  size_t buffer_count;
  AttnEmuModule *modules;
  uint64_t turn; // counts on through all launches
  AttnEmuStats stats;
  double matrix_cycles, occupied_cycles;
  char error[MAX_MESSAGE];
};

// llvm::amdhsa::kernel_descriptor_t
typedef struct Descriptor {
  uint32_t lds_bytes, scratch_bytes, kernarg_bytes, reserved0;
  int64_t entry_offset;
  uint32_t reserved1[5], rsrc3, rsrc1, rsrc2;
  uint16_t properties, preload;
  uint32_t reserved2;
} Descriptor;

typedef struct Kernel {
  AttnEmuKernel info; // first, so that the host's pointer leads back here
  AttnEmuModule *module;
  const char *symbol;
  AttnEmuArgument *arguments; // the host's, and then the hidden ones
  uint32_t all_argument_count;
  uint32_t required_block[3]; // 0 when any will do
  Descriptor descriptor;
  uint64_t entry; // an offset into the image
  uint32_t vgprs; // allocated by the descriptor, AGPRs included
  uint32_t first_agpr;
  Inst **code;       // by (offset - code_start) / 4, decoded when first reached
  uint64_t searches; // that the check of wait states has made through that code
  bool has_warned;   // of a missing wait state, which ends that check
} Kernel;

struct AttnEmuModule {
  AttnEmuModule *next;
  const EmuTarget *target;
  bool has_ecc;              // it may run with SRAM ECC, under which a load writes whole registers
  bool promises_wait_states; // its compiler is known to leave none out
  uint8_t *image;            // the segments at their addresses
  uint64_t image_size, code_start, code_end;
  void *disassembler;
  char *strings; // of the metadata
  Kernel *kernels;
  size_t kernel_count;
};

// Records the reason for attn_emu_error(), and returns false.
bool emu_fail(AttnEmu *emu, const char *format, ...) PRINTF_LIKE(2);

uint8_t *buffer_create(AttnEmu *emu, size_t size, bool is_constant);
void buffer_destroy(AttnEmu *emu, const uint8_t *bytes);
// The last buffer that starts at or below the address, which may lie past its end, or NULL.
const Buffer *buffer_below(const AttnEmu *emu, uint64_t address);

static inline bool buffer_holds(const Buffer *buffer, uint64_t address, uint64_t size) {
  return buffer && size <= buffer->size &&
         address - (uintptr_t)buffer->bytes <= buffer->size - size;
}

// Fills in the module's kernels from the MessagePack of its NT_AMDGPU_METADATA note.
bool read_metadata(AttnEmuModule *module, const uint8_t *note, size_t size);

static inline uint64_t low_bits(unsigned count) {
  return count >= 64 ? UINT64_MAX : ((uint64_t)1 << count) - 1;
}

static inline uint32_t bit_field(uint64_t value, unsigned first, unsigned count) {
  return (uint32_t)(value >> first & low_bits(count));
}

#endif
