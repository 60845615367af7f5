# RUN: %python %s
"""Functions of Q, K, V and the result, which the attention's own kernels work out."""

import numpy as np
from attention_case import mask_string_shows, softmax_times
from elements import normal, rounded, tensor
from programs import Program, plans
from tolerances import TOLERANCE, assert_close
from under_test import deal

random = np.random.default_rng(0)


def attend(q, k, v, lengths=None):
    group = q.shape[1] // k.shape[1]
    k, v = k.repeat(group, 1), v.repeat(group, 1)
    seen = np.arange(k.shape[2]) < np.reshape(
        k.shape[2] if lengths is None else lengths, (-1, 1, 1, 1)
    )
    logits = np.where(seen, q @ k.swapaxes(2, 3) * q.shape[3] ** -0.5, -np.inf)
    return softmax_times(logits, np.where(seen.swapaxes(2, 3), v, 0))[0]


def quantised(cache, element, scales, queries, dim=32, page=16, zero_point=0):
    """A paged cache. `scales` gives the scales' own pages, tokens, heads and groups of columns."""
    lengths, count = np.array([21, 0, 139]), 2 + 3 * (width := 144 // page)
    table = random.permutation(count)[2:].reshape(3, width)
    q = normal(random, element, 3, 4, queries, dim)
    shape = [n if own else 1 for n, own in zip((count, page, 2), scales)] + [scales[3]]
    arguments, inputs, lines, operands = (
        [f"%q: {tensor(element, '?', 4, queries, dim)}"],
        [q],
        [],
        [],
    )
    for x in "kv":
        stored = rounded(
            cache, np.round(8 * random.standard_normal((count, page, 2, dim))) + zero_point
        )
        scale = rounded(element, random.uniform(0.05, 0.2, shape))
        wide = (stored - zero_point) * scale.repeat(dim // scales[3], 3)
        operands.append(rounded(element, wide)[table].reshape(3, -1, 2, dim).swapaxes(1, 2))
        if cache.startswith("f8"):
            stored[table[0, 21 // page], 21 % page :] = np.nan
        inputs += [stored, scale[..., None]]
        arguments += [
            f"%{x}: {tensor(cache, count, page, 2, dim)}",
            f"%{x}s: {tensor(element, *shape, 1)}",
        ]
        lines.append(f"""
          %{x}1 = attn.cast %{x} : {element}
          %{x}2 = attn.sub %{x}1, {zero_point}.0
          %{x}3 = attn.reshape %{x}2 [{count}, {page}, 2, {scales[3]}, {dim // scales[3]}]
          %{x}4 = attn.mul %{x}3, %{x}s
          %{x}5 = attn.gather %{x}4, %table {{axis = 0}}
          %{x}6 = attn.reshape %{x}5 [dim(%table, 0), dim(%table, 1) * {page}, 2, {dim}]
          %{x}7 = attn.transpose %{x}6 [0, 2, 1, 3]""")
    text = f"""({", ".join(arguments)}, %table: tensor<?x?xi32>, %lengths: tensor<?xi32>) {{{"".join(lines)}
      %o = attn.attention %q, %k7, %v7 {{key_lengths = %lengths}}"""
    return text, [*inputs, table, lengths], attend(q, *operands, lengths), element


def widened(cache, element, queries, dim=64):
    """With strides that are given at launch."""
    q, k = (
        normal(random, element, 2, 2, queries, dim),
        rounded(cache, random.uniform(0, 3, (2, 1, 75, dim))),
    )
    v = rounded(cache, random.uniform(0, 100, k.shape))
    stored = tensor(cache, 2, 1, "?", dim, strides=["?", "?", "?", 1])
    text = f"""(%q: {tensor(element, *q.shape)}, %k: {stored}, %v: {stored}) {{
      %wide_k = attn.cast %k : {element}
      %wide_v = attn.cast %v : {element}
      %o = attn.attention %q, %wide_k, %wide_v"""
    return text, [q, k, v], attend(q, k, v), element


def scaled_by_head(cache, element, queries, dim):
    """Each scale is applied to a score or a result. The window starts in the middle of a page, and
    the number of queries is given at launch."""
    keys, window, width = 700, 605, 44
    table = random.permutation(2 * width).reshape(2, width)
    q = normal(random, element, 2, 4, queries, dim)
    k, v = (rounded(cache, np.round(8 * random.standard_normal((88, 16, 2, dim)))) for _ in "kv")
    scales = np.float32([[0.11, -0.07], [0.0, 0.19]])[..., None, None]
    views = "".join(
        f"""
      %{x}1 = attn.view %{x} [2, 2, {keys}, {dim}]
          (%b, %h, %j, %d) -> [%table[%b, %j / 16], %j % 16, %h, %d]
      %{x}2 = attn.cast %{x}1 : f32
      %{x}3 = attn.mul {scale}, %{x}2
      %{x}4 = attn.cast %{x}3 : {element}"""
        for x, scale in (("k", "%scales"), ("v", "-0.3"))
    )
    text = f"""(%q: {tensor(element, 2, 4, "?", dim)}, %k: {tensor(cache, *k.shape)},
               %v: {tensor(cache, *k.shape)}, %scales: tensor<2x2x1x1xf32>,
               %table: tensor<2x{width}xi32>) {{{views}
      %o = attn.attention %q, %k4, %v4 {{mask = "b:{window},0"}}"""
    own_k, own_v = (x[table].reshape(2, -1, 2, dim).swapaxes(1, 2)[:, :, :keys] for x in (k, v))
    seen = mask_string_shows(f"b:{window},0", *np.ogrid[:queries, :keys], keys - queries)
    scores = q @ (own_k * scales).repeat(2, 1).swapaxes(2, 3) * dim**-0.5
    want = softmax_times(np.where(seen, scores, -np.inf), -0.3 * own_v.repeat(2, 1))[0]
    return text, [q, k, v, scales, table], want, element


def scaled_latent(groups):
    """V is read from K's tile. With two groups of columns, V has one scale and K has not."""
    q, cache = normal(random, "f16", 1, 4, 1, 320), random.integers(-9, 9, (1, 1, 40, 320))
    scales = np.float16([0.125, 0.0625])[:groups, None]
    text = f"""(%q: {tensor("f16", *q.shape)}, %cache: {tensor("i8", *cache.shape)},
               %scales: {tensor("f16", groups, 1)}) {{
      %wide = attn.cast %cache : f16
      %groups = attn.reshape %wide [1, 1, 40, {groups}, {320 // groups}]
      %scaled = attn.mul %groups, %scales
      %k = attn.reshape %scaled [1, 1, 40, 320]
      %v = attn.slice %k [0, 0, 0, 0] [1, 1, 40, 128]
      %o = attn.attention %q, %k, %v"""
    k = cache * scales.repeat(320 // groups)
    return text, [q, cache, scales], attend(q, k, k[..., :128]), "f16"


def reciprocal_values(queries):
    """The zeros that stand for keys past the end must not become infinities."""
    q, k = normal(random, "f16", 1, 2, queries, 64), normal(random, "f16", 1, 1, 77, 64)
    v = rounded("f16", random.uniform(0.5, 2, k.shape))
    text = f"""(%q: {tensor("f16", *q.shape)}, %k: tensor<1x1x?x64xf16>, %v: tensor<1x1x?x64xf16>,
               %one: f16 {{attn.by_value}}) {{
      %inverse = attn.div %one, %v
      %o = attn.attention %q, %k, %inverse"""
    return text, [q, k, v, 1.0], attend(q, k, rounded("f16", 1 / v)), "f16"


def rotary(element, dim):
    q, k = normal(random, element, 2, 4, 3, dim), normal(random, element, 2, 2, 90, dim)
    cos, sin = (rounded(element, f(random.uniform(0, 6, (3, dim)))) for f in (np.cos, np.sin))
    turned = np.concatenate([-q[..., dim // 2 :], q[..., : dim // 2]], 3)
    text = f"""(%q: {tensor(element, *q.shape)}, %k: {tensor(element, *k.shape)},
               %cos: {tensor(element, 3, dim)}, %sin: {tensor(element, 3, dim)}) {{
      %low = attn.slice %q [0, 0, 0, 0] [2, 4, 3, {dim // 2}]
      %high = attn.slice %q [0, 0, 0, {dim // 2}] [2, 4, 3, {dim // 2}]
      %negated = attn.neg %high
      %turned = attn.concat %negated, %low
      %x = attn.mul %q, %cos
      %y = attn.mul %turned, %sin
      %rotated = attn.add %x, %y
      %o = attn.attention %rotated, %k, %k"""
    return text, [q, k, cos, sin], attend(rounded(element, q * cos + turned * sin), k, k), element


def past_and_new(past, new):
    q, old, fresh = (normal(random, "bf16", 1, 2, n, 32) for n in (new, past, new))
    shape = "tensor<1x2x?x32xbf16>"
    text = f"""(%q: {tensor("bf16", *q.shape)}, %past: {shape}, %new: {shape}) {{
      %k = attn.concat %past, %new {{axis = 2}}
      %o = attn.attention %q, %k, %k"""
    k = np.concatenate([old, fresh], 2)
    return text, [q, old, fresh], attend(q, k, k), "bf16"


def latent(content, position):
    """K is two caches side by side, and V is the first."""
    q = normal(random, "f16", 1, 8, 1, content + position)
    c, r = (normal(random, "f16", 1, 1, 150, n) for n in (content, position))
    text = f"""(%q: {tensor("f16", *q.shape)}, %c: {tensor("f16", *c.shape)}, %r: {tensor("f16", *r.shape)}) {{
      %k = attn.concat %c, %r
      %o = attn.attention %q, %k, %c"""
    return text, [q, c, r], attend(q, np.concatenate([c, r], 3), c), "f16"


def gated(queries, keys, dim, result):
    """A sequence without keys gives the function of 0."""
    q, k = normal(random, "f16", 2, 2, queries, dim), normal(random, "f16", 2, 1, keys, dim)
    gate, lengths = normal(random, "f16", 2, queries, 2 * dim), np.array([keys, 0])
    text = f"""(%q: {tensor("f16", *q.shape)}, %k: {tensor("f16", *k.shape)},
               %gate: {tensor("f16", *gate.shape)}, %lengths: tensor<2xi32>) {{
      %heads = attn.attention %q, %k, %k {{key_lengths = %lengths}}
      %tokens = attn.transpose %heads [0, 2, 1, 3]
      %rows = attn.reshape %tokens [2, {queries}, {2 * dim}]
      %raised = attn.add %rows, 1.0
      %gated = attn.mul %raised, %gate
      %o = attn.cast %gated : {result}"""
    want = (attend(q, k, k, lengths).swapaxes(1, 2).reshape(gate.shape) + 1) * gate
    return text, [q, k, gate, lengths], want, result if result.startswith("f8") else "f16"


CASES = [
    (quantised, "i8", "f16", (0, 0, 0, 1), 1),
    (quantised, "i8", "f32", (0, 0, 1, 1), 2),
    (quantised, "ui8", "bf16", (1, 1, 1, 2), 1, 32, 16, 128),
    (quantised, "f8E4M3FN", "bf16", (0, 0, 0, 1), 1, 128),
    (quantised, "f8E4M3FN", "f16", (1, 1, 1, 1), 40),
    (quantised, "f8E4M3FNUZ", "f16", (0, 0, 1, 1), 1, 64, 1),
    (quantised, "f8E5M2", "f16", (1, 0, 1, 4), 3, 20),
    (quantised, "f8E5M2FNUZ", "bf16", (0, 0, 0, 1), 33, 21, 8),
    (widened, "i8", "bf16", 1),
    (widened, "ui8", "f16", 50),
    (widened, "f8E4M3FN", "f16", 2),
    (widened, "f8E4M3FNUZ", "bf16", 40, 72),
    (widened, "f8E5M2", "f32", 1),
    (reciprocal_values, 1),
    (reciprocal_values, 70),
    (rotary, "f16", 64),
    (rotary, "f32", 12),
    (past_and_new, 70, 2),
    (past_and_new, 0, 3),
    (past_and_new, 45, 40),
    (latent, 64, 16),
    (latent, 24, 6),
    (latent, 512, 64),
    (quantised, "f8E4M3FN", "bf16", (1, 1, 1, 1), 1, 288),
    (scaled_by_head, "f8E4M3FN", "bf16", 1, 128),
    (scaled_by_head, "i8", "f16", 20, 64),
    (scaled_by_head, "f8E5M2", "f16", 40, 48),
    (scaled_latent, 1),
    (scaled_latent, 2),
    (gated, 2, 40, 260, "f16"),
    (gated, 1, 900, 32, "f32"),
    (gated, 70, 70, 64, "f16"),
    (gated, 40, 50, 10, "f8E4M3FN"),
    (gated, 2, 700, 7, "f8E4M3FN"),
]
tolerances = TOLERANCE | {"f8E4M3FN": 2**-4}

for target, cases in deal(CASES, lambda case: f"{case[0].__name__}{case[1:]}"):
    for make, *arguments in cases:
        text, inputs, want, element = make(*arguments)
        text = f"func.func @f{text}\n  return %o\n}}"
        what = f"{target} {make.__name__}{arguments}"
        plan = plans(text, target=target)["f"]
        assert "intermediate" not in str(plan), f"{what} stores a copy"
        (got,) = Program(text, target).run(None, *inputs)
        assert_close(got, want, tolerances[element], what)
