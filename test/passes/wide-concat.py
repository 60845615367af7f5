# RUN: %python %s
"""However many tensors are joined, each kernel loads a few, and the answer is NumPy's."""

import numpy as np
from programs import REFERENCE, attn_opt, run

MOST_LOADS = 32
x = np.random.default_rng(0).normal(size=(3, 64)).astype(np.float16)


def write(count, at_a_time):
    """Joins slices of x, some of them empty, and returns the graph and what it should give."""
    spans = [(k * 7 % 59, k % 5 if count > MOST_LOADS + 1 else 1) for k in range(count)]
    lines = [f"%v{k} = attn.slice %x [0, {at}] [3, {n}]" for k, (at, n) in enumerate(spans)]
    names = [f"%v{k}" for k in range(count)]
    while len(names) > 1:
        lines.append(f"%v{len(lines)} = attn.concat {', '.join(names[:at_a_time])}")
        names[:at_a_time] = [f"%v{len(lines) - 1}"]
    body = "\n".join(lines)
    text = f"func.func @f(%x: tensor<3x64xf16>) {{\n{body}\nreturn {names[0]}\n}}"
    return text, np.concatenate([x[:, at : at + n] for at, n in spans], 1)


def count_kernels(text, count):
    kernels = attn_opt(text).decode().split("attn.map")[1:]
    loads = [kernel.count("attn.load") for kernel in kernels]
    assert max(loads) <= MOST_LOADS and count / 2 < sum(loads) < count * 1.1, loads
    return len(kernels)


for count, at_a_time, kernels in [(32, 32, 1), (33, 33, 2), (100, 100, 4), (100, 2, 7)]:
    text, want = write(count, at_a_time)
    assert count_kernels(text, count) <= kernels, (count, at_a_time)
    np.testing.assert_array_equal(run(text, [x])[0], want)

# Three levels. The interpreter runs what the passes leave.
text, want = write(1100, 1100)
assert count_kernels(text, 1100) < 40
np.testing.assert_array_equal(run(attn_opt(text).decode(), [x], REFERENCE)[0], want)
