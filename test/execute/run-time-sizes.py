# RUN: %python %s
"""One code object serves every size, stride, window and scale, and refuses sizes that disagree."""

import numpy as np
from attention_case import Case, Score, check, compile_cases
from c_api import refuses
from elements import I32_MAX, I32_MIN
from under_test import MAIN_TARGET

SIZES = [(0, 0), (0, 5), (3, 0), (70, 0), (1, 1), (1, 127), (1, 129), (1, 513), (2, 64), (15, 17)]
SIZES += [(31, 33), (32, 32), (33, 31), (63, 65), (64, 63), (65, 1), (127, 128), (129, 257)]


def sweep(case):
    sizes = [case.but(queries=queries, keys=keys) for queries, keys in SIZES]
    return sizes + [
        case.but(batch=batch, queries=queries) for batch in (0, 3) for queries in (1, 40)
    ]


def window(width, scale):
    text = """
      %begin = attn.sub %i, %width
      %recent = attn.gt %j, %begin
      %scaled = attn.mul %score, %scale
      %logit = attn.select %recent, %scaled, -inf"""

    def logits(s, b, h, i, j, width, scale):
        return np.where(j > (i - width).astype("i4"), s * scale, -np.inf)

    return Score(text, logits, {"width": ("i32", width), "scale": ("f32", scale)})


dynamic = Case(1, 70, dim=16, mask="b", dynamic=True)
cached = [
    dynamic.but(queries=queries, keys=keys, lengths=lengths, mask="b:40,0")
    for queries in (1, 50)
    for keys, lengths in [(0, (0, 9)), (1, (1,)), (65, (64, 0, 65)), (700, (699, 20))]
]
windows = [
    dynamic.but(queries=queries, keys=100, mask="t", score=window(width, scale))
    for queries in (9, 100)
    for width, scale in [(0, 1), (1, 2), (33, -0.5), (I32_MAX, 0), (I32_MIN, 1), (I32_MIN + 5, 1)]
]
check(
    [
        sweep(dynamic.but(dim=64, layouts="bthd bthd bthd bthd")),
        sweep(dynamic.but(element="bf16", layouts="bhtd? bhtd? bthd? bhtd", sinks=True)),
        sweep(dynamic.but(element="f32", mask="t:20,3,2")),
        sweep(dynamic.but(mask="0", layouts="bhtd bhdt bhdt bhtd", lse=False)),
        cached,
        windows,
        sweep(dynamic.but(dim=128, heads=4, kv_heads=2)),
    ]
)

program, (graph,) = compile_cases([cached[2].but(layouts="bhtd bhtd? bhtd bhtd")], MAIN_TARGET)
shapes = [x.shape for x in graph.inputs]
strides = [None, (2080, 1040, 16, 1), None, None]
graph.check(program.run(graph.name, *graph.inputs, strides=strides))
for position, shape, stride, message in [
    (2, (3, 1, 64, 16), None, "input 2"),
    (1, (2, 1, 65, 16), None, "input 1"),
    (3, (4,), None, "input 3"),
    (0, (3, 4, 1, 16), None, "input 0"),
    (0, (3, 2, 2**31, 16), None, "2147483648"),
    (0, (3, 2, 2**30, 16), None, "at most 2^30"),
    (1, shapes[1], (2080, 1040, 17, 1), "multiple of 8"),
]:
    wrong_shapes, wrong_strides = shapes.copy(), strides.copy()
    wrong_shapes[position], wrong_strides[position] = shape, stride or strides[position]
    refuses(message, program.bind, graph.name, wrong_shapes, wrong_strides)
