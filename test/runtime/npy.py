# RUN: %python %s %t
"""Arrays as NumPy saves them go in and come out unchanged, or rounded as NumPy rounds."""

from pathlib import Path

import numpy as np
from numpy.testing import assert_array_equal
from plans import embed, given, identity, result, run, start

start()
x = np.arange(24).reshape(2, 3, 4) - 3
dtypes = {"i1": "?", "i8": "i1", "i16": "i2", "i32": "i4", "i64": "i8", "f64": "f8", "f32": "f4"}
for element, dtype in dtypes.items():
    want = x.astype(dtype)
    embed(identity(element, want.nbytes, *x.shape))
    got = result(given(want))
    assert got.dtype == want.dtype
    assert_array_equal(got, want)

for variant in np.asfortranarray(want), want.astype(">f4"), want.astype("f8"), want.astype("f2"):
    assert_array_equal(result(given(variant)), want)
with open("two.npy", "wb") as file:
    np.lib.format.write_array(file, want, version=(2, 0))
assert_array_equal(result("--input=two.npy"), want)

run(given(x), error="in.npy holds integers, but the input is f32")
run(given(want.astype("c8")), error="its dtype is not")
run(given(want), given(want), error="the function has 1 inputs, but 2 were given")
run("--output=a.npy", "--output=b.npy", error="the function has 1 results, but 2 outputs")
run("--output=/dev/full", error="cannot write /dev/full: No space left")
np.savez("many.npz", want)
run("--input=many.npz", error="not a .npy file: save one array with numpy.save")
whole = Path("in.npy").read_bytes()
for size, error in (0, "not a .npy file"), (40, "truncated inside"), (-1, "takes 96 bytes, but 95"):
    Path("cut.npy").write_bytes(whole[:size])
    run("--input=cut.npy", error=error)

embed(identity("i32", 4))
assert result(given(np.int64(-7))) == -7
assert result(given(np.uint8(200))) == 200
run(given(np.int64(2**32)), error="4294967296 at [] does not fit in i32")

edges = [0, -0.0, np.inf, -np.inf, np.nan, 65504, 65519.9, 65520, 1e300, 2**-24, 2**-25, 1e-300]
ties = [1 + 2**-11, 1 + 3 * 2**-11, 1 + 2**-11 + 2**-40, 2 - 2**-12, 2**-14 - 2**-26]
rng = np.random.default_rng(0)
x = np.concatenate([edges, ties, rng.normal(size=200) * 2.0 ** rng.integers(-28, 18, 200)])
embed(identity("f16", 2 * x.size, x.size))
with np.errstate(over="ignore"):
    assert_array_equal(result(given(x)), x.astype("f2"))

x = np.array([1, -2.5, 1 + 2**-8, 1 + 3 * 2**-8, 3.4e38, 2**-133], "f4")
want = np.array([1, -2.5, 1, 1 + 2**-6, np.inf, 2**-133], "f4")
bits = (want.view("u4") >> 16).astype("u2")
embed(identity("bf16", 2 * x.size, x.size))
for variant in x, bits, bits.view("V2"):
    assert_array_equal(result(given(variant)), want)
