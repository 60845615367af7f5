# RUN: %python %s
"""Unfused caches and windows over lengths and clips that agree or differ: named, bounded and right."""

import numpy as np
from attention_case import softmax_times
from elements import I32_MAX, I32_MIN, normal
from programs import Program, plans
from tolerances import TOLERANCE, assert_close
from under_test import IS_EMULATED, deal

BATCH, KEYS, WIDTH = 8, 160, 33
INPUTS = {
    "n": np.array([0, 19, 47, 100, 121, 159, I32_MIN, I32_MAX]),
    "m": np.array([5, 60, 47, 90, 300, 130, 70, I32_MIN + 9]),
    "x": np.array([3.5, 40.9, 47, 99.2, 120, 170, -8, 64]),
}
POSITIONS = {"n": 3, "m": 4}
CLIP, OTHER_CLIP = (20, 120), (40, 100)
# Each mask hides keys after a length, or more than WIDTH before it. The first is the innermost.
GRAPHS = {
    "cache": [("kv_cache", "n", None)],
    "window_alone": [("sliding_window", "n", CLIP)],
    "window_inside_cache": [("sliding_window", "n", CLIP), ("kv_cache", "n", CLIP)],
    "cache_inside_window": [("kv_cache", "n", CLIP), ("sliding_window", "n", CLIP)],
    "clips_differ": [("sliding_window", "n", OTHER_CLIP), ("kv_cache", "n", CLIP)],
    "one_use_is_clipped": [("kv_cache", "n", None), ("sliding_window", "n", CLIP)],
    "lengths_differ": [("sliding_window", "m", None), ("kv_cache", "n", None)],
    "length_is_float": [("sliding_window", "x", None), ("kv_cache", "n", None)],
    "causal_table": [("causal", None, None)],
}
TRIANGLE = np.triu(np.ones((3, KEYS), bool), 1)


def hiding(number, name, source, clip):
    """Lines that define %hidden<number>, and what they hide."""
    if name == "causal":
        table = str(TRIANGLE.tolist()).lower()
        return [f"%hidden{number} = attn.constant dense<{table}> : tensor<3x{KEYS}xi1>"], TRIANGLE
    lines = [f"%a{number} = attn.reshape %{source} [{BATCH}, 1, 1, 1]"]
    length, value = f"%a{number}", INPUTS[source].astype("i4").reshape(BATCH, 1, 1, 1)
    steps = ["cast {} : i32"] * (source == "x")
    if clip:
        steps, value = [f"max {{}}, {clip[0]}", f"min {{}}, {clip[1]}"], value.clip(*clip)
    if name == "sliding_window":
        steps += [f"add {{}}, {-WIDTH}", "gt {}, %j"]
    else:
        steps += ["gt %j, {}"]
    for position, step in enumerate(steps, 1):
        result = f"%hidden{number}" if position == len(steps) else f"%a{number}_{position}"
        lines.append(f"{result} = attn.{step.format(length)}")
        length = result
    j = np.arange(KEYS)
    return lines, value - np.int32(WIDTH) > j if name == "sliding_window" else j > value


def build(name):
    lines, hidden = [], np.zeros((BATCH, 1, 3, KEYS), bool)
    for n, mask in enumerate(GRAPHS[name]):
        own_lines, own = hiding(n, *mask)
        lines += [*own_lines, f"%s{n + 1} = attn.select %hidden{n}, -inf, %s{n}"]
        hidden |= own
    cache, masking = f"tensor<{BATCH}x1x{KEYS}x16xf16>", "\n".join(lines)
    return (
        hidden,
        f"""
      func.func @{name}(%q: tensor<{BATCH}x2x3x16xf16>, %k: {cache}, %v: {cache},
          %n: tensor<{BATCH}xi32>, %m: tensor<{BATCH}xi32>, %x: tensor<{BATCH}xf32>) {{
        %keys = attn.transpose %k [0, 1, 3, 2]
        %products = attn.matmul %q, %keys
        %s0 = attn.mul %products, 0.25
        %j = attn.iota [{KEYS}]
        {masking}
        %wide = attn.cast %s{len(GRAPHS[name])} : f32
        %weights = attn.softmax %wide
        %halves = attn.cast %weights : f16
        %out = attn.matmul %halves, %v
        return %out
      }}""",
    )


for name, plan in plans("".join(build(name)[1] for name in GRAPHS)).items():
    (attention,) = plan["attention"]
    named = [mask for mask in GRAPHS[name] if mask[1] != "x"]
    assert sorted(attention["masks"]) == sorted(mask[0] for mask in named), (name, attention)
    lengths = [(n["input"], tuple(n.get("clip", ()))) for n in attention.get("seq_lens", [])]
    want = {(POSITIONS[source], clip or ()) for _, source, clip in named if source}
    assert sorted(lengths) == sorted(want), (name, attention)

random = np.random.default_rng(0)
for target, names in deal(GRAPHS):
    program = Program("".join(build(name)[1] for name in names), target)
    for name in names:
        hidden, _ = build(name)
        q, k, v = (normal(random, "f16", BATCH, *s, 16) for s in ((2, 3), (1, KEYS), (1, KEYS)))
        want, _ = softmax_times(np.where(hidden, -np.inf, q @ k.swapaxes(2, 3) / 4), v)
        k[hidden.all(2)] = v[hidden.all(2)] = np.nan
        (got,) = program.run(name, q, k, v, *INPUTS.values())
        assert_close(got, want, TOLERANCE["f16"], f"{name} on {target}")
        # Without buffer loads, a last tile repeats its last key, which counts again.
        if not IS_EMULATED or target == "gfx1250":
            continue
        hidden_bytes = program.counts["bytes_loaded"] - (~hidden.all(2)).sum() * 64 - 2 * q.size
        assert hidden_bytes < hidden.all(2).sum() * 64 / 4, f"{name} loads hidden keys on {target}"
