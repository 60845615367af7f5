// Moves between lanes: DPP, readlane and writelane, permlane, and LDS's permutes and swizzles.
#include "runtime/emulator/wave.h"

#include <string.h>

uint64_t apply_shuffle(const EmuWave *wave, const Shuffle *shuffle, const uint32_t *in,
                       uint32_t *out) {
  uint64_t written = active_lanes(wave) & shuffle->enabled;
  uint64_t readable = shuffle->reads_inactive ? all_lanes(wave) : active_lanes(wave);
  for (unsigned lane = 0; lane < wave->size; lane++) {
    int8_t from = shuffle->from[lane];
    bool exists = from >= 0 && (readable >> from & 1);
    out[lane] = exists ? in[from] : 0;
    if (!exists && !shuffle->zeroes_missing)
      written &= ~((uint64_t)1 << lane);
  }
  return written;
}

// Each gives the lane that `lane` reads under a control with the argument n, or -1.
#define DPP_CONTROLS(X)                                                                            \
  X(quad_perm, 2, (lane & ~3) | (n >> 2 * (lane & 3) & 3))                                         \
  X(dpp8, 3, (lane & ~7) | (n >> 3 * (lane & 7) & 7))                                              \
  X(row_shl, 0, lane % 16 + n < 16 ? lane + n : -1)                                                \
  X(row_shr, 0, lane % 16 >= n ? lane - n : -1)                                                    \
  X(row_ror, 0, (lane & ~15) | ((lane - n) & 15))                                                  \
  X(wave_shl, 0, lane < 63 ? lane + 1 : -1)                                                        \
  X(wave_shr, 0, lane - 1)                                                                         \
  X(wave_rol, 0, (lane + 1) & 63)                                                                  \
  X(wave_ror, 0, (lane - 1) & 63)                                                                  \
  X(row_mirror, 0, lane ^ 15)                                                                      \
  X(row_half_mirror, 0, lane ^ 7)                                                                  \
  X(row_bcast, 0, n == 15 ? (lane & ~15) - 1 : lane >= 32 ? 31 : -1)                               \
  X(row_newbcast, 0, (lane & ~15) | n)                                                             \
  X(row_share, 0, (lane & ~15) | n)                                                                \
  X(row_xmask, 0, lane ^ n)

#define DEFINE_CONTROL(name, list_bits, from)                                                      \
  static int dpp_##name(int lane, int n) {                                                         \
    (void)n;                                                                                       \
    return from;                                                                                   \
  }
DPP_CONTROLS(DEFINE_CONTROL)

#define LIST_CONTROL(name, list_bits, from) {#name, list_bits, dpp_##name},
static const struct {
  const char *name;
  unsigned list_bits; // 0 when the argument is one number
  int (*from)(int lane, int n);
} dpp_controls[] = {DPP_CONTROLS(LIST_CONTROL)};

bool decode_dpp(Syntax *syntax, Shuffle *shuffle) {
  for (size_t i = 0; i < COUNT_OF(dpp_controls); i++) {
    const char *name = dpp_controls[i].name;
    unsigned list_bits = dpp_controls[i].list_bits;
    if (!take_modifier(syntax, name))
      continue;
    int n = (int)(list_bits ? take_list(syntax, name, list_bits, 0) : take_number(syntax, name, 0));
    int64_t rows = take_number(syntax, "row_mask", 15);
    int64_t banks = take_number(syntax, "bank_mask", 15);
    shuffle->zeroes_missing = take_modifier(syntax, "bound_ctrl") || strcmp(name, "dpp8") == 0;
    shuffle->reads_inactive = take_number(syntax, "fi", 0);
    for (int lane = 0; lane < MAX_LANES; lane++) {
      shuffle->from[lane] = (int8_t)dpp_controls[i].from(lane, n);
      shuffle->enabled |= (uint64_t)(rows >> lane / 16 & banks >> lane / 4 % 4 & 1) << lane;
    }
    return true;
  }
  return false;
}

