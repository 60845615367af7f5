# RUN: %python %s
"""Keys that no row sees hold NaN, wherever run-time lengths put the edges, or gaps between rows."""

import numpy as np
from attention_case import Case, Score, check
from elements import I32_MAX, I32_MIN


def window(length, width, where, values, element="i32"):
    """The `width` keys below a length, in arithmetic that wraps."""
    bits = {"i32": "i4", "i64": "i8"}[element]

    def logits(s, b, h, i, j, lengths):
        end = np.atleast_1d(where(lengths, b, h, i)).astype(bits)
        return np.where((j < end) & (j >= end - np.array(width, bits)), s, -np.inf)

    text = f"""
      %end = attn.load {length}
      %key = attn.cast %j : {element}
      %begin = attn.sub %end, {width}
      %filled = attn.lt %key, %end
      %recent = attn.ge %key, %begin
      %shown = attn.and %filled, %recent
      %logit = attn.select %shown, %score, -inf"""
    return Score(text, logits, {"n": (element, values)})


def per_batch(values, element="i32"):
    return window("%n[%b]", 50, lambda n, b, h, i: n[b], values, element)


def per_head(*values):
    return window("%n[%b, %h]", 9, lambda n, b, h, i: n[b, h], [values])


def per_row(values):
    return window("%n[%i]", 3, lambda n, b, h, i: n[i], values)


def wrapping_causal(values):
    def logits(s, b, h, i, j, offsets):
        end = (i + offsets[b]).astype("i4")
        return np.where((j <= end) & (j > end - np.int32(20)), s, -np.inf)

    text = """
      %end = attn.add %i, %n[%b]
      %begin = attn.sub %end, 20
      %past = attn.le %j, %end
      %recent = attn.gt %j, %begin
      %shown = attn.and %past, %recent
      %logit = attn.select %shown, %score, -inf"""
    return Score(text, logits, {"n": ("i32", values)})


# Both bounds creep, yet rows 5 to 30 see nothing, and so keys 5 to 9 lie between what others see.
PINCHED = Score(
    """%first = attn.min %i, 10
      %late = attn.sub %i, 20
      %end = attn.max %late, 5
      %begun = attn.ge %j, %first
      %below = attn.lt %j, %end
      %shown = attn.and %begun, %below
      %logit = attn.select %shown, %score, -inf""",
    lambda s, b, h, i, j: np.where(
        (j >= np.minimum(i, 10)) & (j < np.maximum(i - 20, 5)), s, -np.inf
    ),
)
EDGES = (0, 1, 15, 16, 17, 63, 64, 65, 127, 128, 129, 199, 200)
ENDS = (I32_MIN, I32_MIN + 1, I32_MIN + 49, -1, 201, 249, I32_MAX - 30, I32_MAX - 1, I32_MAX)
WIDE_ENDS = (-(2**63), -(2**32) + 70, 2**31, 2**32 + 70, 2**63 - 1, 70)
scattered = np.random.default_rng(0).choice([0, 7, 40, 42, 90, 131, 190, I32_MIN, I32_MAX], 80)
decode = Case(1, 200, heads=4, dim=16)
prefill = Case(80, 200, heads=1, dim=16)
check(
    [
        decode.but(lengths=EDGES + ENDS),
        decode.but(lengths=EDGES + ENDS, mask="b:49,0", queries=3, element="bf16"),
        decode.but(lengths=EDGES + ENDS, mask="b:17,0,2", element="f32"),
        decode.but(lengths=EDGES + WIDE_ENDS[1:-2], mask="b:49,0", length_type="i64"),
        decode.but(batch=22, score=per_batch(EDGES + ENDS)),
        decode.but(batch=6, score=per_batch(WIDE_ENDS, "i64")),
        prefill.but(lengths=EDGES[::2] + ENDS[::2], mask="b:30,0"),
        prefill.but(queries=48, keys=40, score=PINCHED),
        prefill.but(batch=11, score=wrapping_causal((*ENDS, -40, 100))),
    ]
    + [
        case.but(element=element)
        for element in ("f16", "f32")
        for case in (
            decode.but(score=per_head(12, 190, 0, 70)),
            decode.but(score=per_head(12, 590, I32_MIN, 300), keys=600, queries=2),
            prefill.but(score=per_head(12, 190, 30, 70), heads=4, kv_heads=2),
            decode.but(score=per_row(scattered[:7]), queries=7),
            prefill.but(score=per_row(scattered)),
            prefill.but(score=per_row(scattered), layouts="bhtd bhdt bhdt bhtd", dim=64),
        )
    ]
)
