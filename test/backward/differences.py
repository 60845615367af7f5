# RUN: %python %s %S/graphs.ir
"""The gradients of the interpreter and of the kernels agree with central differences of the
interpreter's forward pass."""

import sys
from pathlib import Path

import numpy as np
from attn_library import Inputs, Module
from gradient_cases import GRAPHS
from programs import REFERENCE, run
from under_test import MAIN_TARGET

STEP = 2**-7
random = np.random.default_rng(2)


def check(name, graph, arrays, variables, flags=("--backward",)):
    """`variables` lists, for each result of the backward pass, the input that it belongs to."""
    results = {target: run(graph, arrays, target, flags) for target in (REFERENCE, MAIN_TARGET)}
    forward = Module(graph).functions()[0]

    def loss(variable, change):
        moved = [x + change if n == variable else x for n, x in enumerate(arrays[:-1])]
        inputs = Inputs([element for element, _ in forward.input_types()], moved)
        return np.sum(forward.interpret(inputs)[0].astype(np.float64) * arrays[-1])

    for variable in set(variables):
        direction = random.choice([-1, 1], arrays[variable].shape).astype(np.float32)
        want = (loss(variable, STEP * direction) - loss(variable, -STEP * direction)) / (2 * STEP)
        for target, own in results.items():
            gradient = sum(r for r, v in zip(own, variables, strict=True) if v == variable)
            assert gradient.shape == direction.shape, f"{name} on {target}, input {variable}"
            got, size = np.sum(gradient * direction), np.linalg.norm(gradient)
            what = f"{name} on {target}, input {variable}: {got}, not {want}"
            assert abs(got - want) < 0.02 * size, what


for name, original in GRAPHS.items():
    graph = original.but(element="f32", dim=16, value_dim=8)
    variables = [list(graph.named_inputs).index(variable) for variable in graph.differentiated]
    check(name, graph.source, graph.backward_inputs, variables, graph.backward_flags)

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
