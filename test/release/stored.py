# RUN: rm -rf %t && mkdir %t && cd %t && %python %s %S/Inputs
"""What release 0.1.0 wrote still gives NumPy's answers: each code object as it is, and each
printed IR and source graph when compiled again."""

import subprocess
import sys
from pathlib import Path

import numpy as np
from elements import normal
from tolerances import TOLERANCE, assert_close

stored = Path(sys.argv[1])
random = np.random.default_rng(0)
SCALE = 0.25


def weights(q, k, visible):
    logits = np.where(visible, q @ k.swapaxes(-1, -2) * SCALE, -np.inf)
    powers = np.exp(logits - logits.max(-1, keepdims=True))
    return powers / powers.sum(-1, keepdims=True)


def draw(element, *shapes):
    return [normal(random, element, *shape) for shape in shapes]


def filled(keys, lengths):
    return np.arange(keys) < lengths.reshape(-1, 1, 1, 1)


def static():
    q, k, v = draw("f16", (1, 2, 2, 40, 32), (1, 2, 1, 40, 32), (1, 2, 1, 40, 32))
    return [q, k, v], [np.tanh(weights(q, k, np.tri(40, dtype=bool)) @ v)]


def sizes():
    q, k, v = draw("bf16", (2, 2, 9, 32), (2, 1, 70, 32), (2, 1, 70, 32))
    lengths = np.array([70, 13])
    age = np.arange(9)[:, None] + lengths.reshape(-1, 1, 1, 1) - 9 - np.arange(70)
    return [q, k, v, lengths], [weights(q, k, (age >= 0) & (age < 20)) @ v]


def paged():
    q, *caches = draw("f16", (2, 4, 1, 32), (7, 16, 2, 32), (7, 16, 2, 32))
    table, lengths = np.array([[5, 0, 3], [6, 2, 1]]), np.array([48, 19])
    k, v = (x[table].reshape(2, 48, 2, 32).swapaxes(1, 2).repeat(2, 1) for x in caches)
    return [q, *caches, table, lengths], [weights(q, k, filled(48, lengths)) @ v]


def split():
    q, k, v = draw("f16", (2, 4, 1, 32), (2, 1, 512, 32), (2, 1, 512, 32))
    lengths = np.array([500, 70])
    return [q, k, v, lengths], [weights(q, k, filled(512, lengths)) @ v]


def backward():
    q, k, v, do = draw("f16", *[(1, 2, 48, 32)] * 4)
    p = weights(q, k, np.tri(48, dtype=bool))
    dp = do @ v.swapaxes(-1, -2)
    ds = p * (dp - (p * dp).sum(-1, keepdims=True)) * SCALE
    return [q, k, v, do], [ds @ k, ds.swapaxes(-1, -2) @ q, p.swapaxes(-1, -2) @ do]


for case in static, sizes, paged, split, backward:
    inputs, wanted = case()
    for n, array in enumerate(inputs):
        np.save(f"in{n}.npy", array)
    files = [f"--input=in{n}.npy" for n in range(len(inputs))]
    files += [f"--output=out{n}.npy" for n in range(len(wanted))]
    source_flags = ["--backward"] if case is backward else []
    for suffix, flags in (".hsaco", []), (".printed.ir", []), (".ir", source_flags):
        path = stored / (case.__name__ + suffix)
        subprocess.run(["attn-run", path, "--device=emu", *flags, *files], check=True)
        for n, want in enumerate(wanted):
            tolerance = TOLERANCE["bf16" if case is sizes else "f16"]
            assert_close(np.load(f"out{n}.npy"), want, tolerance, f"{path.name}, result {n}")

# The release's code for gfx1250 lacks wait states. It runs, with a warning for each of its kernels.
inputs, (want,) = static()
for n, array in enumerate(inputs):
    np.save(f"in{n}.npy", array)
command = ["attn-run", stored / "static.gfx1250.hsaco", "--device=emu", "--output=unmended.npy"]
command += [f"--input=in{n}.npy" for n in range(len(inputs))]
done = subprocess.run(command, capture_output=True, text=True, check=False)
assert done.returncode == 0, done.stderr
first, second = done.stderr.splitlines()
assert first.startswith("attn-run: warning: causal at ") and "source too early" in first, first
assert second.startswith("attn-run: warning: causal_1 at "), second
assert_close(np.load("unmended.npy"), want, TOLERANCE["f16"], "static.gfx1250.hsaco")
strict = subprocess.run(
    [*command, "--strict-wait-states"], capture_output=True, text=True, check=False
)
assert (strict.returncode, strict.stderr) == (1, first.replace("warning:", "error:") + "\n"), strict
