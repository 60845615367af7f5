# RUN: %python %s
"""Buffers and strides need only the alignment that the plan states, and that is little.

An NVIDIA GPU faults on a misaligned access. AMD's scalar loads drop the low bits of the address, as
the emulator's do, so there the values tell."""

import numpy as np
from attention_case import Case, Graph, softmax_times
from c_api import refuses
from elements import normal, tensor
from programs import plans
from strict_host import StrictHost
from tolerances import TOLERANCE, assert_close
from under_test import MAIN_TARGET, TARGETS, deal, targets_for

random = np.random.default_rng(0)


def needs(text, *flags):
    """The alignment of each input and output, and what each stride must be a multiple of."""
    (plan,) = plans(text, *flags).values()
    alignments = [x["alignment"] for x in plan["inputs"] + plan["outputs"]]
    return alignments, [size["multiple_of"] for size in plan["sizes"] if "stride" in size]


def rows(dim, last=1, tokens="?"):
    return tensor("f16", 1, 2, tokens, dim, strides=["?", "?", "?", last])


def masked(dim, keys="?", requirement="", last="?"):
    queries = "?" if keys == "?" else 33
    return f"""func.func @f(%q: {rows(dim, tokens=queries)}, %k: {rows(dim, tokens=keys)},
        %bias: {tensor("f16", queries, keys, strides=["?", last])},
        %mask: {tensor("i1", queries, keys, strides=["?", 1])}) {{
      {requirement}
      %out, %lse = attn.attention %q, %k, %k {{scale = 0.125}} (%score, %b, %h, %i, %j) {{
        %wide = attn.cast %bias[%i, %j] : f32
        %sum = attn.add %score, %wide
        %logit = attn.select %mask[%i, %j], %sum, -inf
        attn.yield %logit
      }}
      return %out, %lse
    }}"""


def check_masked(program, dim, keys, bias_strides, what):
    q, k = normal(random, "f16", 1, 2, 33, dim), normal(random, "f16", 1, 2, keys, dim)
    bias = normal(random, "f16", *(n if s else 1 for n, s in zip((33, keys), bias_strides)))
    bias, mask = np.broadcast_to(bias, (33, keys)), random.random((33, keys)) < 0.8
    wanted = softmax_times(np.where(mask, q @ k.swapaxes(2, 3) / 8 + bias, -np.inf), k)
    out, lse = program.run("f", q, k, bias, mask, strides=[None, None, bias_strides, None])
    assert_close(out, wanted[0], TOLERANCE["f16"], what)
    assert_close(lse, wanted[1].reshape(lse.shape), TOLERANCE["f16"], what)


# The first axis has one element, so its stride is never used.
for dim, piece in (64, 8), (20, 4), (6, 2), (33, 1):
    strides = [1, piece, piece] * 2 + [1] * 3
    assert needs(masked(dim)) == ([2 * piece] * 2 + [2, 1, 2 * piece, 4], strides), dim
    for target in targets_for(f"head dim {dim}"):
        program = StrictHost(masked(dim), target)
        for bias_strides in (33, 1), (1, 33), (0, 1), (1, 0), (101, 3):
            check_masked(program, dim, 33, bias_strides, f"{target} {dim} {bias_strides}")

program = StrictHost(masked(64), MAIN_TARGET)
program.misalignment = 8
refuses("input 0 is not aligned to 16 bytes", check_masked, program, 64, 33, (33, 1), "")

# A requirement, and nothing less, lets a bias with a run-time stride be read in runs.
assert needs(masked(64, 48, last=1))[0][2] == 2
for multiple in 4, 8:
    text = masked(64, 48, f'attn.require stride(%bias, 0) % {multiple} == 0, "ragged"', last=1)
    assert needs(text)[0][2:4] == [2 * multiple, 1]
    for target in targets_for(f"bias in runs of {multiple}"):
        program = StrictHost(text, target)
        check_masked(program, 64, 48, (48 + multiple, 1), target)
    refuses(f"multiple of {multiple}", check_masked, program, 64, 48, (50, 1), "")

# A whole wave reads each of these at one address, which invites a scalar load.
SMALL = {"i1": [False, True], "i8": [3, -2], "i16": [-1, 2], "f16": [0.5, -1.5], "bf16": [2, -0.25]}
SMALL |= {"i32": [1, -3], "i64": [2, -1]}
UNIFORM = f"""func.func @f({", ".join(f"%{e}: {tensor(e, 2)}" for e in SMALL)}) {{
  {" ".join(f"%{e}_{n} = attn.slice %{e} [{n}] [1]" for e in SMALL for n in (0, 1))}
  {" ".join(f"%{e}_{n}f = attn.cast %{e}_{n} : f32" for e in SMALL for n in (0, 1))}
  {" ".join(f"%{e}_twice = attn.mul %{e}_0f, 2.0" for e in SMALL)}
  {" ".join(f"%{e}_sum = attn.add %{e}_twice, %{e}_1f" for e in SMALL)}
  return {", ".join(f"%{e}_sum" for e in SMALL)}
}}"""
assert needs(UNIFORM)[0] == [1, 1, 2, 2, 2, 4, 8] + [4] * len(SMALL)
for target in TARGETS:
    got = StrictHost(UNIFORM, target).run("f", *SMALL.values())
    assert_close(np.ravel(got), [2 * a + b for a, b in SMALL.values()], 0, target)

