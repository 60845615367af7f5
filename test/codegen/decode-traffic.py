# REQUIRES: emulator
# RUN: %python %s %if long %{ --full %}
"""Decode with 32 heads, 8 KV heads and head dim 128 loads little but the visible K and V.

Without --full, the cache, the window and the chip are each an eighth of their size.
"""

import sys

from attention_case import Case, Graph
from programs import Program

COMPUTE_UNITS = {"gfx942": 304, "gfx950": 256, "gfx1201": 32}
SCALE = 1 if "--full" in sys.argv else 8
CACHE, WINDOW = 32768 // SCALE, 4096 // SCALE
LIMIT = 1.15

full = Case(1, CACHE, heads=32, kv_heads=8, dim=128, lengths=(CACHE,), lse=False)
paged = full.but(page=16, layouts="bhtd bthd bthd bhtd")
CASES = {
    "Full": full,
    "A quarter full": full.but(lengths=(CACHE // 4,)),
    "Window": full.but(mask=f"b:{WINDOW - 1},0", lengths=(CACHE - 1001,)),
    "Pages of 16": paged,
    "4 speculative tokens": full.but(queries=4, mask="b"),
}
if SCALE == 1:
    CASES |= {
        "Pages of 1": paged.but(page=1),
        "Pages of 16, vLLM's layout": paged.but(layouts="bhtd bhdtx bhdt bhtd"),
        "Pages of 16, run-time sizes, window": paged.but(
            dynamic=True, mask=f"b:{WINDOW - 1},0", lengths=(CACHE - 1001,)
        ),
    }

ratios = {}
for name, case in CASES.items():
    graph = Graph(case)
    for target, units in COMPUTE_UNITS.items():
        flags = [f"--num-cu={units // SCALE}"] * (SCALE > 1)
        program = Program(graph.source, target, flags)
        graph.check(program.run("f", *graph.inputs))
        ratios[name, target] = program.counts["bytes_loaded"] / graph.visible_bytes
    print(f"| {name} |", *(f"{ratios[name, target]:.3f} |" for target in COMPUTE_UNITS), flush=True)
assert all(1 <= ratio <= LIMIT for ratio in ratios.values())
