# RUN: %python %s %t
"""Caches, latency and bandwidth on gfx942."""

from timed import expect, period

SHARE = 0.8 * 5300 / 2.1 / 304  # bytes a clock
LANES = "v_lshlrev_b32 v1, 4, v0;"
LOAD = "global_load_dwordx4 v[4:7], v1, s[2:3];"
NEXT = "v_add_u32 v1, 1024, v1;"
WAIT = "s_waitcnt vmcnt(0);"


def clocks(body, **launch):
    return period("gfx942", body, LANES, WAIT, **launch)


expect("L1 gives 64 bytes a clock", clocks(LOAD), 16)
expect("the latency of L1", clocks(LOAD + WAIT), 16 + 120, 0.05)
expect("the latency of memory", clocks(LOAD + NEXT + WAIT, num_cu=304), 16 + 700, 0.05)
expect("a stream gets one unit's share", clocks(LOAD + NEXT), 1024 / SHARE, 0.01)
expect("and that of idle units", clocks(LOAD + NEXT, num_cu=4), 256 / SHARE, 0.02)
capped = clocks(LOAD + NEXT, num_cu=304, repeats=256)
expect("until 32 KiB are in flight", capped, 700 / 32, 0.05)
shared = clocks(LOAD + NEXT, num_cu=4, groups=4)
expect("four units that read the same bytes fetch them once", shared, 256 / SHARE, 0.05)
store = "global_store_dwordx4 v1, v[8:11], s[2:3];"
expect("stores use bandwidth too", clocks(store + NEXT), 1024 / SHARE, 0.01)
