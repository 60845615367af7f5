# RUN: %python %s %t
"""--kernel launches a code object that has no plan."""

import json
from pathlib import Path

import numpy as np
from plans import run, start

start()


def kernel(name, *args, options=(), error=None):
    shape = ["--grid=1", "--block=1", *options]
    arguments = [f"--arg={arg}" for arg in args]
    run(f"--kernel={name}", *shape, *arguments, file="kernels.hsaco", error=error)


out = "out:i32:7:out.npy"
kernel("store_scalars", out, "i8:-3", "i32:0xfffffffe", "i16:300", "f32:1.5", "i64:0x500000004")
assert np.load("out.npy").tolist() == [-3, -2, 300, 0x3FC00000, 4, 5, -1]
kernel("store_scalars", out, "bytes:fD", "align:4", "bytes:01020000", "i16:0", "i32:9", "i64:-1")
assert np.load("out.npy").tolist() == [-3, 0x201, 0, 9, -1, -1, -1]

np.save("from.npy", np.arange(12, dtype="u4").reshape(3, 4))
np.save("to.npy", np.full(7, 99, dtype="u4"))
rows = ["in:from.npy", "inout:to.npy:out.npy", "i32:2", "i64:4"]
kernel("copy_rows", *rows, options=["--grid=3,1", "--block=64", "--stats=stats.json"])
assert np.load("out.npy").dtype == "u4"
assert np.load("out.npy").tolist() == [0, 1, 4, 5, 8, 9, 99]
stats = json.loads(Path("stats.json").read_text())
assert stats["bytes_loaded"] == 24 and stats["matrix_flops"] == 0 and stats["cycles"] > 0, stats

kernel("copy_bytes", "zeros:2", "out:bf16:2:out.npy", options=["--grid=2"])
np.testing.assert_array_equal(np.load("out.npy"), np.array([0, np.nan], "f4"))

kernel("copy_bytes", "zeros:2", "zeros:1", options=["--grid=2"], error="outside")
kernel("absent", error="has no kernel 'absent'")
kernel("copy_bytes", options=["--grid=1,2,3,4"], error="--grid: expected X[,Y[,Z]]")
kernel("copy_bytes", options=["--check"], error="--check cannot go with --kernel")
for arg, error in {
    "i8:256": "'256' is not a value of that type",
    "i8:-129": "'-129' is not a value of that type",
    "f32:": "'' is not a value of that type",
    "u7:1": "unknown element type 'u7'",
    "bytes:abc": "expected pairs of hexadecimal digits",
    "out:f16:2x2": "expected out:TYPE",
    "bytes:" + "00" * 4097: "more than 4096 bytes",
}.items():
    kernel("copy_bytes", arg, error=error)
