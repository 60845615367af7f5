# RUN: %python %s %t
"""Bank conflicts, and the rates of LDS."""

from timed import expect, period, run

WAIT = "s_waitcnt lgkmcnt(0)"


def rows(pitch, count=32):
    """A matrix operand's addresses: `count` rows, and then the next 16 bytes of each."""
    return (
        f"v_and_b32 v1, {count - 1}, v0;v_mul_u32_u24 v1, {pitch}, v1;"
        f"v_lshrrev_b32 v2, {count.bit_length() - 1}, v0;v_lshl_add_u32 v1, v2, 4, v1;"
    )


def strided(step):
    return f"v_mul_u32_u24 v1, {step}, v0;"


READ_4, READ_16 = "ds_read_b32 v4, v1", "ds_read_b128 v[4:7], v1"
WRITE_4, WRITE_16 = "ds_write_b32 v1, v8", "ds_write_b128 v1, v[8:11]"

# An access of n phases, each with a conflict of degree d, loses n * (d - 1) clocks.
for arch, addresses, access, phases, degree in [
    ("gfx942", strided(0), READ_4, 2, 1),
    ("gfx942", strided(4), READ_4, 2, 1),
    ("gfx942", strided(8), READ_4, 2, 2),
    ("gfx942", strided(128), READ_4, 2, 32),
    ("gfx942", strided(128) + "s_mov_b64 exec, 7;", READ_4, 1, 3),
    ("gfx942", strided(16), "ds_read2_b64 v[4:7], v1 offset1:1", 8, 2),
    ("gfx942", strided(32), WRITE_16, 8, 2),
    ("gfx942", rows(256), READ_16, 8, 8),
    ("gfx942", rows(256 + 16), READ_16, 8, 1),
    ("gfx942", rows(256 + 32), READ_16, 8, 2),
    ("gfx942", rows(256 + 16, 16), READ_16, 8, 2),
    ("gfx942", rows(256 + 32, 16), READ_16, 8, 1),
    ("gfx950", strided(8), READ_4, 1, 2),
    ("gfx950", rows(256), READ_16, 4, 16),
    ("gfx950", rows(256 + 16), READ_16, 4, 1),
    ("gfx950", rows(256 + 32, 16), READ_16, 4, 1),
    ("gfx1100", rows(256 + 16, 16), READ_16, 4, 2),
    ("gfx1201", rows(256 + 16, 16), READ_16, 4, 1),
]:
    lost = run(arch, addresses + access)["lds_conflict_cycles"]
    expect(f"{arch}: {addresses} {access}", lost, phases * (degree - 1))

for what, arch, step, access, waves, clocks in [
    ("one SIMD is held by its port", "gfx942", 16, READ_16, 1, 16),
    ("four SIMDs fill the banks", "gfx942", 16, READ_16, 4, 32),
    ("four SIMDs fill the banks", "gfx950", 16, READ_16, 4, 16),
    ("a two-way conflict takes twice as long", "gfx950", 32, READ_16, 4, 32),
    ("a store sends its addresses too", "gfx942", 4, WRITE_4, 1, 8),
    ("a store sends its addresses too", "gfx942", 16, WRITE_16, 1, 20),
    ("a wait exposes the latency", "gfx942", 4, f"{READ_4};{WAIT}", 1, 4 + 52 + 4),
]:
    expect(f"{arch}: {what}", period(arch, access, strided(step), WAIT, waves=waves), clocks)
