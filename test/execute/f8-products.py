# RUN: %python %s
"""Q, K and V that are all 8-bit floats, on the matrix instructions for them and without."""

import numpy as np
from attention_case import Case, Graph, Score, check
from programs import attn_opt
from under_test import if_tested

NATIVE = {"gfx942": "f8E4M3FNUZ", "gfx950": "f8E4M3FN", "gfx1201": "f8E4M3FN"}
BIAS = Score(
    "%bias = attn.cast %biases[%i, %j] : f32\n%logit = attn.add %score, %bias",
    lambda s, b, h, i, j, biases: s + biases[i, j],
    {"biases": ("f16", np.arange(40 * 144).reshape(40, 144) % 7 / 2)},
)


def one_large_weight(q, k, v):
    """The last key weighs 2^19 times as much as each other, and the result is all the others'."""
    q[:], k[:], v[:] = 0, 0, 128
    q[..., 0], k[..., -1, 0], v[..., -1, :] = 1, 13, 0


def cases(stored):
    plain = Case(40, 144, "bf16", stored=stored, mask="b", dim=128)
    widened = plain.but(is_widened=True)
    return [
        plain.but(score=BIAS),
        plain.but(dim=21, value_dim=70, layouts="bhdt bhtd? bhtd>1 bthd", mask="b:9,0,3"),
        widened.but(
            queries=2, dim=64, lengths=(140, 0, 37), page=16, layouts="bhtd bthd bhdt bhtd"
        ),
        widened.but(dim=48, queries=70, query_starts=(0, 69, 70), page=3, sinks=True),
        widened.but(queries=1, keys=500, dim=16, scale=1, edit=one_large_weight),
    ]


for target, stored in NATIVE.items():
    for tested in if_tested(target):
        check(cases(stored), dealer=lambda items, _, tested=tested: [(tested, items)])


def level_values(q, k, v):
    """Every key adds the same, which sums of 14 bits would cut short after a few hundred."""
    q[:], v[:] = 0, 1.875


# Enough rows for wave groups. The logits are large, so that a value at the wrong key shows.
grouped = Case(150, 300, "bf16", stored="f8E4M3FN", mask="b", dim=128, scale=0.2)
check(
    [
        grouped,
        grouped.but(dim=48, value_dim=208, mask="b:70,0", lengths=(290, 151)),
        grouped.but(dim=256, keys=304, page=16, query_starts=(0, 140, 150), scale=0.1),
        grouped.but(queries=40, keys=144, mask="0", score=BIAS, dim=64),
        grouped.but(element="f8E4M3FN", queries=40, keys=144, dim=64),
    ],
    ("--split-kv=1", [grouped.but(queries=33, keys=8192, dim=48, mask="0", edit=level_values)]),
)

plain = Case(40, 100, "bf16", stored="f8E5M2", mask="b")
check(
    [
        plain,
        plain.but(stored="f8E5M2FNUZ", element="f32", queries=3, page=20, lengths=(90, 7)),
        plain.but(stored="f8E4M3FN", queries=1, dim=288, value_dim=256, is_latent=True),
        plain.but(stored="f8E4M3FN", element="f16", is_widened=True),
        plain.but(stored="f8E4M3FN", element="f8E4M3FN", dim=22),
    ]
)


def instructions(target, case):
    assembly = attn_opt(Graph(case).source, "--emit=asm", f"--arch={target}").decode()
    return {word for word in assembly.split() if word.startswith(("v_mfma", "v_wmma"))}


for target, stored in NATIVE.items():
    for tested in if_tested(target):
        case = Case(1, 64, "bf16", stored=stored, dim=32, is_widened=True)
        assert {"p8" in name or "f8" in name for name in instructions(tested, case)} == {True}
        # Two 8-bit terms would not keep f16's accuracy.
        assert all("f16" in name for name in instructions(tested, case.but(element="f16")))
