# RUN: %python %s
"""Paged caches. Table entries for pages that no row sees are junk, and unused pages hold NaN."""

import numpy as np
from attention_case import Case, Graph, check, compile_cases
from elements import I32_MAX, I32_MIN
from programs import plans
from under_test import deal

FLASH_ATTENTION = "bthd bthd bthd bthd"  # [pages, page, heads, dim]
HEADS_FIRST = "bhtd bhtd bhtd bhtd"
VLLM = (
    "bhtd bhdtx bhdt bhtd"  # K is [pages, heads, dim / 8, page, 8], and V [pages, heads, dim, page]
)

lengths = (0, 1, 17, 130, 575, 768, I32_MIN, I32_MAX)
decode = Case(1, 768, heads=4, kv_heads=2, dim=32, lengths=lengths, layouts=FLASH_ATTENTION)
window = decode.but(queries=2, mask="b:99,0")
prefill = decode.but(queries=70, keys=192, lengths=(191, 40), mask="b:77,0")
dynamic = [
    decode.but(dynamic=True, mask="b", queries=queries, keys=keys, lengths=lengths)
    for queries in (1, 35)
    for keys, lengths in [(0, (0, 3)), (16, (16,)), (48, (33, 0, 47)), (608, (600, 5))]
]
cases = [
    *(decode.but(page=page) for page in (1, 3, 16, 256)),
    window.but(page=2, element="bf16"),
    window.but(page=48, layouts=HEADS_FIRST, element="f32"),
    window.but(page=16, layouts=VLLM, dim=128),
    window.but(page=1, layouts=VLLM),
    window.but(page=12, layouts=VLLM, element="bf16"),
    window.but(page=32, layouts=VLLM, element="f32"),
    window.but(page=16, layouts="bhtd bthd? bthd? bhtd"),
    prefill.but(page=1),
    prefill.but(page=16, layouts=VLLM),
    prefill.but(page=64, dim=128, layouts=HEADS_FIRST),
    [case.but(page=16) for case in dynamic],
    [case.but(page=16, layouts=VLLM) for case in dynamic],
]
check(cases)

for layouts in (FLASH_ATTENTION, VLLM):
    graph = Graph(prefill.but(page=16, layouts=layouts))
    plan = plans(graph.source)["f"]
    assert len(plan["launches"]) == 1 and plan["workspace_bytes"] == 0, "the cache is copied"

# An entry outside the cache stands for its first or last page.
for target, layouts in deal([FLASH_ATTENTION, VLLM, HEADS_FIRST]):
    hostile = [dynamic[3].but(page=16, layouts=layout, dirty=False) for layout in layouts]
    program, graphs = compile_cases(hostile, target)
    for graph in graphs:
        q, k, v, table, _ = graph.inputs
        k, v = np.nan_to_num(k), np.nan_to_num(v)
        table = np.resize([I32_MIN, -1, len(k), I32_MAX, 5, 2**20, 2**27], table.shape)
        wild = program.run(graph.name, q, k, v, table, [I32_MAX, 100])
        tame = program.run(graph.name, q, k, v, table.clip(0, len(k) - 1), [608, 100])
        assert np.isfinite(wild[0]).all() and (wild[0] == tame[0]).all(), target
