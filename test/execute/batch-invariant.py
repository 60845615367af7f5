# RUN: %python %s
"""With --batch-invariant a token has the same bits in a prefill chunk and in a decode step, alone
and among others, split or not. Without the flag it does not, so the comparison can fail."""

from functools import cache

import numpy as np
from attention_case import Case, GraphText, Score
from elements import normal, rounded
from programs import Program, run
from tolerances import assert_close
from under_test import MAIN_TARGET, TARGETS, deal_in_turn

KEYS, END, CHUNK = 1600, 1570, 40  # the chunk passes from the third segment into the fourth
FIRST = END - CHUNK
HAS_WAVE_GROUPS = "sm_90a" in TARGETS  # they take a chunk at head dims above 32
program_of = cache(Program)


def subject(case):
    """One sequence's Q for the chunk, its K and V, and the sinks. Wide logits move the maximum."""
    random = np.random.default_rng(1)
    q, k, v = (normal(random, case.operand_element, *shape)[0] for shape in case.shapes())
    return rounded(case.operand_element, 5 * q), k, v, 2 * normal(random, "f32", case.heads) + 8


def step(case, target, flags, *sequences):
    """Runs sequences that are each (first token, end, is the subject's). Returns the bits of the
    subject's tokens, by position."""
    own_q, own_k, own_v, sinks = subject(case)
    counts = [end - first for first, end, _ in sequences]
    is_packed = len(set(counts)) > 1
    starts = tuple(np.cumsum([0, *counts]).tolist())
    case = case.but(
        queries=starts[-1] if is_packed else counts[0],
        query_starts=starts if is_packed else (),
        lengths=tuple(end for _, end, _ in sequences),
    )
    random = np.random.default_rng(len(sequences))
    q, k, v = (normal(random, case.operand_element, *shape) for shape in case.shapes())
    places = {b: rows for b, rows, _ in case.sequences() if sequences[b][2]}
    for b, rows in places.items():
        first, end, _ = sequences[b]
        q[rows], k[b], v[b] = own_q[:, first - FIRST : end - FIRST], own_k, own_v
    if case.is_latent:
        v = k[..., : v.shape[3]]
    want = case.solve(q, k, v, sinks[:, None, None] if case.sinks else -np.inf)
    graph = GraphText(case, q, k, v, sinks, random)
    got = program_of(graph.source, target, flags).run(None, *graph.inputs)
    for result, right, tolerance in zip(got, want, case.tolerances()):
        assert_close(result, right, tolerance, f"{target} {flags} {case}")
    return [
        (sequences[b][0] + n, [result[rows][:, n].tobytes() for result in got])
        for b, rows in places.items()
        for n in range(counts[b])
    ]


def differences(case, target, flags):
    def attend(more_flags, *sequences, **changes):
        return step(case.but(**changes), target, (*flags, *more_flags), *sequences)

    want = dict(attend(["--split-kv=1"], (FIRST, END, True)))
    decodes = [(p, p + 1, True) for p in (FIRST, 1535, 1536, END - 1)]
    mixed = (7, 8, False), decodes[3], (FIRST + 3, END - 1, True), (1590, 1593, False)
    others = {
        "decodes": attend(["--num-cu=6"], *decodes, (600, 601, False)),
        "few splits": attend(["--split-kv=2"], (END - 3, END, True)),
        "mixed": attend(["--num-cu=32"], *mixed, dynamic=True, page=16),
    }
    if HAS_WAVE_GROUPS:
        others["split chunk"] = attend(["--split-kv=3"], (FIRST, END, True))
    return {
        name: [position for position, bits in tokens if bits != want[position]]
        for name, tokens in others.items()
    }


def capped_bias(s, b, h, i, j, slopes):
    return 20 * np.tanh(s / 20) + slopes[h] * j


CAPPED_BIAS = Score(
    """%small = attn.div %score, 20.0
    %bounded = attn.tanh %small
    %capped = attn.mul %bounded, 20.0
    %position = attn.cast %j : f32
    %bias = attn.mul %position, %slopes[%h]
    %logit = attn.add %capped, %bias""",
    capped_bias,
    {"slopes": ("f32", np.float32([0.011, 0.0003]))},
)


def gaps(fill):
    return Score(
        f"%logit = attn.select %kept[%j], %score, {fill}",
        lambda s, b, h, i, j, kept: np.where(kept[j], s, fill),
        {"kept": ("i1", (np.arange(KEYS) - 400) % 1100 >= 650)},
    )


base = Case(CHUNK, KEYS, mask="b", dim=64 if HAS_WAVE_GROUPS else 32)
CASES = [
    base.but(sinks=True),
    base.but(dim=128, element="bf16"),
    base.but(mask="b:1020,0,500"),  # for some tokens, the two ranges meet in one step
    base.but(score=CAPPED_BIAS),
    base.but(score=gaps(-30000.0), sinks=True),
    base.but(mask="b:700,0", element="f32", dim=16),
    base.but(dim=288, value_dim=256, is_latent=True, mask="b:600,0"),
    base.but(mask="b:40,0,4", element="bf16"),
    base.but(score=gaps(-np.inf)),
    base.but(stored="f8E4M3FNUZ"),
    base.but(stored="f8E4M3FN", is_widened=True, element="bf16"),
]
if HAS_WAVE_GROUPS:
    CASES += [base.but(dim=32), base.but(dim=200, value_dim=256), base.but(mask="b:700,0", dim=72)]
for target, cases in deal_in_turn(CASES):
    for case in cases:
        found = differences(case, target, ["--batch-invariant"])
        assert not any(found.values()), f"{target} {case}: these tokens differ: {found}"
assert all(differences(base, MAIN_TARGET, []).values())

# So many sequences have their deal listed by a launch of its own.
crowd = [(FIRST, FIRST + 1, True)] + [(0, 1, False)] * 16
narrow = base.but(dim=8, keys=1536)
alone, listed = (
    step(narrow, MAIN_TARGET, ("--batch-invariant", "--num-cu=2"), *x) for x in (crowd[:1], crowd)
)
assert alone == listed

PROJECTION = """func.func @f(%x: tensor<?x256xf16>, %w: tensor<256x96xf16>) {
  %y = attn.matmul %x, %w : f32
  return %y
}"""
x, w = normal(np.random.default_rng(2), "f16", 2, 256, 256)
for flags in ["--batch-invariant"], []:
    few, many = (run(PROJECTION, [x[:n], w[:, :96]], flags=flags)[0] for n in (3, 70))
    assert np.array_equal(few, many[:3]) == bool(flags)
