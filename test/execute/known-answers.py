# RUN: %python %s
"""Small inputs of the kinds that have broken other attention kernels, with answers worked on paper.

Unless a case says otherwise, Q is 0 and V[j] is j, so a row gives the mean index of its keys.
"""

from math import inf, log, nan

import numpy as np
from elements import tensor
from programs import Program
from tolerances import assert_close
from under_test import deal

LOWEST = float(np.finfo("f4").min)
UNFUSED = """
  %keys = attn.transpose %k [0, 1, 3, 2]
  %score = attn.matmul %q, %keys
  %i = attn.iota [dim(%q, 2), 1] {{axis = 0}}
  %j = attn.iota [dim(%k, 2)]
  {lines}
  %weights = attn.softmax %logit
  %out = attn.matmul %weights, %v"""


class Known:
    """`body` is the options of an attn.attention, or lines that turn %score into %logit."""

    def __init__(
        self, queries, keys, body, want, lse=None, element="f16", dim=4, flags="", **inputs
    ):
        self.body, self.want, self.lse, self.flags, self.element = body, want, lse, flags, element
        self.q = np.full((1, 1, queries, dim), inputs.pop("q", 0.0))
        self.k, self.v = (
            np.broadcast_to(np.reshape(inputs.pop(name, default), (-1, 1)), (1, 1, keys, dim))
            for name, default in (("k", 1.0), ("v", np.arange(keys)))
        )
        self.extras = inputs

    def text(self, name):
        inputs = {n: (self.element, getattr(self, n)) for n in "qkv"} | self.extras
        arguments = ", ".join(f"%{n}: {tensor(e, *np.shape(x))}" for n, (e, x) in inputs.items())
        results = "%out" if self.lse is None else "%out, %lse"
        if "%logit" in self.body:
            lines = UNFUSED.format(lines=self.body.replace("; ", "\n"))
        else:
            lines = f"{results} = attn.attention %q, %k, %v {{{self.body}}}"
        return f"func.func @{name}({arguments}) {{\n{lines}\nreturn {results}\n}}\n"


def keep(predicate):
    return f"{predicate}; %logit = attn.select %keep, %score, -inf"


def ints(*values):
    return "i32", values


CACHE = keep("%keep = attn.lt %j, %n")
TWO_LENGTHS = (
    "%x = attn.le %j, %a; %low = attn.sub %b, 2; %y = attn.ge %j, %low; %keep = attn.and %x, %y"
)
CASES = {
    "masked_row": Known(1, 1, keep("%keep = attn.cast %m : i1"), [0], None, "bf16", 2, v=7, m=ints(0)),
    "lowest_is_not_infinite": Known(
        3, 3, "%logit = attn.add %score, %bias", [1, 2, 0], None, "f32", q=1, k=[1, 2, 3],
        bias=("f32", [[LOWEST] * 3, [LOWEST, LOWEST, 0], [0, LOWEST, LOWEST]]),
    ),
    "empty_splits": Known(1, 256, CACHE, [0.5], flags="--split-kv=4", n=ints(2)),
    "length_in_first_split": Known(1, 1024, CACHE, [49.5], flags="--split-kv=2", n=ints(100)),
    "sequences_without_keys": Known(
        6, 4, "query_starts = %a, key_starts = %b", [0, 0.5, 0.5, 0, 2.5, 2.5],
        [-inf, log(2), log(2)] * 2, dim=68, a=ints(0, 1, 3, 4, 6), b=ints(0, 0, 2, 2, 4),
    ),
    "nan_in_unused_v": Known(1, 4, CACHE, [1], k=[1, 1, 1, nan], v=[0, 1, 2, nan], n=ints(3)),
    "nan_in_masked_k": Known(
        2, 2, keep("%keep = attn.cast %m : i1"), [5, 5], q=1, k=[1, nan], v=[5, 6], m=ints(1, 0)
    ),
    "window_counts_its_own_token": Known(4, 4, 'mask = "t:1,0"', [0, 0.5, 1.5, 2.5]),
    "causal_ends_at_the_length": Known(2, 8, 'mask = "b", key_lengths = %n', [1.5, 2], n=ints(5)),
    "sink_tokens_hide_the_future": Known(6, 6, 'mask = "t:1,0,3"', [0, 0.5, 1, 1.5, 2, 2.4]),
    "sink_logit_counts_once": Known(
        1, 512, 'mask = "b:0,0", sinks = %s', [0.5], [log(2)], flags="--split-kv=4", v=1, s=("f32", [0])
    ),
    "sink_logit_in_four_working_splits": Known(
        1, 1024, "sinks = %s", [0.5], [log(2048)], flags="--split-kv=4", v=1, s=("f32", [log(1024)])
    ),
    # The second key's logit is 64 / 8 / 32 * sqrt(8).
    "scale_is_the_graphs": Known(
        1, 2, f"%logit = attn.div %score, {8**-0.5}", [1 / (1 + np.exp(-(8**0.5) / 4))], dim=64,
        q=1 / 8, k=[0, 1 / 32],
    ),
    "window_has_its_own_length": Known(1, 8, keep(TWO_LENGTHS), [3], a=ints(5), b=ints(3)),
    "one_use_is_clipped": Known(
        1, 8, keep(f"%b = attn.min %a, 3; {TWO_LENGTHS}"), [3], a=ints(5)
    ),
    "last_query_bounds_the_loop": Known(
        64, 64, keep("%keep = attn.le %j, %i"), np.arange(64) / 2, flags="--schedule=tile=16"
    ),
    "scores_pass_f16": Known(2, 5, "%logit = attn.mul %score, 0.125", [2, 2], dim=64, q=40, k=40),
    "wide_length": Known(
        1, 300, keep("%wide = attn.cast %j : i64; %keep = attn.lt %wide, %n"), [4], n=("i64", [9]),
        v=[*range(9), *[nan] * 291],
    ),
}  # fmt: skip

for target, names in deal(CASES):
    for flags in {CASES[name].flags for name in names}:
        cases = {name: CASES[name] for name in names if CASES[name].flags == flags}
        program = Program("".join(c.text(name) for name, c in cases.items()), target, flags.split())
        for name, case in cases.items():
            extras = [values for _, values in case.extras.values()]
            results = program.run(name, case.q, case.k, case.v, *extras)
            for got, want in zip(results, (case.want, case.lse)):
                want = np.broadcast_to(np.reshape(want, (-1, 1)), got.shape)
                assert_close(got, want, 1e-3, f"{name} on {target}")
