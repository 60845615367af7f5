# RUN: %python %s
"""Where one key takes all of a row's weight, dV is the sum of those rows' dO, however large the
logits are, and dQ and dK are 0."""

import numpy as np
from attention_case import Case, Graph, deal
from case_gradients import run_graph, solve
from compiled_kernels import TOLERANCE, assert_close, normal
from gradient_cases import DEVICE, run

HUGE = Case(64, 100, element="bf16", heads=1, dim=80, scale=3.3e6, lse=False)
CASES = [
    HUGE,
    HUGE.but(queries=100, mask="b"),
    HUGE.but(queries=3, keys=700, element="f16", scale=7.7e4),
    HUGE.but(dim=136, scale=1.1e12),
    HUGE.but(dim=24, element="f32"),
    HUGE.but(dim=128, scale=4.1e5),
]


def with_saved_results(graph, of_output, flags):
    """dV from attn.attention_grad, given the forward kernel's results."""
    case = graph.case
    q, k, v = graph.inputs
    arrays = [x.astype("f2" if case.element == "f16" else "f4") for x in (q, k, v, of_output)]
    types = [f"tensor<{'x'.join(map(str, x.shape))}x{case.element}>" for x in arrays]
    options = f'scale = {case.scale:.9e}, mask = "{case.mask}"'
    text = f"""func.func @f(%q: {types[0]}, %k: {types[1]}, %v: {types[2]}, %do: {types[3]}) {{
      %o, %lse = attn.attention %q, %k, %v {{{options}}}
      %dq, %dk, %dv = attn.attention_grad %q, %k, %v, %do {{{options}, output = %o, lse = %lse}}
      return %dv
    }}"""
    return run(text, arrays, 1, *flags)[0]


for target, cases in deal(CASES * 2):
    flags = [f"--device={DEVICE}"] + [f"--arch={target}"] * (DEVICE == "emu")
    for case in cases:
        graph = Graph(case)
        of_output = normal(graph.random, case.element, *graph.results[0].shape)
        wanted = solve(case, *graph.inputs, of_output, lambda logits: 1)
        assert np.abs(wanted[2]).max() > 1
        results = run_graph(graph, [of_output], 3, "--backward", *flags)
        for got, want, name in zip(results, wanted, ("dQ", "dK", "dV"), strict=True):
            assert_close(got, want, TOLERANCE[case.element], f"{name} of {case} on {target}")
        if case.queries > 64:
            got = with_saved_results(graph, of_output, flags)
            assert_close(got, wanted[2], TOLERANCE[case.element], f"saved: {case} on {target}")
