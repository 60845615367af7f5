# REQUIRES: ptxas
# RUN: %python %s %ptxas
"""A spill, a serialised wgmma and an ignored setmaxnreg are each found, and their twins pass."""

from ptxas import losses


def kernel(body, limits=""):
    text = f""".version 8.0
.target sm_90a
.address_size 64
.visible .entry k(.param .u64 memory) {limits} {{
  .reg .u64 %p; .reg .f32 %f<64>;
  ld.param.u64 %p, [memory];
  {body}
  ret;
}}"""
    return " ".join(losses(text, "sm_90a"))


def moves(count):
    """Every value is live at once."""
    loads = [f"ld.volatile.global.f32 %f{n}, [%p + {4 * n}];" for n in range(count)]
    stores = [f"st.volatile.global.f32 [%p + {4 * n}], %f{n};" for n in range(count)]
    return "\n".join(loads), "\n".join(stores)


assert "k spills" in kernel("".join(moves(64)), ".maxnreg 32")
assert not kernel("".join(moves(64)), ".maxnreg 128")

loads, stores = moves(4)
fence, commit = "wgmma.fence.sync.aligned;", "wgmma.commit_group.sync.aligned;"
wait = "wgmma.wait_group.sync.aligned 0;"
product = """wgmma.mma_async.sync.aligned.m64n8k16.f32.bf16.bf16
    {%f0, %f1, %f2, %f3}, %p, %p, 1, 1, 1, 0, 0;"""
early = kernel(loads + fence + product + stores + product + commit + wait + stores)
assert "wgmma.mma_async instructions are serialized" in early, early
assert not kernel(loads + fence + product + product + commit + wait + stores)

shrink = "setmaxnreg.dec.sync.aligned.u32 40;"
assert "setmaxnreg" in kernel(shrink)
assert not kernel(shrink, ".maxntid 384, 1, 1 .minnctapersm 1")
