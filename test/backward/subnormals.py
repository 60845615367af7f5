# REQUIRES: emulator
# RUN: %python %s
"""gfx90a's matrix unit reads f16 subnormals as 0, yet its results must be as good as gfx942's."""

import numpy as np
from attention_case import Case, Graph, Score
from attention_gradients import solve
from elements import normal, rounded
from programs import run


def relative_error(got, want):
    return np.linalg.norm(got - want) / np.linalg.norm(want)


def compare(graph, more_inputs, wanted, what, *flags):
    errors = {}
    for arch in ("gfx90a", "gfx942"):
        results = run(graph.source, graph.inputs + more_inputs, arch, flags)
        errors[arch] = np.array([*map(relative_error, results, wanted)])
    print(what, errors)
    assert (errors["gfx90a"] < 1.2 * errors["gfx942"] + 1e-6).all(), what


def check_forward(case, *flags):
    graph = Graph(case)
    compare(graph, [], graph.results, case, *flags)


def check_backward(case, size, *flags):
    """`size` is that of dO, or one for each query."""
    graph = Graph(case)
    of_output = rounded("f16", normal(graph.random, "f32", *graph.results[0].shape) * size)
    wanted = solve(case, *graph.inputs[:3], of_output, lambda logits: 1)
    what = f"{case}, dO up to {np.max(size)}, {flags}"
    compare(graph, [of_output], wanted, what, "--backward", *flags)


def sink_at(key, bonus):
    text = f"%sink = attn.eq %j, {key}\n%bonus = attn.select %sink, {bonus}, 0.0 : f32\n"
    text += "%logit = attn.add %score, %bonus"
    return Score(text, lambda s, b, h, i, j: s + bonus * (j == key))


def positive_values(q, k, v):
    v[...] = abs(v) + 1


def large_values(q, k, v):
    v[:, :, 70:] *= 60


SINK = Case(70, 900, heads=1, dim=32, scale=0.01, lse=False, edit=positive_values)
check_forward(SINK.but(score=sink_at(0, 10.0)))
check_forward(SINK.but(score=sink_at(300, 12.0), sinks=True, lse=True))
check_forward(SINK.but(score=sink_at(0, 11.0), queries=1, keys=3000), "--split-kv=3")

PLAIN = Case(70, 300, dim=32, lse=False)
for size in (1e-3, 1, 1e3):
    check_backward(PLAIN, size)
    check_backward(PLAIN.but(mask="b"), size, "--deterministic")
check_backward(PLAIN.but(queries=8, keys=17000, heads=1, dim=16, scale=0.01), 1)
check_backward(PLAIN.but(dim=256, keys=100, queries=40, heads=1), 1e-3)
check_backward(PLAIN.but(mask="b:50,0", lengths=(131, 250)), 1e-3)
# dS overflows its first scale, late in the walk and in only some of the waves.
growing = np.geomspace(1e-3, 30, 200)[:, None]
check_backward(PLAIN.but(queries=200, keys=100, edit=large_values), growing)
check_backward(PLAIN.but(queries=200, keys=100, edit=large_values), growing, "--deterministic")
