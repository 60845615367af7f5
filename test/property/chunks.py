# RUN: %python %s
"""Chunks of a run-time size get exact bounds, whatever the size's type, clip and sign."""

import itertools

import numpy as np
from attn_library import Inputs, Module, pass_names

QUERIES, KEYS = 23, 50
GRAPH = """func.func @f(%q: tensor<2x1x23x4xf32>, %k: tensor<2x1x50x4xf32>, %n: tensor<2x{integer}>) {{
  %o = attn.attention %q, %k, %k (%score, %b, %h, %i, %j) {{
    %size0 = attn.load %n[%b]
    {clips}
    %query = attn.cast %i : {integer}
    %key = attn.cast %j : {integer}
    %row = attn.div %query, {size}
    %column = attn.div %key, {size}
    %keep = attn.{relation} %column, %row
    %logit = attn.select %keep, %score, -inf
    attn.yield %logit
  }}
  return %o
}}"""
CLIPS = [
    [],
    [("max", 1)],
    [("max", 0)],
    [("max", -3)],
    [("min", 40)],
    [("max", 2), ("min", 40)],
    [("min", 200), ("max", -3)],
    [("max", 9), ("min", 9)],
]


def chunk(position, size):
    return 0 if size == 0 else position // abs(size) * (1 if size > 0 else -1)


def check(integer, clips, relation):
    lines = [f"%size{n + 1} = attn.{op} %size{n}, {limit}" for n, (op, limit) in enumerate(clips)]
    text = GRAPH.format(
        integer=integer, clips="\n".join(lines), size=f"%size{len(clips)}", relation=relation
    )
    (function,) = Module(text).run_passes(pass_names()).functions()
    limits = np.iinfo(f"int{integer[1:]}")
    for given in (limits.min, -7, -1, 0, 1, 6, 41, limits.max):
        arrays = [np.zeros((2, 1, QUERIES, 4)), np.zeros((2, 1, KEYS, 4)), np.array([3, given])]
        inputs, size = Inputs(["f32", "f32", integer], arrays), given
        for op, limit in clips:
            size = {"min": min, "max": max}[op](size, limit)
        for query in range(QUERIES):
            distances = [chunk(key, size) - chunk(query, size) for key in range(KEYS)]
            want = {
                key for key, d in enumerate(distances) if d == 0 or (relation == "le" and d < 0)
            }
            for ranges in function.row_keys(0, inputs, 1, 0, query):
                got = {key for begin, end in ranges for key in range(begin, end)}
                assert got == want, (integer, clips, relation, given, query, ranges)


for case in itertools.product(["i32", "i64"], CLIPS, ["eq", "le"]):
    check(*case)
