"""Writes one-op functions in MLIR's syntax, and checks them in the interpreter against NumPy."""

import subprocess
from pathlib import Path

import numpy as np

ELEMENTS = {
    "bool": "i1",
    "int8": "i8",
    "int16": "i16",
    "int32": "i32",
    "int64": "i64",
    "float16": "f16",
    "float32": "f32",
    "float64": "f64",
}


def tensor_type(array):
    return "tensor<" + "".join(f"{n}x" for n in array.shape) + ELEMENTS[array.dtype.name] + ">"


class Constant:
    """An operand that the function defines, and does not take as an argument."""

    def __init__(self, op, literal_type, result_type, values):
        self.type = result_type
        self.text = (
            f'"{op}"() <{{values = dense<{values}> : {literal_type}}}> : () -> {result_type}'
        )


def constant(values, dtype):
    written = tensor_type(np.array(values, dtype))
    return Constant("tosa.const", written, written, values)


def shape(*values):
    count = len(values)
    return Constant(
        "tosa.const_shape", f"tensor<{count}xindex>", f"!tosa.shape<{count}>", list(values)
    )


class Cases:
    def __init__(self, type_of=tensor_type):
        self.type_of = type_of
        self.functions = []
        self.runs = []

    def add(self, op, operands, want, rest="", types="({0}) -> {1}"):
        want = np.asarray(want)
        arguments, lines, operand_types = [], [], []
        for k, operand in enumerate(operands):
            if isinstance(operand, Constant):
                operand_types.append(operand.type)
                lines.append(f"%x{k} = {operand.text}")
            else:
                operand_types.append(self.type_of(operand))
                arguments.append(f"%x{k}: {operand_types[-1]}")
        names = ", ".join(f"%x{k}" for k in range(len(operands)))
        result = self.type_of(want)
        written = types.format(", ".join(operand_types), result)
        lines += [f"%r = {op} {names} {rest} : {written}", f"return %r : {result}"]
        body = "".join(f"  {line}\n" for line in lines)
        inputs = [x for x in operands if not isinstance(x, Constant)]
        self.add_function(op, f"({', '.join(arguments)}) -> {result} {{\n{body}}}", inputs, want)

    def add_function(self, stem, text_after_name, inputs, want):
        name = f"{stem}_{len(self.runs)}"
        self.functions.append(f"func.func @{name}{text_after_name}\n")
        self.runs.append((name, inputs, want))

    def check(self, path):
        Path(path).write_text("\n".join(self.functions))
        for name, inputs, want in self.runs:
            expect_equal(interpret(path, name, inputs), want, name)
        print(f"{len(self.runs)} cases agree")


def interpret(path, function, inputs, result_count=1):
    command = ["attn-run", path, "--device=ref", f"--func={function}"]
    for k, array in enumerate(inputs):
        np.save(f"{path}.in{k}.npy", array)
        command.append(f"--input={path}.in{k}.npy")
    outputs = [f"{path}.out{k}.npy" for k in range(result_count)]
    command += [f"--output={output}" for output in outputs]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.returncode == 0, f"{function}: {done.stderr}"
    results = [np.load(output) for output in outputs]
    return results[0] if result_count == 1 else results


def expect_equal(got, want, what):
    assert (got.shape, got.dtype) == (want.shape, want.dtype), (what, got.shape, got.dtype)
    if want.dtype.kind == "f":
        tolerance = 1e-3 if want.dtype == np.float16 else 1e-5
        np.testing.assert_allclose(got, want, rtol=tolerance, atol=tolerance / 10, err_msg=what)
    else:
        np.testing.assert_array_equal(got, want, err_msg=what)
