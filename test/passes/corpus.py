# REQUIRES: corpus
# RUN: %python %s %corpus
"""Every attention of the corpus fuses, keeps its meaning, and is classified as it should be."""

import sys
from pathlib import Path

from attn_library import Module, pass_names
from check_passes import check

CACHE, WINDOW = "kv_cache", "sliding_window"
CLASSIFIED = {
    "causal_table": ({"causal"}, set()),
    "kv_cache_stale": ({CACHE}, {(3, None)}),
    "window_inside_cache": ({CACHE, WINDOW}, {(3, (20, 120))}),
    "cache_inside_window": ({CACHE, WINDOW}, {(3, (20, 120))}),
    "window_alone": ({WINDOW}, {(3, (20, 120))}),
    "clips_differ": ({CACHE, WINDOW}, {(3, (20, 140)), (3, (40, 100))}),
    "lengths_differ": ({CACHE, WINDOW}, {(3, None), (4, None)}),
    "length_is_float": ({CACHE}, {(3, None)}),
    "weak_fill": (set(), set()),
    "sliding_window_no_kvcache": ({WINDOW}, {(0, (4, 4))}),
    "not_sliding_window_wrong_operand": ({CACHE}, {(0, (4, 4))}),
    "attention_three_mask": ({"causal", CACHE, WINDOW}, {(0, None), (4, None)}),
    "mlir_attention_ragged_mask_not_causal": (set(), set()),
}
NO_ATTENTION = {"softmax_over_queries", "self_attention"}

for path in sorted(Path(sys.argv[1]).rglob("*.mlir")):
    text = path.read_text()
    if "tosa.custom" in text:
        continue
    print(path, flush=True)
    check(text, draws=1)
    for function in Module(text).run_passes(pass_names()).functions():
        assert function.attention_count() == (function.name not in NO_ATTENTION), function.name
        if function.name in CLASSIFIED:
            assert function.masks(0) == CLASSIFIED.pop(function.name), function.name
assert not CLASSIFIED
