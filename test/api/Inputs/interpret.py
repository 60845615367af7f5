"""Runs graphs in the interpreter, and computes attention with NumPy."""

import subprocess
import sys

import numpy as np

ELEMENTS = {"bool": "i1", "int8": "i8", "int16": "i16", "int32": "i32", "int64": "i64"}
ELEMENTS |= {"float16": "f16", "float32": "f32", "float64": "f64"}
random = np.random.default_rng(7)
np.seterr(all="ignore")


def normal(*shape, dtype=np.float32):
    return random.standard_normal(shape).astype(dtype)


def run(text, inputs, result_count, device="ref"):
    stem = sys.argv[1]
    with open(stem + ".ir", "w") as file:
        file.write(text)
    command = ["attn-run", stem + ".ir", f"--device={device}"]
    for k, array in enumerate(inputs):
        np.save(f"{stem}.in{k}.npy", np.array(array, order="C"))
        command.append(f"--input={stem}.in{k}.npy")
    outputs = [f"{stem}.out{k}.npy" for k in range(result_count)]
    subprocess.run(command + [f"--output={path}" for path in outputs], check=True)
    return [np.load(path) for path in outputs]


def compare(what, got, want, tolerance):
    want = np.asarray(want)
    assert got.shape == want.shape, f"{what}: {got.shape} is not {want.shape}"
    if tolerance and want.dtype.kind == "f":
        np.testing.assert_allclose(got, want, rtol=tolerance, atol=tolerance, err_msg=what)
    else:
        np.testing.assert_array_equal(got, want, err_msg=what)


def check(inputs, cases, tolerance=2e-6, dynamic=""):
    """Each case is (ops, expected). The last op, which has no result name, gives the value.

    The inputs that `dynamic` names have run-time dims."""
    arguments = []
    for name, array in inputs.items():
        dims = "".join("?x" if name in dynamic else f"{dim}x" for dim in array.shape)
        arguments.append(f"%{name}: tensor<{dims}{ELEMENTS[array.dtype.name]}>")
    lines = []
    for k, (ops, _) in enumerate(cases):
        *earlier, last = ops.split(";")
        lines += [*earlier, f"%result{k} = attn.{last.strip()}"]
    lines.append("return " + ", ".join(f"%result{k}" for k in range(len(cases))))
    text = f"func.func @f({', '.join(arguments)}) {{\n" + "\n".join(lines) + "\n}\n"
    for (ops, want), got in zip(cases, run(text, inputs.values(), len(cases)), strict=True):
        compare(ops, got, want, tolerance)


def attend(logits, v, sink=-np.inf):
    """O and the log-sum-exp, for logits [..., queries, keys]."""
    logits = np.asarray(logits, np.float64)
    top = np.maximum(logits.max(-1, keepdims=True, initial=-np.inf), sink)
    top = np.where(np.isinf(top), 0, top)
    weights = np.exp(logits - top)
    total = weights.sum(-1, keepdims=True) + np.exp(sink - top)
    return weights / np.where(total == 0, 1, total) @ v, top + np.log(total)