PAGED = f"""func.func @f(%q: {tensor("f16", 3, 2, 1, 64)}, %pool: {tensor("f16", 40, 4, 64)},
    %table: {tensor("i32", 3, "?", strides=["?", 1])}, %lengths: tensor<3xi32>,
    %slopes: tensor<2xf16>) {{
  %pages = attn.gather %pool, %table {{axis = 0}}
  %k = attn.reshape %pages [3, 1, dim(%table, 1) * 4, 64]
  %out = attn.attention %q, %k, %k {{scale = 0.125, key_lengths = %lengths}} (%s, %b, %h, %i, %j) {{
    %slope = attn.cast %slopes[%h] : f32
    %key = attn.cast %j : f32
    %bias = attn.mul %slope, %key
    %logit = attn.add %s, %bias
    attn.yield %logit
  }}
  return %out
}}"""
assert needs(PAGED) == ([16, 16, 4, 4, 2, 16], [1])
q, pool = normal(random, "f16", 3, 2, 1, 64), normal(random, "f16", 40, 4, 64)
table, lengths = random.integers(40, size=(3, 33)), np.array([132, 7, 65])
slopes, k, j = np.array([1 / 16, -1 / 32]), pool[table].reshape(3, 1, 132, 64), np.arange(132)
logits = q @ k.swapaxes(2, 3) / 8 + slopes[:, None, None] * j
want, _ = softmax_times(np.where(j < lengths[:, None, None, None], logits, -np.inf), k)
for target in TARGETS:
    (got,) = StrictHost(PAGED, target).run("f", q, pool, table, lengths, slopes, strides=[None] * 5)
    assert_close(got, want, TOLERANCE["f16"], target)

# Static layouts, whose pieces have every width.
prefill = Case(75, 136, batch=2, heads=2, kv_heads=2, dim=32, mask="b:70,0")
decode = Case(1, 264, heads=4, kv_heads=2, mask="b:100,0", lengths=(263, 3, 113))
LAYOUTS = [
    prefill.but(layouts="bhtd+1 bhtd+2 bhtd+4 bhtd", dim=64),
    prefill.but(layouts="bhdt bhdt bhdt bhdt", keys=132, element="bf16"),
    prefill.but(layouts="bhtd? bthd? bhdt? bthd", element="f32", dim=6),
    decode.but(layouts="bhtd>3 bhtd>2 bhdt>4 bhdt", queries=3),
]
for target, cases in deal(LAYOUTS):
    for graph in map(Graph, cases):
        graph.check(StrictHost(graph.source, target).run(None, *graph.inputs))


def gradient(dim, last):
    like_q = tensor("f16", 1, 2, "?", dim, strides=[f"stride(%q, {n})" for n in range(4)])
    plain = tensor("f16", 1, 2, "?", dim)
    return f"""func.func @f(%q: {rows(dim, last)}, %k: {rows(dim, last)}, %do: {rows(dim, last)})
        -> ({like_q}, {plain}, {plain}) {{
      %dq, %dk, %dv = attn.attention_grad %q, %k, %k, %do {{scale = 0.125}}
      return %dq, %dk, %dv
    }}"""


for target, cases in deal([(64, 1, 16, 16), (20, 1, 8, 8), (7, 1, 2, 2), (32, "?", 2, 16)]):
    for dim, last, of_strided, of_plain in cases:
        assert needs(gradient(dim, last))[0] == [of_strided] * 4 + [of_plain] * 2
        q, k, of_out = (normal(random, "f16", 1, 2, n, dim) for n in (35, 45, 35))
        weights, _ = softmax_times(q @ k.swapaxes(2, 3) / 8, np.eye(45))
        of_weights = of_out @ k.swapaxes(2, 3)
        of_scores = weights * (of_weights - (weights * of_weights).sum(3, keepdims=True)) / 8
        wanted = of_scores @ k, of_scores.swapaxes(2, 3) @ q, weights.swapaxes(2, 3) @ of_out
        results = StrictHost(gradient(dim, last), target).run("f", q, k, of_out)
        for got, want in zip(results, wanted, strict=True):
            assert_close(got, want, TOLERANCE["f16"], f"{target} gradient {dim} {last}")
