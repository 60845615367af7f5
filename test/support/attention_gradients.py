"""The gradients of an attention_case.Case in NumPy, and a check of the backward pass against them."""

import numpy as np
from attention_case import Graph
from elements import normal, rounded
from programs import run
from tolerances import TOLERANCE, assert_close


def solve(case, q, k, v, of_output, slope):
    """dQ, dK and dV. `slope` gives the derivative of the region from the logits."""
    k, v = np.nan_to_num(k, posinf=0), np.nan_to_num(v, posinf=0)
    dq, dk, dv = (np.zeros(x.shape) for x in (q, k, v))
    group = case.heads // case.kv_heads
    for b, rows, keys in case.sequences():
        own_k, own_v = k[keys].repeat(group, 0), v[keys].repeat(group, 0)
        logits = case.logits(b, q[rows], own_k)
        exponentials = np.exp(logits - logits.max(-1, keepdims=True, initial=-1e300))
        weights = exponentials / np.maximum(exponentials.sum(-1, keepdims=True), 1e-300)
        of_weights = of_output[rows] @ own_v.swapaxes(1, 2)
        of_logits = weights * (of_weights - (weights * of_weights).sum(-1, keepdims=True))
        of_scores = of_logits * slope(np.where(weights > 0, logits, 0))
        of_scores *= case.scale or case.dim**-0.5
        dq[rows] = of_scores @ own_k
        for total, left, right in ((dk, of_scores, q), (dv, weights, of_output)):
            by_head = left.swapaxes(1, 2) @ right[rows]
            total[keys] = by_head.reshape(case.kv_heads, group, *by_head.shape[1:]).sum(1)
    return dq, dk, dv


def check_gradients(case, *targets, flags=(), slope=lambda logits: 1):
    """For a case in the usual layout, without pages or sinks."""
    graph = Graph(case)
    of_output = normal(graph.random, case.element, *graph.results[0].shape) / 4
    of_output = rounded(case.element, of_output)
    wanted = solve(case, *graph.inputs[:3], of_output, slope)
    for target in targets:
        results = run(graph.source, [*graph.inputs, of_output], target, ["--backward", *flags])
        for got, want, name in zip(results, wanted, ("dQ", "dK", "dV"), strict=True):
            assert_close(
                got, want, TOLERANCE[case.element], f"{name} of {case} on {target} {flags}"
            )
