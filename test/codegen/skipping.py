# RUN: %python %s
"""Hidden tiles are neither loaded nor multiplied."""

import numpy as np
from attention_case import Case, Score, compile_cases, deal


def causal_fill(fill):
    text = f"%past = attn.le %j, %i\n%logit = attn.select %past, %score, {fill:.1f}"
    return Score(text, lambda s, b, h, i, j: np.where(j <= i, s, fill))


def counts_of(cases, target, flags=()):
    program, graphs = compile_cases(cases, target, flags, counts=True)
    for graph in graphs:
        graph.check(program.run(graph.name, *graph.inputs))
        yield np.array([program.counts["bytes_loaded"], program.counts["matrix_flops"]])


full = Case(1024, 1024, heads=1, dim=16, dirty=False)
filled = full.but(score=causal_fill(-10000))
# The least and the most of the unmasked work that each may do.
CASES = [
    (full.but(mask="t"), 0.5, 0.7),
    (full.but(mask="b:63,0"), 0.05, 0.4),
    (full.but(mask="t:63,0,4"), 0.05, 0.45),
    (full.but(mask="t:0,-1"), 0.5, 0.7),
    (full.but(lengths=(256,)), 0.24, 0.4),
    (full.but(lengths=(256,), length_type="i64"), 0.24, 0.4),
    (filled, 0.5, 0.7),
    (full.but(score=causal_fill(-9999)), 0.95, 1.1),
]
for target, own in deal(CASES):
    whole, *masked = counts_of([full] + [case for case, _, _ in own], target)
    for counts, (case, least, most) in zip(masked, own):
        shares = counts / whole
        assert least <= shares.min() and shares.max() <= most, f"{target} {case}: {shares}"

whole, exact = counts_of([full, filled], "gfx942", ["--exact-fill"])
assert (exact >= 0.95 * whole).all(), "a finite fill hides keys under --exact-fill"
