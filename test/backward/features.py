# RUN: %python %s
"""The kernels agree with the interpreter, as closely as attn-run's --check asks."""

import numpy as np
from gradient_cases import GRAPHS
from programs import attn_run
from under_test import IS_LONG, MAIN_TARGET, deal, targets_for

DETERMINISTIC = ["sink_tokens", "f32", "shared_bias", "dropout"]
ALSO_ON_THE_MAIN_TARGET = ["dirty_cache", "group", "dropout", "window"]


def check(name, target, *flags):
    print(name, target, *flags, flush=True)
    graph = GRAPHS[name]
    for result in attn_run(
        graph.source,
        "--check",
        *graph.backward_flags,
        *flags,
        target=target,
        inputs=graph.backward_inputs,
        result_count=len(graph.differentiated),
    ):
        assert np.isfinite(result).all()
        assert np.any(result)


for target, names in deal(GRAPHS):
    for name in names:
        check(name, target)
        if name in ALSO_ON_THE_MAIN_TARGET and target != MAIN_TARGET and not IS_LONG:
            check(name, MAIN_TARGET)
for name in GRAPHS if IS_LONG else DETERMINISTIC:
    for target in targets_for(name):
        check(name, target, "--deterministic")
