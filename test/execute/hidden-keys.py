# RUN: %python %s
"""Keys hold NaN where a condition that has no bounds hides them from every row."""

import numpy as np
from attention_case import Case, Graph, Score, check, softmax_times
from attention_gradients import check_gradients
from elements import I32_MIN, normal
from programs import REFERENCE, run
from tolerances import assert_close
from under_test import MAIN_TARGET, deal

random = np.random.default_rng(3)


def flags(place, where, *shape, before="%capped = attn.add %score, 0.0", bend=lambda s: s):
    """A third of the keys are hidden from all, and the rest from some."""
    keep = (random.random(shape) < 0.7) & (random.random(shape[-1]) < 0.7)
    text = f"{before}\n%logit = attn.select %keep[{place}], %capped, -inf"
    return Score(
        text,
        lambda s, b, h, i, j, keep: np.where(where(keep, b, h, i, j), bend(s), -np.inf),
        {"keep": ("i1", keep)},
    )


def padding(keys):
    return flags("%b, %j", lambda keep, b, h, i, j: keep[b, j], 2, keys)


def table(keys, **changes):
    return flags("%h, %i, %j", lambda keep, b, h, i, j: keep[h, i, j], 2, 70, keys, **changes)


DILATED = Score(
    """%odd = attn.and %j, 1
    %hidden = attn.ne %odd, 0
    %masked = attn.select %hidden, -inf, %score
    %logit = attn.mul %masked, 1.0""",
    lambda s, b, h, i, j: np.where(j % 2, -np.inf, s),
)
# The difference wraps, so the bound's guard fails.
WRAPPING = Score(
    """%twice = attn.mul %j, 2
    %distance = attn.sub %n[%b], %twice
    %shown = attn.gt %distance, 0
    %logit = attn.select %shown, %score, -inf""",
    lambda s, b, h, i, j, n: np.where((n[b] - 2 * j).astype("i4") > 0, s, -np.inf),
    {"n": ("i32", [I32_MIN + 41, 90])},
)
UNDER_A_FILL = Score(
    """%short = attn.lt %j, %n[%b]
    %filled = attn.select %short, %score, -30000.0
    %logit = attn.select %keep[%j], %filled, -inf""",
    lambda s, b, h, i, j, n, keep: np.where((j < n[b]) & keep[j], s, -np.inf),
    {"n": ("i32", [700, 90]), "keep": ("i1", np.arange(900) % 500 < 70)},
)
CAP = {"before": "%capped = attn.tanh %score", "bend": np.tanh}

decode = Case(1, 900, batch=2, heads=4, dim=16)
prefill = Case(70, 150, batch=2, dim=16)
CASES = [
    decode.but(score=padding(900)),
    decode.but(score=DILATED, queries=3, mask="b:400,0,2", sinks=True, element="bf16"),
    decode.but(score=UNDER_A_FILL),
    prefill.but(score=padding(150), mask="b", dim=128),
    prefill.but(score=table(150, **CAP), element="f32"),
    prefill.but(score=table(150), layouts="bhtd bhdt bhdt bhtd", keys=144, dim=64),
    prefill.but(score=WRAPPING),
    prefill.but(score=DILATED, query_starts=(0, 9, 70), key_starts=(1, 80, 150)),
]
check(CASES)
for graph in map(Graph, CASES):
    graph.check(run(graph.source, graph.inputs, REFERENCE))

GRADIENTS = [
    (prefill.but(score=padding(150), mask="b"), lambda logits: 1),
    (prefill.but(score=table(150, **CAP)), lambda logits: 1 - logits**2),
    (prefill.but(score=WRAPPING), lambda logits: 1),
]
for case, slope in GRADIENTS:
    check_gradients(case, REFERENCE, MAIN_TARGET, slope=slope)
for target, own in deal(GRADIENTS, lambda pair: repr(pair[0])):
    for case, slope in own:
        check_gradients(case, target, flags=["--deterministic"], slope=slope)

GATHERED = """func.func @f(%q: tensor<1x4x1x16xf32>, %k: tensor<9xPAGEx16xf32>,
    %v: tensor<9xPAGEx16xf32>, %table: tensor<6xi32>) {
  %keys = attn.view %k [1, 1, 6 * PAGE, 16] (%b, %h, %j, %d) -> [%table[%j / PAGE], %j % PAGE, %d]
  %values = attn.view %v [1, 1, 6 * PAGE, 16] (%b, %h, %j, %d) -> [%table[%j / PAGE], %j % PAGE, %d]
  %o = attn.attention %q, %keys, %values {scale = 0.25} (%s, %b, %h, %i, %j) {
    %present = attn.ge %table[%j / PAGE], 0
    %logit = attn.select %present, %s, -inf
    attn.yield %logit
  }
  return %o
}"""


def check_gathered(page):
    """An entry of -1 stands for the first page, which holds anything. A NaN that is seen stays."""
    pages = np.array([3, -1, 8, 1, -1, -1], "i4")
    q = normal(random, "f32", 1, 4, 1, 16).astype("f4")
    k, v = normal(random, "f32", 2, 9, page, 16).astype("f4")
    k[0], v[0, :, ::2], v[0, :, 1::2] = np.nan, np.nan, np.inf
    v[8, 0, 5] = np.nan
    keys, values = (x[pages[pages >= 0]].reshape(-1, 16) for x in (k, v))
    want, _ = softmax_times(q @ keys.T / 4, values)
    assert np.isnan(want).sum() == 4
    for target in REFERENCE, MAIN_TARGET:
        text = GATHERED.replace("PAGE", str(page))
        assert_close(run(text, [q, k, v, pages], target)[0], want, 1e-4, target)


check_gathered(1)
check_gathered(16)
