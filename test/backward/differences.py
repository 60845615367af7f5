# RUN: %python %s %S/graphs.ir
"""The interpreter's gradients agree with central differences of its forward pass."""

import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
from attn_library import Inputs, Module
from gradient_cases import CASES, differentiated, graph_of, inputs_of, run

STEP = 2**-7
random = np.random.default_rng(2)


def check(name, graph, arrays, variables, *flags):
    """`variables` lists, for each result of the backward pass, the input that it belongs to."""
    results = run(graph, arrays, len(variables), "--device=ref", "--backward", *flags)
    forward = Module(graph).functions()[0]

    def loss(variable, change):
        moved = [x + change if n == variable else x for n, x in enumerate(arrays[:-1])]
        inputs = Inputs([element for element, _ in forward.input_types()], moved)
        return np.sum(forward.interpret(inputs)[0].astype(np.float64) * arrays[-1])

    for variable in set(variables):
        gradient = sum(r for r, v in zip(results, variables, strict=True) if v == variable)
        direction = random.choice([-1, 1], gradient.shape).astype(np.float32)
        want = (loss(variable, STEP * direction) - loss(variable, -STEP * direction)) / (2 * STEP)
        got, size = np.sum(gradient * direction), np.linalg.norm(gradient)
        assert abs(got - want) < 0.02 * size, f"{name}, input {variable}: {got}, not {want}"


for name, original in CASES.items():
    case = replace(original, type="f32", dim=16, value_dim=8)
    inputs = inputs_of(case)
    variables = [list(inputs).index(variable) for variable in differentiated(case)]
    arrays = [value for _, value in inputs.values()]
    check(name, graph_of(case, inputs), arrays, variables, *["--dbias"] * bool(case.bias))

SHAPES = {
    "unfused": [(2, 40, 256), (2, 50, 2, 64), (2, 50, 2, 64), (2, 40, 256)],
    "one_input": [(1, 20, 2, 96), (1, 2, 20, 32)],
    "shared": [(3, 1, 9, 16), (12, 16), (12, 16), (3, 1, 4, 16)],
    "run_time_sizes": [(2, 30, 128), (2, 35, 64), (2, 35, 64), (2, 30, 128)],
    "rules": [(1, 1, 20, 16), (1, 1, 24, 16), (1, 1, 24, 16), (), (1, 1, 20, 16)],
}
text = Path(sys.argv[1]).read_text().replace("bf16", "f32").replace("f16", "f32")
for name, shapes in SHAPES.items():
    start = text.index(f"func.func @{name}(")
    graph = text[start : text.index("\n}\n", start) + 3]
    arrays = [np.array(random.standard_normal(shape), np.float32) for shape in shapes]
    check(name, graph, arrays, [0, 0, 0] if name == "one_input" else [0, 1, 2])
