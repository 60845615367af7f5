# REQUIRES: corpus, mlir-opt, long
# RUN: %python %s %corpus/rocmlir/tosa-to-rock-attention*.mlir
"""The importer and the interpreter agree with MLIR's own lowering of rocMLIR's TOSA tests.

MLIR sums an f16 matmul in f16, so both sides are given the graph with f32 in place of f16.
"""

import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
from elements import ELEMENT_OF_DTYPE
from programs import Reference

PIPELINE = (
    "builtin.module(func.func(tosa-to-linalg-named,tosa-to-linalg,tosa-to-arith,tosa-to-tensor),"
    "canonicalize,one-shot-bufferize{bufferize-function-boundaries},convert-linalg-to-loops,"
    "expand-strided-metadata,lower-affine,convert-scf-to-cf,convert-to-llvm,"
    "reconcile-unrealized-casts)"
)
DTYPES = {element: dtype for dtype, element in ELEMENT_OF_DTYPE.items()}
LIBRARIES = Path(shutil.which("mlir-runner")).resolve().parent.parent / "lib"
TENSOR = r"tensor<((?:\d+x)*)(\w+)>"


def run(command, text):
    done = subprocess.run(command, input=text, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr[:2000]
    return done.stdout


def widen(text):
    def widen_constant(match):
        halves = np.frombuffer(bytes.fromhex(match[1]), np.float16)
        return f'dense<"0x{halves.astype(np.float32).tobytes().hex()}">{match[2]}'

    text = re.sub(r'dense<"0x(\w+)">( : tensor<\w*f16>)', widen_constant, text)
    return re.sub(r"\b0xFC00\b", "0xFF800000", text).replace("f16", "f32")


def draw(random, sizes, element):
    shape = [int(size) for size in sizes.split("x")[:-1]]
    if element.startswith("f"):
        return random.normal(0, 0.5, shape).astype(DTYPES[element])
    return random.integers(*((0, 2) if element == "i8" else (1, 7)), shape).astype(DTYPES[element])


def run_upstream(text, name, argument_types, result_types, inputs):
    lines = [
        f'%in{k} = arith.constant dense<"0x{array.tobytes().hex()}"> : {written}'
        for k, (array, written) in enumerate(zip(inputs, argument_types))
    ]
    operands = ", ".join(f"%in{k}" for k in range(len(inputs)))
    signature = f"({', '.join(argument_types)}) -> ({', '.join(result_types)})"
    lines.append(f"%out:{len(result_types)} = call @{name}({operands}) : {signature}")
    for k, written in enumerate(result_types):
        lines.append(f"%any{k} = tensor.cast %out#{k} : {written} to tensor<*xf32>")
        lines.append(f"call @printMemrefF32(%any{k}) : (tensor<*xf32>) -> ()")
    body = "\n".join(lines)
    text += (
        f"func.func private @printMemrefF32(tensor<*xf32>)\nfunc.func @main() {{{body}\nreturn}}"
    )
    libraries = ",".join(
        str(min(LIBRARIES.glob(f"libmlir_{c}runner_utils.so*"))) for c in ["", "c_"]
    )
    printed = run(
        ["mlir-runner", "-e", "main", "--entry-point-result=void", f"--shared-libs={libraries}"],
        run(["mlir-opt", f"--pass-pipeline={PIPELINE}"], text),
    )
    return [
        np.array(re.findall(r"[-+.\w]+", part.split("data =")[1]), np.float32)
        for part in printed.split("Unranked")[1:]
    ]


def compare(text, name):
    header = text[: text.index("\n")].split(" attributes ")[0]
    arguments, results = (list(re.finditer(TENSOR, side)) for side in header.split(") -> "))
    random = np.random.default_rng(0)
    inputs = [draw(random, *match.groups()) for match in arguments]
    written = [[match[0] for match in side] for side in (arguments, results)]
    wanted = run_upstream(text, name, *written, inputs)
    for got, want in zip(Reference(text).run(name, *inputs), wanted, strict=True):
        has_keys = np.isfinite(want)  # a row that sees no key has no agreed value
        assert has_keys.any(), name
        np.testing.assert_allclose(got.ravel()[has_keys], want[has_keys], 1e-4, 1e-4, err_msg=name)


count = 0
for path in sys.argv[1:]:
    hex_constants = "--mlir-print-elementsattrs-with-hex-if-larger=0"
    module = run(
        ["mlir-opt", "--allow-unregistered-dialect", hex_constants], Path(path).read_text()
    )
    for function in re.finditer(r"(?ms)^( +)func\.func @(\w+).*?^\1}\n", module):
        compare(widen(function[0]), function[2])
        count += 1
assert count
print(f"{count} functions agree")
