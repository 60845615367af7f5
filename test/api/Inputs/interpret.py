"""Checks single ops in the interpreter against NumPy."""

import numpy as np
from elements import ELEMENT_OF_DTYPE, tensor
from programs import REFERENCE, run

random = np.random.default_rng(7)
np.seterr(all="ignore")


def normal(*shape, dtype=np.float32):
    return random.standard_normal(shape).astype(dtype)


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
        dims = ["?"] * array.ndim if name in dynamic else array.shape
        arguments.append(f"%{name}: {tensor(ELEMENT_OF_DTYPE[array.dtype.name], *dims)}")
    lines = []
    for k, (ops, _) in enumerate(cases):
        *earlier, last = ops.split(";")
        lines += [*earlier, f"%result{k} = attn.{last.strip()}"]
    lines.append("return " + ", ".join(f"%result{k}" for k in range(len(cases))))
    text = f"func.func @f({', '.join(arguments)}) {{\n" + "\n".join(lines) + "\n}\n"
    for (ops, want), got in zip(cases, run(text, inputs.values(), REFERENCE), strict=True):
        compare(ops, got, want, tolerance)
