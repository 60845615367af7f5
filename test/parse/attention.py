# RUN: env PYTHONPATH=$PYTHONPATH:%S/../import/Inputs %python %s
"""What each option of a hand-written attn.attention means, against NumPy."""

import numpy as np
from elements import tensor_like
from graph import expect_equal
from programs import REFERENCE, run

random = np.random.default_rng(0)
QUERIES, KEYS = 3, 9
inputs = {
    "q": random.normal(0, 1, (2, 4, QUERIES, 16)).astype(np.float32),
    "k": random.normal(0, 1, (2, 2, KEYS, 16)).astype(np.float32),
    "v": random.normal(0, 1, (2, 2, KEYS, 5)).astype(np.float32),
    "lengths": np.array([4, 8], np.int32),
    "per_head": random.normal(0, 1, 4).astype(np.float16),
    "factor": np.array(0.75, np.float16),
}
products = inputs["q"].astype(float) @ inputs["k"].repeat(2, 1).swapaxes(2, 3)
i, j = np.arange(QUERIES)[:, None], np.arange(KEYS)
lengths = inputs["lengths"].reshape(2, 1, 1, 1)
per_head = inputs["per_head"].astype(float).reshape(4, 1, 1)


def check(options, logits, visible=True, sink=-np.inf):
    arguments = ", ".join(f"%{name}: {tensor_like(array)}" for name, array in inputs.items())
    op = f"%o, %lse = attn.attention %q, %k, %v {options}"
    text = f"func.func @f({arguments}) {{\n{op}\nreturn %o, %lse\n}}"
    output, lse = run(text, inputs.values(), REFERENCE)
    weights = np.exp(logits) * visible
    total = weights.sum(-1, keepdims=True) + np.exp(sink)
    expect_equal(output, (weights / total @ inputs["v"].repeat(2, 1)).astype(np.float32), options)
    expect_equal(lse, np.log(total).astype(np.float32), options)


usual = products / 4
check("", usual)
check("{scale = 0.1}", products * 0.1)
check("{scale = %factor}", products * 0.75)
check('{mask = "t"}', usual, j <= i)
check('{mask = "b:2,0"}', usual, (j <= i + KEYS - QUERIES) & (j >= i + KEYS - QUERIES - 2))
check("{key_lengths = %lengths}", usual, j < lengths)
check('{mask = "b", key_lengths = %lengths}', usual, j <= i + lengths - QUERIES)
check("{sinks = %per_head}", usual, sink=per_head)
check("(%score) { attn.yield %score }", products)
check("(%score) { attn.yield %score, 1.5 }", products, sink=1.5)
check(
    '{scale = 0.5, mask = "t"} (%score) { %capped = attn.tanh %score  attn.yield %capped }',
    np.tanh(products / 2),
    j <= i,
)
check(
    """(%score, %b, %h, %i, %j, %queries, %keys) {
      %offset = attn.index %j - %i - (%keys - %queries)
      %distance = attn.cast %offset : f32
      %slope = attn.cast %per_head[%h] : f32
      %bias = attn.mul %slope, %distance
      %biased = attn.add %score, %bias
      %is_filled = attn.lt %j, %lengths[%b]
      %logit = attn.select %is_filled, %biased, -inf
      attn.yield %logit
    }""",
    products + per_head * (j - i - (KEYS - QUERIES)),
    j < lengths,
)