static void write_lanes(EmuWave *wave, const Operand *result, uint64_t lanes, const uint32_t *in) {
  FOR_EACH_LANE(lane, lanes) {
    vgpr(wave, result->reg)[lane] = in[lane];
  }
}

static void shuffle_register(EmuWave *wave, const Shuffle *shuffle, const Operand *result,
                             const Operand *source) {
  Vgpr moved;
  write_lanes(wave, result, apply_shuffle(wave, shuffle, vgpr(wave, source->reg), moved), moved);
}

static void run_first_lane(EmuWave *wave, const Inst *inst) {
  uint64_t lanes = active_lanes(wave);
  set_scalar(wave, &inst->operands[0],
             lane_value(wave, &inst->operands[1], lanes ? __builtin_ctzll(lanes) : 0));
}

static unsigned chosen_lane(const EmuWave *wave, const Inst *inst) {
  return lane_value(wave, &inst->operands[2], 0) % wave->size;
}

static void run_read_lane(EmuWave *wave, const Inst *inst) {
  set_scalar(wave, &inst->operands[0],
             lane_value(wave, &inst->operands[1], chosen_lane(wave, inst)));
}

static void run_write_lane(EmuWave *wave, const Inst *inst) {
  vgpr(wave, inst->operands[0].reg)[chosen_lane(wave, inst)] =
      (uint32_t)lane_value(wave, &inst->operands[1], 0);
}

// The two scalar operands hold a 4-bit choice for each lane of a row of 16.
static void permute_rows(EmuWave *wave, const Inst *inst, unsigned row_flip) {
  uint64_t choices = (uint32_t)lane_value(wave, &inst->operands[2], 0) |
                     lane_value(wave, &inst->operands[3], 0) << 32;
  Shuffle shuffle = inst->shuffle;
  for (unsigned lane = 0; lane < wave->size; lane++)
    shuffle.from[lane] =
        (int8_t)(((lane & ~15U) ^ row_flip) | bit_field(choices, lane % 16 * 4, 4));
  shuffle_register(wave, &shuffle, &inst->operands[0], &inst->operands[1]);
}

static void run_within_rows(EmuWave *wave, const Inst *inst) {
  permute_rows(wave, inst, 0);
}

static void run_across_rows(EmuWave *wave, const Inst *inst) {
  permute_rows(wave, inst, 16);
}

// Swaps the odd blocks of lanes of the first operand with the even ones of the second.
static void swap_blocks(EmuWave *wave, const Inst *inst, unsigned block) {
  Vgpr before[2];
  for (int i = 0; i < 2; i++)
    memcpy(before[i], vgpr(wave, inst->operands[i].reg), sizeof before[i]);
  if (active_lanes(wave) != all_lanes(wave))
    fault(wave, "the swap is emulated only with all lanes active");
  for (unsigned lane = 0; lane < wave->size; lane++) {
    bool is_odd = (lane & block) != 0;
    vgpr(wave, inst->operands[!is_odd].reg)[lane] = before[is_odd][lane ^ block];
  }
}

static void run_swap16(EmuWave *wave, const Inst *inst) {
  swap_blocks(wave, inst, 16);
}

static void run_swap32(EmuWave *wave, const Inst *inst) {
  swap_blocks(wave, inst, 32);
}

static unsigned addressed_lane(const EmuWave *wave, const Inst *inst, unsigned lane) {
  return (vgpr(wave, inst->operands[1].reg)[lane] + inst->facts.immediate) / 4 % wave->size;
}

static void run_pull(EmuWave *wave, const Inst *inst) {
  Shuffle shuffle = inst->shuffle;
  for (unsigned lane = 0; lane < wave->size; lane++)
    shuffle.from[lane] = (int8_t)addressed_lane(wave, inst, lane);
  shuffle_register(wave, &shuffle, &inst->operands[0], &inst->operands[2]);
}

