# RUN: %python %s
"""--schedule changes the kernel and never its answer."""

from attention_case import Case, Graph, Score, check, failures_of
from c_api import refuses
from programs import attn_opt
from under_test import MAIN_TARGET, if_tested

prefill = Case(150, 270, heads=1, dim=32, mask="b:140,0,3", lengths=(261,))
decode = Case(3, 700, heads=4, dim=32, mask="b:600,0", lengths=(690,), page=4)
SCHEDULES = [
    "matrix=16,waves=1,tile=16",
    "waves=16,tile=128,step=128",
    "matrix=32,waves=2,stages=1,skew=1",
    "stages=2,skew=0,lead=0,direct=0",
    "tile=128,step=16,skew=0,lead=32",
    "tile=32,stages=2,skew=1,direct=1",
    "occupancy=16",  # so few registers that it spills
    "occupancy=1,tile=128,step=64,skew=1",
    "waves=8,stages=1,direct=1",
    "stack=2,waves=2",
    "park=1",
    "park=2,stages=1,late=1",
    "stages=2,pairs=0,afresh=1",
    "stages=1,pairs=1,tile=32,skew=1",
    "park=1,stack=2,tile=32",
    "stack=2,matrix=16,stages=2,skew=1",
]
check(*((f"--schedule={schedule}", [[prefill, decode]]) for schedule in SCHEDULES))

# With two rows to a lane, each has its own bounds, head, sink, score function and holes.
ALIBI = Score(
    "%far = attn.index %i + %h - %j\n%wide = attn.cast %far : f32\n%slope = attn.mul %wide, 0.01\n"
    "%logit = attn.sub %score, %slope",
    lambda s, b, h, i, j: s - 0.01 * (i + h - j),
)
STACKED = [
    prefill.but(heads=3, sinks=True, score=ALIBI),
    prefill.but(element="f32", mask="t:9,4"),
    prefill.but(lengths=(), query_starts=(3, 70, 141), key_starts=(0, 200, 260), element="bf16"),
]
check(("--schedule=stack=2", STACKED * 3))

# LLVM 22 compiles this wrongly when it may use more than 256 registers.
roomy = Case(5, 767, "f32", batch=3, kv_heads=2, dim=136, mask="b:255,0", dynamic=True).but(
    layouts="bhtd hbdt bhtd>2 bhdt"
)
flag = "--schedule=occupancy=1,tile=16,step=16,waves=8,stages=1,skew=0,lead=0"
for target in if_tested("gfx1250"):
    assert failures_of([roomy], target, [flag]) == []


def explanation(case, target, flag):
    return attn_opt(Graph(case).source, "--explain", f"--arch={target}", flag).decode()


assert "waves=2,tile=128" in explanation(prefill, MAIN_TARGET, "--schedule=tile=128,waves=2")

# What does not fit in LDS shrinks: first the tile, then the stages, then the skew.
wide, greedy = prefill.but(dim=256), "--schedule=tile=128,step=128,stages=2,skew=1"
wider = wide.but(element="f32")
for target in if_tested("gfx942"):
    assert "tile=32,step=32,stages=2" in explanation(wide, target, greedy)
    assert "tile=32,step=32,stages=1" in explanation(wider, target, greedy)
check((greedy, [wide, wider]))

text = Graph(prefill).source
for graph, schedule, message in [
    (text, "waves=3", "waves must be a power of two from 1 to 16"),
    (text, "waves=", "waves must be"),
    (text, "tiles=32", "expected NAME=NUMBER"),
]:
    refuses(message, attn_opt, graph, "--emit=plan", f"--schedule={schedule}")
