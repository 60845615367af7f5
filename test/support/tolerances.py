"""The error that rounding may make, by element type. The 16-bit ones are those of --check."""

import re
from pathlib import Path

import numpy as np
from elements import widened

header = Path(__file__).parents[2] / "tools" / "attn-run" / "tolerances.h"
defined = dict(re.findall(r"#define (\w+) (.+)", header.read_text()))
TOLERANCE = {"f16": float(defined["TOLERANCE"]), "bf16": float(defined["BF16_TOLERANCE"])}
TOLERANCE |= {"f32": 1e-4, "f64": 1e-4}


def assert_close(got, want, tolerance, what=""):
    """Floats may differ by tolerance * (1 + |want|), and integers not at all."""
    got, want = widened(got), np.asarray(want)
    assert got.shape == want.shape, f"{what}: got shape {got.shape}, want {want.shape}"
    is_close = np.isclose(got, want, tolerance, tolerance, equal_nan=True)
    wrong = np.argwhere(~is_close if got.dtype.kind == "f" else got != want)
    if len(wrong):
        first = tuple(wrong[0].tolist())
        raise AssertionError(
            f"{what}: {len(wrong)} of {got.size} wrong, from {first} to "
            f"{tuple(wrong[-1].tolist())}; the first is {got[first]}, want {want[first]}"
        )
