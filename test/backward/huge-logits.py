# RUN: %python %s
"""Where one key takes all of a row's weight, dV is the sum of those rows' dO, however large the
logits are, and dQ and dK are 0."""

import numpy as np
from attention_case import Case, Graph
from attention_gradients import solve
from elements import normal, tensor
from programs import run
from tolerances import TOLERANCE, assert_close
from under_test import deal

HUGE = Case(64, 100, element="bf16", heads=1, dim=80, scale=3.3e6, lse=False)
CASES = [
    HUGE,
    HUGE.but(queries=100, mask="b"),
    HUGE.but(queries=3, keys=700, element="f16", scale=7.7e4),
    HUGE.but(dim=136, scale=1.1e12),
    HUGE.but(dim=24, element="f32"),
    HUGE.but(dim=128, scale=4.1e5),
]


def with_saved_results(graph, of_output, target):
    """dV from attn.attention_grad, given the forward kernel's results."""
    case = graph.case
    arrays = [*graph.inputs, of_output]
    types = [tensor(case.element, *x.shape) for x in arrays]
    options = f'scale = {case.scale:.9e}, mask = "{case.mask}"'
    text = f"""func.func @f(%q: {types[0]}, %k: {types[1]}, %v: {types[2]}, %do: {types[3]}) {{
      %o, %lse = attn.attention %q, %k, %v {{{options}}}
      %dq, %dk, %dv = attn.attention_grad %q, %k, %v, %do {{{options}, output = %o, lse = %lse}}
      return %dv
    }}"""
    return run(text, arrays, target)[0]


for target, cases in deal(CASES * 2):
    for case in cases:
        graph = Graph(case)
        of_output = normal(graph.random, case.element, *graph.results[0].shape)
        wanted = solve(case, *graph.inputs, of_output, lambda logits: 1)
        assert np.abs(wanted[2]).max() > 1
        results = run(graph.source, [*graph.inputs, of_output], target, ["--backward"])
        for got, want, name in zip(results, wanted, ("dQ", "dK", "dV"), strict=True):
            assert_close(got, want, TOLERANCE[case.element], f"{name} of {case} on {target}")
        if case.queries > 64:
            got = with_saved_results(graph, of_output, target)
            assert_close(got, wanted[2], TOLERANCE[case.element], f"saved: {case} on {target}")
