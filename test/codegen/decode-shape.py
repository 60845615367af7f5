# REQUIRES: emulator
# RUN: %python %s
"""How decode is cut into launches, and what its loads look like."""

import re

from attention_case import Case, compile_cases
from programs import attn_opt, plans

COMPUTE_UNITS = {"gfx942": 304, "gfx950": 256, "gfx1201": 32}
KEYS, MIN_SPLIT_KEYS = 32768, 256
DECODE = f"""
func.func @f(%q: tensor<1x32x1x128xf16>, %k: tensor<1x8x{KEYS}x128xf16>,
             %v: tensor<1x8x{KEYS}x128xf16>, %n: tensor<1xi32>) {{
  %out = attn.attention %q, %k, %v {{key_lengths = %n}}
  return %out
}}"""


def grids(text, *flags, target="gfx942"):
    plan = plans(text, *flags, target=target)["f"]
    return [launch["grid"][0] for launch in plan["launches"]], plan["workspace_bytes"]


for target, units in COMPUTE_UNITS.items():
    (workgroups, _), workspace = grids(DECODE, target=target)
    print(f"{target}: {workgroups} workgroups for {units} compute units")
    # No split of a full cache is idle while each has its fewest keys.
    assert units <= workgroups <= 8 * KEYS // MIN_SPLIT_KEYS and workspace > 0

    assembly = attn_opt(DECODE, "--emit=asm", f"--arch={target}").decode()
    loads = re.findall(
        r"^\s+(?:buffer|global|flat)_load_(\w+)", assembly.split(".amdhsa_kernel")[0], re.M
    )
    assert loads and set(loads) <= {"dwordx4", "b128"}, (target, set(loads))
    assert set(re.findall(r"(?:spill_count|private_segment_fixed_size): +(\d+)", assembly)) == {"0"}

assert grids(DECODE, "--split-kv=1") == ([8], 0)
assert grids(DECODE, "--split-kv=5")[0][0] == 8 * 5
assert grids(DECODE, "--num-cu=40")[0][0] < grids(DECODE, "--num-cu=80")[0][0]
assert grids(DECODE.replace(str(KEYS), "511")) == ([8], 0), "a split has fewer than 256 keys"
assert grids(DECODE.replace("1x32x1x", "1x32x4x"), "--split-kv=1") == ([8], 0), (
    "tokens share a tile"
)

# The split follows the length. Each split that works loads Q, so the bytes count them.
base = Case(1, 4096, heads=16, dim=128, lse=False)
cases = [base.but(lengths=(length,)) for length in (1, 511, 512, 1024, 4096)]
program, graphs = compile_cases(cases, "gfx942", ["--split-kv=16"])
overheads = []
for graph in graphs:
    graph.check(program.run(graph.name, *graph.inputs))
    overheads.append(program.counts["bytes_loaded"] - graph.visible_bytes)
for_a_split = (overheads[-1] - overheads[0]) / 15
working = [1 + round((overhead - overheads[0]) / for_a_split) for overhead in overheads]
assert working == [1, 1, 2, 4, 16], (working, overheads)

# Beside fifteen idle splits, one key costs only the merge's reading of the workspace.
_, workspace = grids(graphs[0].source, "--split-kv=16")
assert overheads[0] < for_a_split + 1.2 * workspace, (overheads, workspace)
