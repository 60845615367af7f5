# RUN: %python %s %if long %{ --files=200 %} %else %{ --files=8 %}
"""Draws every feature, target and schedule at random, so that they meet in unplanned ways."""

import argparse
import random

from attention_case import Case, failures_of
from elements import I32_MAX, I32_MIN
from under_test import TARGETS

CASES_IN_A_FILE = 3
SCHEDULE = {
    "matrix": [16, 32],
    "waves": [1, 2, 4, 8, 16],
    "tile": [16, 32, 64, 128],
    "step": [16, 32, 64, 128],
    "stages": [1, 2],
    "skew": [0, 1],
    "direct": [0, 1],
    "occupancy": [1, 2, 4],
    "lead": [0, 1, 8],
}


def near_an_edge(draw, most):
    edge = draw.choice([n for n in (2, 16, 32, 64, 128, 256, 512, 768) if n <= most])
    return draw.choice([edge - 1, edge, edge + 1, draw.randint(1, most)])


def draw_mask(draw):
    left, right = (draw.choice([-1, 0, draw.randint(1, 40), near_an_edge(draw, 600)]) for _ in "lr")
    corner, sinks = draw.choice("tbb"), draw.choice([1, 4, near_an_edge(draw, 300)])
    forms = ["0", corner, f"{corner}:{left},{right}", f"{corner}:{left},0", f"x{corner}:{left}"]
    return draw.choice(forms + [f"{corner}:{max(left, 0)},{right},{sinks}"])


def draw_layout(draw, dynamic, is_paged=False):
    axes = draw.choice(["bhtd", "bhtd", "bthd", "bhdt"] + ["tbhd", "hbdt"] * (not is_paged))
    fixed = [] if dynamic else [f"+{draw.choice([1, 2, 4, 8])}"]
    return axes + draw.choice(["", "", "", "?", f">{draw.choice([1, 2, 4, 8])}"] + fixed)


def draw_starts(draw, sequences, total):
    starts = sorted(
        draw.choice([0, total, *draw.choices(range(total + 1), k=4)]) for _ in sequences
    )
    return (0, *starts[1:], total) if draw.random() < 0.7 else (*starts, max(starts[-1], total - 3))


def draw_case(draw):
    def maybe(share):
        return draw.random() < share

    def head_dim():
        return draw.choice([8, 16, 32, 64, 128, 8 * draw.randint(1, 32), near_an_edge(draw, 100)])

    kv_heads, sequences = draw.randint(1, 2), range(draw.randint(1, 3))
    is_decode = maybe(0.5)
    case = Case(
        queries=draw.choice([1, 1, 2, 5]) if is_decode else near_an_edge(draw, 200),
        keys=near_an_edge(draw, 1100 if is_decode or maybe(0.1) else 270),
        element=draw.choice(["f16", "f16", "bf16", "f32"]),
        batch=len(sequences),
        heads=kv_heads * draw.choice([1, 2, 3, 8] if is_decode else [1, 1, 2, 3]),
        kv_heads=kv_heads,
        dim=head_dim(),
        value_dim=head_dim() if maybe(0.3) else 0,
        mask=draw_mask(draw),
        sinks=maybe(0.3),
        lse=maybe(0.8),
        dynamic=maybe(0.3),
    )
    if maybe(0.3):
        case.page = draw.choice([1, 2, 5, 8, 16, 24, 64, 256])
        case.keys = -(-case.keys // case.page) * case.page
    if maybe(0.3):
        case.query_starts = draw_starts(draw, sequences, case.queries)
        if not case.page and maybe(0.7):
            case.key_starts = draw_starts(draw, sequences, case.keys)
    if maybe(0.5):
        odd = [0, 1, case.keys, case.keys + 7, I32_MIN, I32_MAX]
        usual = draw.choices(range(case.keys + 1), k=12)
        case.lengths = tuple(draw.choices(odd + usual, k=case.batch))
    layouts = [draw_layout(draw, case.dynamic, case.page and name != "q") for name in "qkv"]
    if case.page and case.dim % 8 == 0 and maybe(0.3):
        layouts[1:] = "bhdtx", "bhdt"
    case.layouts = " ".join([*layouts, draw.choice(["bhtd", "bthd", "bhdt"])])
    return case


def draw_flags(draw):
    flags = [f"--split-kv={draw.choice([1, 2, 3, 20])}"] * (draw.random() < 0.3)
    names = draw.sample(sorted(SCHEDULE), draw.choice([0, 0, 1, 3, 5]))
    schedule = ",".join(f"{name}={draw.choice(SCHEDULE[name])}" for name in names)
    return flags + [f"--schedule={schedule}"] * bool(names)


parser = argparse.ArgumentParser()
parser.add_argument("--files", type=int)
parser.add_argument("--first", type=int, default=0)
options = parser.parse_args()
wrong = refused = 0
for seed in range(options.first, options.first + options.files):
    draw = random.Random(seed)
    flags, cases = draw_flags(draw), [draw_case(draw) for _ in range(CASES_IN_A_FILE)]
    for failure in failures_of(cases, TARGETS[seed % len(TARGETS)], flags):
        if "this schedule needs" in failure and any("schedule" in flag for flag in flags):
            refused += 1
        else:
            wrong += 1
            print(f"--first={seed}: {failure}", flush=True)
total = options.files * CASES_IN_A_FILE
print(f"{total} cases: {wrong} wrong, and {refused} whose schedule does not fit LDS")
assert not wrong and refused < total / 4
