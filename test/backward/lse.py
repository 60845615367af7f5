# RUN: %python %s
"""Gradients flow back from the log-sum-exp."""

import numpy as np
from c_api import refuses
from programs import REFERENCE, attn_opt, attn_run
from tape import assert_gradients, attend, check_wrt, floats, results_on, wanted_gradients
from under_test import MAIN_TARGET, TARGETS

ROWS = "tensor<?x2x?x64xf16>"


def graph(results, sink=False):
    """The first queries see no key, and the next one sees one."""
    columns = "attn.concat %masked, %column" if sink else "attn.cast %masked : f32"
    return f"""
func.func @f(%q: {ROWS}, %k: {ROWS}, %v: {ROWS}, %sinks: tensor<2x1x1xf32>) {{
  %keys = attn.transpose %k [0, 1, 3, 2]
  %products = attn.matmul %q, %keys : f32
  %s = attn.mul %products, 0.125
  %i = attn.iota [dim(%q, 2), 1] {{axis = 0}}
  %j = attn.iota [dim(%k, 2)]
  %reach = attn.sub %i, 3
  %visible = attn.le %j, %reach
  %masked = attn.select %visible, %s, -inf
  %column = attn.broadcast %sinks [dim(%q, 0), 2, dim(%q, 2), 1]
  %columns = {columns}
  %all = attn.softmax %columns
  %weights = attn.slice %all [0, 0, 0, 0] [dim(%q, 0), 2, dim(%q, 2), dim(%k, 2)]
  %rounded = attn.cast %weights : f16
  %o = attn.matmul %rounded, %v
  %natural = attn.reduce logsumexp %columns
  %flat = attn.reshape %natural [?, 2, ?]
  %lse = attn.mul %flat, 1.5
  return {results}
}}"""


def answer(q, k, v, sinks):
    o, lse = attend(q, k, v, lambda s, b, h, i, j: (s * 0.125).where(j <= i - 3), sinks)
    return o, lse[..., 0] * 1.5


def without_sink(q, k, v, sinks):
    return answer(q, k, v, -np.inf)


def lse_first(*inputs):
    return without_sink(*inputs)[::-1]


q, k, v, of_output = (floats("f16", 2, 2, n, 64) for n in (40, 50, 50, 40))
inputs, of_lse = [q, k, v, floats("f32", 2, 1, 1)], floats("f32", 2, 2, 40)
BOTH, WRT, SOME = graph("%o, %lse"), [0, 1, 2, 3], [REFERENCE, MAIN_TARGET]

check_wrt(graph("%o, %lse", True), answer, inputs, WRT, [of_output, of_lse], SOME, ["--dlse"])
for results in "%lse, %o", "%lse":
    check_wrt(graph(results), lse_first, inputs, WRT, [of_lse], SOME)
check_wrt(graph("%lse", True), lambda *x: answer(*x)[::-1], inputs, WRT, [of_lse], SOME)
attn_run(BOTH, "--backward", "--dlse", "--check")

# A dO far below dLSE, which gfx90a scales by itself, and NaN for the rows that see no key.
gradients = [of_output / 1024, of_lse * 16]
wanted = wanted_gradients(without_sink, inputs, WRT[:3], gradients)
gradients[1][:, :, :3] = np.nan
for target in REFERENCE, *TARGETS:
    got = results_on(target, BOTH, inputs + gradients, ["--backward", "--dlse"], 3)
    assert_gradients(got, wanted, "f16", target)

for results, message in {
    "%o": "has no second result",
    "%o, %s": "4:15: error: cannot take",
}.items():
    refuses(message, attn_opt, graph(results), "--backward", "--dlse")
