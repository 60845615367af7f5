# RUN: %python %s %if long %{ all %}
"""The kernels agree with the interpreter. The cases take turns on the targets, or with `all` each
runs on every one."""

import sys

import numpy as np
from gradient_cases import CASES, DEVICE, gradients

WAYS = [
    ["--arch=gfx942"],
    ["--arch=gfx950"],
    ["--arch=gfx1100"],
    ["--arch=gfx1201"],
    ["--arch=gfx942", "--deterministic"],
    ["--arch=gfx90a"],
    ["--arch=gfx1250"],
    ["--arch=gfx1151"],
    ["--arch=gfx950", "--deterministic"],
    ["--arch=gfx1200"],
]
ALSO_WITH_ATOMICS = {"dirty_cache", "group", "dropout", "window"}

for number, (name, case) in enumerate(CASES.items()):
    ways = [WAYS[number % len(WAYS)]] + [WAYS[0]] * (name in ALSO_WITH_ATOMICS)
    for flags in WAYS if "all" in sys.argv else ways:
        print(name, *flags, flush=True)
        for result in gradients(case, f"--device={DEVICE}", "--check", *flags):
            assert np.isfinite(result).all()
            assert np.any(result)