static void run_push(EmuWave *wave, const Inst *inst) {
  Vgpr received = {0};
  FOR_EACH_LANE(lane, active_lanes(wave)) {
    received[addressed_lane(wave, inst, lane)] = vgpr(wave, inst->operands[2].reg)[lane];
  }
  write_lanes(wave, &inst->operands[0], active_lanes(wave), received);
}

static void run_swizzle(EmuWave *wave, const Inst *inst) {
  uint32_t pattern = inst->facts.immediate;
  if (pattern >= 0xc000)
    fault(wave, "rotating and FFT swizzles are not emulated");
  Shuffle shuffle = inst->shuffle;
  for (unsigned lane = 0; lane < wave->size; lane++) {
    unsigned masked = ((lane & pattern) | pattern >> 5) ^ pattern >> 10;
    shuffle.from[lane] =
        (int8_t)(pattern & 0x8000 ? (unsigned)dpp_quad_perm((int)lane, (int)pattern)
                                  : (lane & 32) | (masked & 31));
  }
  shuffle_register(wave, &shuffle, &inst->operands[0], &inst->operands[1]);
}

static const struct {
  const char *name;
  Unit unit;
  unsigned results, sources;
  void (*run)(EmuWave *, const Inst *);
} shuffles[] = {
    {"v_readfirstlane_b32", UNIT_VALU, 1, 1, run_first_lane},
    {"v_readlane_b32", UNIT_VALU, 1, 2, run_read_lane},
    {"v_writelane_b32", UNIT_VALU, 1, 2, run_write_lane},
    {"v_permlane16_b32", UNIT_VALU, 1, 3, run_within_rows},
    {"v_permlanex16_b32", UNIT_VALU, 1, 3, run_across_rows},
    {"v_permlane16_swap_b32", UNIT_VALU, 2, 0, run_swap16},
    {"v_permlane32_swap_b32", UNIT_VALU, 2, 0, run_swap32},
    {"ds_bpermute_b32", UNIT_LDS, 1, 2, run_pull},
    {"ds_permute_b32", UNIT_LDS, 1, 2, run_push},
    {"ds_swizzle_b32", UNIT_LDS, 1, 1, run_swizzle},
};

bool decode_shuffle(Syntax *syntax) {
  size_t row = 0;
  while (row < COUNT_OF(shuffles) && strcmp(shuffles[row].name, syntax->mnemonic) != 0)
    row++;
  if (row == COUNT_OF(shuffles))
    return false;
  Inst *inst = syntax->inst;
  inst->run = shuffles[row].run;
  inst->facts.unit = shuffles[row].unit;
  inst->operands[0] = take_result(syntax);
  for (unsigned i = 1; i < shuffles[row].results + shuffles[row].sources; i++) {
    inst->operands[i] = take_source(syntax, i - 1);
    set_type(&inst->operands[i], (LaneType){DOMAIN_UNSIGNED, 32});
  }
  if (shuffles[row].results == 2) {
    note_read(syntax, &inst->operands[0]);
    inst->facts.writes[inst->facts.write_count++] = inst->facts.reads[0];
    // These two concern inactive lanes.
    take_modifier(syntax, "bound_ctrl");
    take_modifier(syntax, "fi");
  }
  uint32_t flags = take_list(syntax, "op_sel", 1, 0);
  inst->shuffle = (Shuffle){.enabled = UINT64_MAX,
                            .reads_inactive = flags & 1,
                            .zeroes_missing = (flags & 2) || inst->facts.unit == UNIT_LDS};
  if (inst->facts.unit == UNIT_LDS) {
    take_modifier(syntax, "offset");
    inst->facts.immediate = syntax->word & 0xffff;
    inst->facts.lane_bytes = 4;
    inst->facts.lane_addresses = 1;
    inst->queue = COUNTER_LDS;
  }
  return true;
}
