# REQUIRES: corpus
# RUN: %python %s %corpus
"""Outside graphs: cases with recorded results, and rocMLIR's tests against the interpreter."""

import sys
from pathlib import Path

import numpy as np
from programs import Program, attn_run, plans
from tolerances import TOLERANCE, assert_close
from under_test import deal

BOTH = ["kv_cache", "sliding_window"]
# The masks, and whether each distinct sequence length is clipped.
CLASSIFICATION = {
    "causal_table": (["causal"], []),
    "kv_cache_stale": (["kv_cache"], [False]),
    "window_inside_cache": (BOTH, [True]),
    "cache_inside_window": (BOTH, [True]),
    "window_alone": (["sliding_window"], [True]),
    "clips_differ": (BOTH, [True, True]),
    "lengths_differ": (BOTH, [False, False]),
    "length_is_float": (["kv_cache"], [False]),
}
# These take their softmax over the queries.
NOT_ATTENTION = {"softmax_over_queries", "self_attention"}


def arrays(folder, prefix):
    return [np.load(path) for path in sorted(folder.glob(f"{prefix}*.npy"))]


def check_fusion(text):
    functions = plans(text)
    for name, plan in functions.items():
        assert len(plan.get("attention", [])) == (name not in NOT_ATTENTION), name
    return functions


corpus = Path(sys.argv[1])
cases = sorted(path.parent for path in corpus.glob("cases/*/graph.mlir"))
assert set(CLASSIFICATION) <= {case.name for case in cases}
for case in cases:
    plan = check_fusion((case / "graph.mlir").read_text())[case.name]
    if case.name in CLASSIFICATION:
        (attention,) = plan["attention"]
        found = sorted(attention["masks"]), ["clip" in n for n in attention.get("seq_lens", [])]
        assert found == CLASSIFICATION[case.name], f"{case.name}: {attention}"

for target, own in deal(cases, lambda folder: folder.name):
    program = Program("".join((case / "graph.mlir").read_text() for case in own), target)
    for case in own:
        results = program.run(case.name, *arrays(case, "in"))
        for got, want in zip(results, arrays(case, "out"), strict=True):
            assert_close(got, want, TOLERANCE["f16"], f"{case.name} on {target}")

files = sorted(path for path in corpus.glob("rocmlir/*.mlir") if "paged" not in path.name)
assert files
for target, own in deal(files, lambda path: path.name):
    for path in own:
        check_fusion(path.read_text())
        # This one rounds scores to integers, so the least error may change its result.
        flags = [] if "int-mask" in path.name else ["--check"]
        attn_run(path.read_text(), *flags, target=target)
