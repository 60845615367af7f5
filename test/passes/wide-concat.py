# RUN: %python %s %t
"""However many tensors are joined, each kernel loads a few, and the answer is NumPy's."""

import subprocess
import sys
from pathlib import Path

import numpy as np

MOST_LOADS = 32
graph, x_file, y_file = (f"{sys.argv[1]}.{suffix}" for suffix in ["ir", "x.npy", "y.npy"])
x = np.random.default_rng(0).normal(size=(3, 64)).astype(np.float16)
np.save(x_file, x)


def write(count, at_a_time):
    """Joins slices of x, some of them empty, and returns what that should give."""
    spans = [(k * 7 % 59, k % 5 if count > MOST_LOADS + 1 else 1) for k in range(count)]
    lines = [f"%v{k} = attn.slice %x [0, {at}] [3, {n}]" for k, (at, n) in enumerate(spans)]
    names = [f"%v{k}" for k in range(count)]
    while len(names) > 1:
        lines.append(f"%v{len(lines)} = attn.concat {', '.join(names[:at_a_time])}")
        names[:at_a_time] = [f"%v{len(lines) - 1}"]
    body = "\n".join(lines)
    Path(graph).write_text(f"func.func @f(%x: tensor<3x64xf16>) {{\n{body}\nreturn {names[0]}\n}}")
    return np.concatenate([x[:, at : at + n] for at, n in spans], 1)


def count_kernels(count):
    kernels = subprocess.check_output(["attn-opt", graph], text=True).split("attn.map")[1:]
    loads = [kernel.count("attn.load") for kernel in kernels]
    assert max(loads) <= MOST_LOADS and count / 2 < sum(loads) < count * 1.1, loads
    return len(kernels)


for count, at_a_time, kernels in [(32, 32, 1), (33, 33, 2), (100, 100, 4), (100, 2, 7)]:
    want = write(count, at_a_time)
    assert count_kernels(count) <= kernels, (count, at_a_time)
    run = ["attn-run", graph, "--device=emu", f"--input={x_file}", f"--output={y_file}"]
    subprocess.run(run, check=True)
    np.testing.assert_array_equal(np.load(y_file), want)

# Three levels. The interpreter runs what the passes leave.
want = write(1100, 1100)
assert count_kernels(1100) < 40
subprocess.run(["attn-opt", graph, "-o", graph], check=True)
subprocess.run([*run[:2], "--device=ref", *run[3:]], check=True)
np.testing.assert_array_equal(np.load(y_file), want)
