# RUN: %python %s %t
"""Shapes and strides bind to run-time sizes, and those that disagree are refused."""

import numpy as np
from plans import copy_rows, embed, function, given, identity, launch, result, run, start, tensor

start()

rows = copy_rows()
rows["inputs"].append(tensor("i32", "s0 + 1"))
rows["outputs"].append(tensor("i64", 1))
rows["launches"].append(launch("store_long", 1, 1, {"output": 1}, {"i32": 0}, {"i64": "s1"}))
embed(rows)
for count in 0, 1, 9:
    x = np.arange(count * 5, dtype=np.float32).reshape(count, 5)
    np.testing.assert_array_equal(result(given(x)), x)
run("--output=out.npy", "--output=stride.npy")
assert np.load("stride.npy")[0] == 16
assert result("--shape=1:301").shape == (300, 5)
run("--shape=0:4x5", "--shape=1:4", error="dimension 0 of input 1 is 4, but must be 5")
run("--shape=0:4x6", error="dimension 1 of input 0 is 6, but must be 5")
run("--shape=0:4", error="input 0 has rank 1, but must have rank 2")
run("--shape=0:2147483648x5", error="must be from 0 to 2147483647")
run("--shape=0:67108864x5", error="a grid is 67108864, outside 0..67108863")

# A kernel that strays into a gap, or leaves a result unwritten, shows NaN.
rows["launches"][0]["args"][3]["i64"] = 5
embed(rows)
assert np.isnan(result()[1]).all()
del rows["launches"][0]
embed(rows)
assert np.isnan(result()).all()

pair = function(
    sizes=[{"input": 0, "dim": 0}, {"input": 2, "dim": 0}],
    inputs=[tensor("f16", "s0"), tensor("f16", "s0"), tensor("f16", "s1")],
    outputs=[tensor("f16", "s1 - s0")],
    requires=[{"zero": "s1 % 16", "message": "whole pages"}],
)
embed(pair)
assert result().shape == (13,)
run("--shape=0:2", "--shape=1:3", error="is 3, but must be 2, like dimension 0 of input 0")
run("--shape=2:17", error="the sizes do not suit 'f': whole pages")
run("--shape=0:17", "--shape=2:16", error="output 0 has a negative or overflowing extent")

# Random inputs follow the plan's hints, and the seed.
embed(identity("i32", 400, 100, holds={"kind": "index", "limit": 5}))
assert set(result()) == set(range(5))
assert (result("--seed=1") == result("--seed=1")).all()
assert (result("--seed=1") != result("--seed=2")).any()
embed(identity("i32", 24, 6, holds={"kind": "starts", "limit": 90}))
starts = result().tolist()
assert starts == sorted(starts) and starts[0] == 0 and starts[-1] == 90 and len(set(starts)) > 2
