# RUN: %python %s
"""Masks skip tiles, and the tuned targets keep head dim 128 in registers."""

import json
import re
import subprocess

LENGTH, DIM, BLOCK = 512, 128, 128
SHAPE = f"tensor<1x1x{LENGTH}x{DIM}xf16>"


def tool(name, options, *flags):
    graph = f"""
    func.func @f(%x: {SHAPE}, %lse: tensor<1x1x{LENGTH}x1xf32>) {{
      %dq, %dk, %dv = attn.attention_grad %x, %x, %x, %x {{output = %x, lse = %lse, {options}}}
      return %dq, %dk, %dv
    }}"""
    return subprocess.check_output([name, "-", *flags], input=graph, text=True)


def products(options, *flags):
    """Executed matrix work, in products of one block by another."""
    stats = json.loads(
        tool("attn-run", options, "--device=emu", "--stats=-", *flags).splitlines()[-1]
    )
    return stats["matrix_flops"] / (2 * BLOCK * BLOCK * DIM)


# Each of the four workgroups also runs dQ's product once before its first step of 32 queries.
assert products('mask = "t"') == 5 * 10 + 1
assert products('mask = "t"', "--deterministic") == 7 * 10
assert products('mask = "t:32,0"') == 5 * (4 + 3 / 4) + 1

for arch in ("gfx942", "gfx950"):
    spills = re.findall(
        r"(\d+) spilled", tool("attn-opt", 'mask = "t"', "--explain", f"--arch={arch}")
    )
    assert spills == ["0"] * 3, (arch, spills)
