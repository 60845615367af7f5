# RUN: %python %s
"""Scores that strain the online softmax, and functions of them."""

import numpy as np
from attention_case import Case, Score, check


def ramp(first, last):
    """Scores go from `first` to `last` along the keys, beside their usual noise."""

    def edit(q, k, v):
        q[..., 0] = 4 * np.resize([1, -1, 0.5, 0], q.shape[2])
        k[..., 0] = np.linspace(first, last, k.shape[2])

    return edit


def constant(value, key_sign=1):
    def edit(q, k, v):
        q[...], k[...] = value, key_sign * value

    return edit


def one_spike(q, k, v):
    q[..., 0], k[..., -70, 0] = 128, 256


def whole_numbers(q, k, v):
    q[...], k[...] = np.round(4 * q), np.round(4 * k)


slopes = {"slopes": ("f32", 2.0 ** -np.arange(1, 5))}
alibi = Score(
    """%offset = attn.sub %j, %i
       %distance = attn.cast %offset : f32
       %bias = attn.mul %slopes[%h], %distance
       %logit = attn.add %score, %bias""",
    lambda s, b, h, i, j, slopes: s + slopes[h] * (j - i),
    slopes,
)
soft_cap = Score(
    """%small = attn.div %score, 3.0
       %bounded = attn.tanh %small
       %logit = attn.mul %bounded, 3.0""",
    lambda s, *_: 3 * np.tanh(s / 3),
)


def run_time_scale(value):
    text = "%logit = attn.mul %score, %factor"
    return Score(text, lambda s, b, h, i, j, factor: s * factor, {"factor": ("f32", value)})


prefill = Case(70, 300, heads=1, dim=16)
decode = Case(4, 800, heads=4, dim=16)
check(
    [
        prefill.but(edit=ramp(0, 60)),
        prefill.but(edit=ramp(-250, 250), element="bf16", mask="b"),
        prefill.but(edit=ramp(2780, 2900), sinks=True),
        prefill.but(edit=ramp(-9, 9), element="f32"),
        prefill.but(edit=constant(40), dim=64),
        prefill.but(edit=constant(65504, -1), mask="t"),
        prefill.but(edit=constant(2.0**60), element="bf16", scale=1),
        prefill.but(edit=one_spike, mask="b:100,0"),
        decode.but(edit=ramp(-200, 200)),
        decode.but(edit=ramp(0, 20), sinks=True, element="bf16"),
        decode.but(edit=constant(65504), sinks=True),
        decode.but(edit=constant(2.0**60, -1), element="f32"),
        decode.but(edit=one_spike),
        prefill.but(scale=-0.25, mask="b"),
        prefill.but(scale=1e-20, mask="b"),
        prefill.but(scale=2.0**50, mask="b", edit=whole_numbers),
        prefill.but(score=alibi, heads=4, kv_heads=2, mask="t"),
        decode.but(score=alibi, lengths=(700, 5)),
        prefill.but(score=soft_cap, scale=2, mask="b:99,0"),
        decode.but(score=soft_cap, element="f32", sinks=True),
        [prefill.but(score=run_time_scale(value), mask="b") for value in (0.5, 0, -3)],
        [decode.but(score=run_time_scale(value), lengths=(600, 0)) for value in (0.5, 0, -3)],
    ]
)
