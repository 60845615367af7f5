"""Each kind of kernel, over several tiles with ragged ends, and small enough to be instrumented."""

from attention_case import Case, check
from gradient_cases import GRAPHS
from programs import run
from under_test import TARGETS

prefill = Case(150, 530, "bf16", dim=128, mask="b")
decode = Case(1, 700, heads=4, dim=128, lengths=(0, 513, 700), sinks=True)
paged = {"keys": 528, "page": 16, "layouts": "bthd bthd bthd bthd", "lengths": (301,)}
check(
    [
        prefill,
        prefill.but(dim=64, mask="b:140,0,3", lengths=(401,), layouts="bhtd? bthd? bthd? bhtd"),
        prefill.but(dim=256, queries=70, mask="0", dynamic=True),
        prefill.but(query_starts=(3, 70, 141), key_starts=(0, 200, 460)),
        prefill.but(**paged),
        prefill.but(element="f32", dim=20, keys=150),
        decode.but(**paged),
    ],
    ("--split-kv=3", [decode]),
)
for target in TARGETS:
    for name, flags in ("dirty_cache", []), ("group", []), ("dropout", ["--deterministic"]):
        graph = GRAPHS[name]
        run(graph.source, graph.backward_inputs, target, graph.backward_flags + flags)
