# RUN: %python %s
"""A region's %queries and %keys are its own sequence's, and dim() is the tensor's."""

import numpy as np
from attention_case import Case, Graph, Score, check
from attention_gradients import check_gradients
from elements import I32_MAX, I32_MIN
from programs import REFERENCE, run
from under_test import MAIN_TARGET

AS_EXPRESSION = "%diagonal = attn.index %i + %keys - %queries"
AS_VALUES = "%offset = attn.sub %keys, %queries\n%diagonal = attn.add %i, %offset"
BY_DIMS = "%diagonal = attn.index %i + dim(%k, 2) - dim(%q, 2)"


def counts(case, b):
    queries = np.diff(case.query_starts)[b] if case.query_starts else case.queries
    keys = np.diff(case.key_starts)[b] if case.key_starts else case.keys
    return queries, np.clip(case.lengths[b], I32_MIN, I32_MAX) if case.lengths else keys


def with_window(case, diagonal):
    """The 8 keys up to the bottom-right diagonal, with a bias that shows how far from it they are."""

    def logits(s, b, h, i, j):
        queries, keys = (case.queries, case.keys) if diagonal == BY_DIMS else counts(case, b)
        distance = i + keys - queries - j
        return np.where((distance >= 0) & (distance < 8), s - distance / 4, -np.inf)

    text = f"""{diagonal}
      %first = attn.sub %diagonal, 7
      %recent = attn.ge %j, %first
      %past = attn.le %j, %diagonal
      %shown = attn.and %recent, %past
      %distance = attn.sub %diagonal, %j
      %far = attn.cast %distance : f32
      %penalty = attn.mul %far, 0.25
      %biased = attn.sub %score, %penalty
      %logit = attn.select %shown, %biased, -inf"""
    return case.but(score=Score(text, logits))


cache = Case(3, 64, dim=16, lengths=(20, 64, 0, 2, 66, -5))
packed = Case(12, 64, dim=16, query_starts=(0, 1, 1, 12))
SHAPES = [
    cache,
    cache.but(length_type="i64", lengths=(20, 2**32 + 20, -(2**32) + 20)),
    cache.but(page=16, dynamic=True),
    packed,
    packed.but(lengths=(20, 5, 40), page=16),
    packed.but(key_starts=(0, 30, 33, 60)),
    packed.but(key_starts=(0, 30, 33, 60), lengths=(20, 3, 15)),
]
CASES = [with_window(case, how) for case in SHAPES for how in (AS_EXPRESSION, AS_VALUES)]
CASES += [with_window(case, BY_DIMS) for case in (cache.but(lengths=(60, 64)), SHAPES[-2])]
check(CASES)

for graph in map(Graph, CASES):
    graph.check(run(graph.source, graph.inputs, REFERENCE))

for case in (cache, SHAPES[-1]):
    check_gradients(with_window(case, AS_EXPRESSION), REFERENCE, MAIN_TARGET)
