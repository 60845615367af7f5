# RUN: %python %s
"""Keys split over workgroups: any number of splits, idle ones, and speculative tokens."""

from attention_case import Case, check

lengths = (0, 1, 255, 511, 512, 513, 767, 1025, 1300)
decode = Case(1, 1300, heads=4, dim=16, lengths=lengths, mask="b", sinks=True)
speculative = decode.but(queries=5, heads=6, kv_heads=2, lengths=(3, 515, 1299), mask="b:800,0")
check(
    [decode, speculative, decode.but(element="f32", dim=8, value_dim=21, lse=False)],
    ("--split-kv=1", [decode, speculative]),
    ("--split-kv=2", [decode.but(element="bf16"), Case(300, 700, heads=1, dim=16, mask="b")]),
    ("--split-kv=3", [speculative, decode.but(mask="b:300,0,500", layouts="bhtd bhdt bhdt bthd")]),
    ("--split-kv=7", [decode.but(sinks=False), decode.but(keys=100, lengths=(0, 99))]),
    ("--split-kv=1024", [decode.but(lengths=(1299,), heads=1)]),
    # More splits than one round of the merge takes.
    [Case(1, 34000, heads=1, dim=8, sinks=True), Case(1, 17000, heads=2, dim=4, element="f32")],
    ("--num-cu=1", [decode]),
)
