# RUN: %python %s 0 12
"""Random integer expressions keep their values through the simplifier and the code generator."""

import random
import sys

import numpy as np
from programs import run

PER_FILE = 24
NUMBERS = [1, 2, 2, 3, 4, 4, 6, 8, 12, 16, 7, -1, -4, 0, 2**31 - 1, -(2**31), 2**40]
OPERATORS = {
    "({} + {})": lambda a, b: a + b,
    "({} - {})": lambda a, b: a - b,
    "({} * {})": lambda a, b: a * b,
    "({} / {})": lambda a, b: a // np.maximum(b, 1),
    "({} % {})": lambda a, b: a % np.maximum(b, 1),
    "min({}, {})": np.minimum,
    "max({}, {})": np.maximum,
}


def draw(rng, leaves, depth):
    """Returns an expression's text and its values."""
    if depth == 0:
        return rng.choice(leaves)
    text, values = draw(rng, leaves, depth - 1)
    number = rng.choice(NUMBERS)
    other = (f"({number})", np.int64(number))
    if rng.random() < 0.45:
        other = draw(rng, leaves, rng.randrange(depth))
    kind = rng.random()
    if kind < 0.08:
        bits = rng.choice([8, 32])
        return f"wrap{bits}({text})", values.astype(f"i{bits // 8}").astype("i8")
    if kind < 0.14:
        third = draw(rng, leaves, depth - 1)
        chosen = np.where(values >= 0, other[1], third[1])
        return f"select({text}, {other[0]}, {third[0]})", chosen
    if kind < 0.24:
        unit, scale = rng.choice([2, 3, 4]), rng.choice([2, 3, 4, 6])
        digits = f"({text} / {unit} % {scale} * {unit} + {text} % {unit})"
        return digits, values // unit % scale * unit + values % unit
    form, apply = rng.choice(list(OPERATORS.items()))
    return form.format(text, other[0]), apply(values, other[1])


def check(seed):
    rng = random.Random(seed)
    rows, columns = rng.randint(1, 9), rng.randint(1, 13)
    narrow = np.array([rng.choice([0, 5, -3, 2**31 - 1, -(2**31)]) for _ in range(rows)], "i4")
    wide = np.array([rng.choice([1, -9, 2**63 - 1, -(2**63)]) for _ in range(columns)], "i8")
    i, j = np.indices((rows, columns))
    leaves = [("%i", i), ("%j", j), ("(%i * dim(%w, 0) + %j)", i * columns + j)] * 2 + [
        ("dim(%w, 0)", i * 0 + columns),
        ("%n[%i]", narrow[i].astype("i8")),
        ("%w[%j]", wide[j]),
    ]
    drawn = [draw(rng, leaves, rng.randint(1, 4)) for _ in range(PER_FILE)]
    shape = ("?", "?") if seed % 2 else (rows, columns)
    lines = [f"func.func @f(%n: tensor<{shape[0]}xi32>, %w: tensor<{shape[1]}xi64>) {{"]
    for number, (text, _) in enumerate(drawn):
        lines += [
            f"%r{number} = attn.map [dim(%n, 0), dim(%w, 0)] : i64 (%i, %j) {{",
            f"  %x = attn.index {text} : i64",
            "  attn.yield %x }",
        ]
    lines.append("return " + ", ".join(f"%r{number}" for number in range(PER_FILE)) + " }")
    results = run("\n".join(lines), [narrow, wide])
    for (text, want), got in zip(drawn, results, strict=True):
        np.testing.assert_array_equal(got, want, f"seed {seed}: {text}")


np.seterr(over="ignore")
for seed in range(*map(int, sys.argv[1:])):
    check(seed)
