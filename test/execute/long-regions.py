# RUN: %python %s
"""A region too long to unroll becomes a loop over the lane's elements, and then several blocks."""

import numpy as np
from attention_case import Case, Score, check
from attention_gradients import check_gradients
from under_test import deal

QUERIES, KEYS = 40, 72
BIAS = np.random.default_rng(0).standard_normal((QUERIES, KEYS)).astype("f4")


def long_region(links):
    """Each link takes a value round exp and log, and stirs a hash that hides some keys."""
    lines = ["%x0 = attn.add %score, %bias[%i, %j]", "%n0 = attn.index %i * 7 + %j * 13"]
    for n in range(links):
        lines += [
            f"%grown{n} = attn.exp %x{n}",
            f"%x{n + 1} = attn.log %grown{n}",
            f"%third{n} = attn.div %n{n}, 3",
            f"%n{n + 1} = attn.xor %n{n}, %third{n}",
        ]
    lines += [f"%low = attn.and %n{links}, 3", "%hashed = attn.ne %low, 0"]
    lines += ["%first = attn.eq %j, 0", "%shown = attn.or %hashed, %first"]
    lines += [f"%half = attn.mul %x{links}, 0.5", "%logit = attn.select %shown, %half, -inf"]

    def logits(s, b, h, i, j, bias):
        number = i * 7 + j * 13
        for _ in range(links):
            number = number ^ number // 3
        return np.where((number & 3 != 0) | (j == 0), (s + bias[i, j]) / 2, -np.inf)

    return Score("\n".join(lines), logits, {"bias": ("f32", BIAS)})


CASES = [Case(QUERIES, KEYS, dim=16, mask="b", score=long_region(n)) for n in (6, 12, 30, 170)]
check(CASES + [case.but(element="f32") for case in CASES[1:3]] + CASES[1:3])
for target, cases in deal(CASES):
    for case in cases:
        check_gradients(case, target, slope=lambda logits: 0.5)
