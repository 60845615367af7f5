# RUN: %python %s
"""A finite fill hides keys, but a row with nothing else still has the graph's own value."""

import numpy as np
from attention_case import Case, Score, check

LOWEST = float(np.finfo("f4").min)
random = np.random.default_rng(0)


def filled(predicate, shows, fill, is_added=False, **inputs):
    def logits(s, *indices_and_inputs):
        hidden = (s.astype("f4") + np.float32(fill)).astype("f8") if is_added else fill
        return np.where(shows(*indices_and_inputs), s, hidden)

    if is_added:
        ending = f"%bias = attn.select %shown, 0.0, {fill:e} : f32\n%logit = attn.add %score, %bias"
    else:
        ending = f"%logit = attn.select %shown, %score, {fill:e}"
    return Score(f"{predicate}\n{ending}".replace(f"{LOWEST:e}", repr(LOWEST)), logits, inputs)


def cache(fill, lengths, is_added=False):
    predicate = "%shown = attn.lt %j, %n[%b]"
    return filled(predicate, lambda b, h, i, j, n: j < n[b], fill, is_added, n=("i32", lengths))


def late_causal(fill, is_added=False):
    predicate = "%end = attn.sub %i, 37\n%shown = attn.le %j, %end"
    return filled(predicate, lambda b, h, i, j: j <= i - 37, fill, is_added)


def table(fill, queries, keys, is_added=False):
    shown = (random.random((queries, keys)) < 0.3) & (np.arange(queries) % 3 > 0)[:, None]
    predicate = "%shown = attn.load %t[%i, %j]"
    return filled(predicate, lambda b, h, i, j, t: t[i, j], fill, is_added, t=("i1", shown))


def bias_rows(queries, keys):
    bias = random.standard_normal((queries, keys)).astype("f4")
    bias[0], bias[1], bias[2, 1:], bias[3, :-1] = LOWEST, -np.inf, LOWEST, -np.inf
    return Score(
        "%logit = attn.add %score, %bias[%i, %j]",
        lambda s, b, h, i, j, bias: (s.astype("f4") + bias).astype("f8"),
        {"bias": ("f32", bias)},
    )


prefill = Case(140, 150, heads=1, dim=16, dirty=False)
decode = Case(1, 600, batch=3, heads=4, dim=16, dirty=False)
cases = [
    prefill.but(score=late_causal(-1e4)),
    prefill.but(score=late_causal(-1e4, is_added=True)),
    prefill.but(score=late_causal(LOWEST, is_added=True), element="f32"),
    prefill.but(score=late_causal(-1e9), mask="t:50,10", element="bf16"),
    prefill.but(score=late_causal(-65504.0), sinks=True),
    prefill.but(score=late_causal(-2.0)),
    prefill.but(score=table(-1e4, 140, 150, is_added=True)),
    prefill.but(score=table(LOWEST, 140, 150), mask="b"),
    prefill.but(score=bias_rows(140, 150), element="f32"),
    decode.but(score=cache(-1e4, (0, 580, -5))),
    decode.but(score=cache(-1e4, (0, 580, 1), is_added=True), element="bf16"),
    decode.but(score=cache(LOWEST, (30, 0, 600), is_added=True), element="f32"),
    decode.but(score=cache(-1e30, (0, 9, 0)), lengths=(555, 600, 0), sinks=True),
    decode.but(score=cache(-1e9, (0, 9, 0)), page=8),
    decode.but(score=table(-1e9, 4, 600), queries=4),
    decode.but(score=bias_rows(5, 600), queries=5),
]
exact = [prefill.but(score=late_causal(-1e4, True)), decode.but(score=cache(-1e9, (0, 580, 1)))]
check(cases, ("--exact-fill", exact), ("--split-kv=2", [cases[1].but(keys=520)]))
