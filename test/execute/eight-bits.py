# REQUIRES: ml-dtypes
# RUN: rm -rf %t && mkdir %t && cd %t
# RUN: %pytorch %s
"""The 8-bit floats against ml_dtypes: all 256 values, and every boundary between two of them."""

import ml_dtypes
import numpy as np
from elements import F8_FORMATS, from_storage, rounded, to_storage
from programs import REFERENCE, attn_opt, attn_run, run
from under_test import TARGETS

np.seterr(all="ignore")
EVERY_BYTE = np.arange(256, dtype="u1")


def assert_same(got, want, what):
    """Zeros with their signs."""
    got, want = np.asarray(got, "f8"), np.asarray(want, "f8")
    is_same = (got == want) & (np.signbit(got) == np.signbit(want)) | np.isnan(got) & np.isnan(want)
    assert is_same.all(), (what, np.flatnonzero(~is_same), got[~is_same], want[~is_same])


for number, element in enumerate(F8_FORMATS):
    dtype = getattr(ml_dtypes, "float8_" + element[2:].lower())
    values = EVERY_BYTE.view(dtype).astype("f4")
    steps = np.unique(values[np.isfinite(values)])
    steps = np.float32([2 * steps[0] - steps[1], *steps, 2 * steps[-1] - steps[-2]])
    middles = (steps[:-1] + steps[1:]) / 2
    near = [np.nextafter(middles, np.float32(side)) for side in (-np.inf, np.inf)]
    extremes = np.float32([1e-45, -1e-45, -1e-20, 3e38, -3e38, np.inf, -np.inf, np.nan, -0.0])
    floats = np.concatenate([values, middles, *near, extremes])
    nearest = floats.astype(dtype).astype("f4")
    assert_same(from_storage(element, EVERY_BYTE), values, "the tests' own table")
    assert_same(rounded(element, floats), nearest, "the tests' own rounding")
    assert to_storage(element, 1.0) == np.ones((), dtype).view("u1")

    listed = ", ".join(f"0x{bits:02X}" for bits in EVERY_BYTE)
    text = f"""func.func @f(%x: tensor<256x{element}>, %y: tensor<{len(floats)}xf32>) {{
      %wide = attn.cast %x : f32
      %half = attn.cast %x : f16
      %brain = attn.cast %x : bf16
      %all = attn.constant dense<[{listed}]> : tensor<256x{element}>
      %narrow = attn.cast %y : {element}
      %back = attn.cast %narrow : f32
      return %wide, %half, %brain, %all, %narrow, %back
    }}"""
    printed = attn_opt(text).decode()
    for target in [REFERENCE, *TARGETS[number % len(TARGETS) :: len(F8_FORMATS)]]:
        results = run(printed, [values, floats], target)
        for n, (got, want) in enumerate(zip(results, [values] * 4 + [nearest] * 2)):
            assert_same(got, want, (element, target, n))

    # A tile converts whole words. With one key, V is the result, but that a zero may lose its
    # sign, and an infinity meet a weight of 0.
    tile = f"""func.func @f(%q: tensor<1x8x1x32xf32>, %v: tensor<1x8x1x32x{element}>) {{
      %wide = attn.cast %v : f32
      %out = attn.attention %q, %q, %wide
      return %out
    }}"""
    for target in TARGETS[number % len(TARGETS) :: len(F8_FORMATS)]:
        (got,) = run(tile, [np.zeros((1, 8, 1, 32)), values.reshape(1, 8, 1, 32)], target)
        got, want = (np.where(np.isinf(x), np.nan, x + 0.0) for x in (got.flatten(), values))
        assert_same(got, want, (element, target, "in a tile"))

    # As NumPy saves ml_dtypes' arrays, as bits, and as floats.
    for given in EVERY_BYTE.view(dtype), EVERY_BYTE, values:
        results = attn_run(text, "--check", inputs=[given, floats], result_count=5)
        assert_same(results[0], values, (element, given.dtype))
        assert_same(results[4], nearest, (element, "saved"))
