# RUN: %python %s %t | FileCheck %s
"""The profile charges each clock to an instruction and a cause."""

from timed import run

MFMA = "v_mfma_f32_32x32x8f16 v[16:31], v[8:9], v[10:11], v[16:31];"
READ = "v_lshlrev_b32 v1, 7, v0;ds_read_b32 v4, v1;s_waitcnt lgkmcnt(0);"
print(run("gfx942", 2 * MFMA + "v_exp_f32 v2, v3;" + READ + "s_barrier")["profile"])

# CHECK:      kernel k
# CHECK:      registers 64
# CHECK:      waves 1
# CHECK:      address count issue matrix vector operand port lds_queue lds_wait mem_queue mem_wait barrier conflicts text
# CHECK:      1 4  0  0 0 0 0   0 0 0  0  0 v_mfma
# CHECK-NEXT: 1 4 28  0 0 0 0   0 0 0  0  0 v_mfma
# CHECK-NEXT: 1 4  0  0 0 0 0   0 0 0  0  0 v_exp
# CHECK-NEXT: 1 4  0 12 0 0 0   0 0 0  0  0 v_lshlrev
# CHECK-NEXT: 1 4  0  0 0 0 0   0 0 0  0 62 ds_read_b32
# CHECK-NEXT: 1 4  0  0 0 0 0 112 0 0  0  0 s_waitcnt
# CHECK-NEXT: 1 4  0  0 0 0 0   0 0 0 48  0 s_barrier
# CHECK:      total
