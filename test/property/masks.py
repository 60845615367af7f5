# RUN: %python %s --graphs=60 --draws=4 --directory=%t
# A chunk under a strictly causal mask leaves keys that no row sees between those that rows do.
# RUN: %python %s --seed=20675 --graphs=1 --draws=2 --main-target --directory=%t
# The size of a chunk is a clipped i64.
# RUN: %python %s --seed=11118 --graphs=1 --draws=8 --main-target --directory=%t
# RUN: %if long %{ %python %s --seed=10000 --graphs=1250 --draws=8 --directory=%t %}
# RUN: %if long %{ %python %s --seed=20000 --graphs=1250 --draws=8 --directory=%t %}
"""Checks random masks against brute force: their bounds, their names, and the kernel's result."""

import argparse
import sys
from collections import Counter
from pathlib import Path

import numpy as np
from attn_library import Inputs, Module, pass_names
from c_api import Refusal
from programs import Program
from tolerances import TOLERANCE
from under_test import MAIN_TARGET, TARGETS

sys.path.append(str(Path(__file__).parent / "support"))
from masked_attention import Graph

GRAPHS_IN_A_FILE = 10


def as_flags(ranges, count):
    flags = np.zeros(count, bool)
    for begin, end in ranges:
        assert 0 <= begin <= count and 0 <= end <= count, "a bound lies outside the keys"
        flags[begin:end] = True
    return flags


def check_names(graph, function):
    if any(mask.names is None for mask in graph.masks):
        return 0
    names, lengths = function.masks(0)
    assert names == set().union(*(mask.names for mask in graph.masks)), f"named {names}"
    assert lengths == set().union(*(mask.lengths for mask in graph.masks)), f"lengths {lengths}"
    return 1


def check_bounds(graph, function, inputs, visible, is_tight):
    is_bounded = graph.keys > 1 and all(mask.is_bounded for mask in graph.masks)
    for batch, query in np.ndindex(graph.batch, graph.queries):
        ranges = function.row_keys(0, inputs, batch, query % graph.heads, query)
        maybe, certain = (as_flags(r, graph.keys) for r in ranges)
        truth, row = visible[batch, query], f"row {batch}, {query}: {ranges}"
        assert not (truth & ~maybe).any(), f"a visible key is outside the bounds of {row}"
        assert not (is_bounded and (certain & ~truth).any()), f"a hidden key is certain in {row}"
        assert not is_tight or (maybe == certain).all(), f"loose bounds in {row}"


def check_result(graph, got, want, is_undefined):
    tolerance = TOLERANCE["bf16" if graph.element == "bf16" else "f16"]
    got = np.where(is_undefined & np.isnan(got), 0, got)
    np.testing.assert_allclose(np.float64(got), want, tolerance, tolerance, equal_nan=False)


def check_draw(graph, before, after, program):
    arrays, is_moderate = graph.draw_inputs()
    elements = [element for element, _ in graph.arguments.values()]
    inputs, visible = Inputs(elements, list(arrays.values())), graph.visible(arrays)
    is_tight = all(m.is_bounded and (is_moderate or not m.may_wrap) for m in graph.masks)
    counts = Counter(draws=1, extreme=not is_moderate, kernels=bool(program))
    # With one key, or none visible, a mask may have folded away along with the whole softmax.
    if graph.keys > 1 and visible.any():
        assert after.attention_count() == 1, "not fused"
        counts["named"] += check_names(graph, after)
    if after.attention_count():
        is_tight &= graph.keys > 1 and bool(visible.any())
        check_bounds(graph, after, inputs, visible, is_tight)
        counts["tight"] += is_tight

    want = np.float64(before.interpret(inputs)[0])
    is_empty = ~visible.any(axis=2)[:, None, :, None]
    # Finite fills can overflow and then be multiplied by 0, which hides nothing and gives NaN.
    is_undefined = is_empty & np.isnan(want) & (graph.fill != "-inf")
    want = np.where(is_empty & np.isnan(want), 0, want)
    is_dirty = is_tight and after.attention_count() and (graph.fill == "-inf" or not is_empty.any())
    if is_dirty:
        unseen = ~visible.any(axis=1)[:, None, :, None]
        arrays |= {name: np.where(unseen, np.nan, arrays[name]) for name in "kv"}
        inputs = Inputs(elements, list(arrays.values()))
    # The reference cannot tell that NaN from a dirty key's, and lets a later fill hide it.
    reference = np.where(is_undefined, 0, before.interpret(inputs, as_reference=True)[0])
    check_result(graph, reference, want, is_undefined)
    check_result(graph, after.interpret(inputs)[0], want, is_undefined)
    if program:
        check_result(graph, program.run(graph.name, *arrays.values())[0], want, is_undefined)
    return counts


def check_file(seeds, options):
    graphs = [Graph(np.random.default_rng(seed), f"seed{seed}") for seed in seeds]
    text = "".join(graph.build() for graph in graphs)
    (options.directory / "graphs.ir").write_text(text)
    target = options.arch and options.arch[seeds[0] // GRAPHS_IN_A_FILE % len(options.arch)]
    program = Program(text, target) if target else None
    before = Module(text).functions()
    after = Module(text).run_passes(pass_names()).functions()
    counts = Counter(graphs=len(graphs))
    for graph, written, compiled in zip(graphs, before, after, strict=True):
        try:
            for _ in range(options.draws):
                counts += check_draw(graph, written, compiled, program)
        except (AssertionError, Refusal) as error:
            print(f"FAILED {graph.name} on {target}: {error}", flush=True)
            counts["failed"] += 1
    return counts


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0, help="of the first graph")
    parser.add_argument("--graphs", type=int, required=True)
    parser.add_argument("--draws", type=int, default=1, help="of inputs, for each graph")
    parser.add_argument("--arch", nargs="*", default=TARGETS, help="in turn; none for no kernels")
    parser.add_argument("--main-target", dest="arch", action="store_const", const=[MAIN_TARGET])
    parser.add_argument("--directory", type=Path, required=True, help="for the last graphs")
    options = parser.parse_args()
    options.directory.mkdir(exist_ok=True)
    np.seterr(over="ignore")
    seeds, counts = range(options.seed, options.seed + options.graphs), Counter()
    for start in range(0, len(seeds), GRAPHS_IN_A_FILE):
        counts += check_file(seeds[start : start + GRAPHS_IN_A_FILE], options)
        if start % 100 == 0 or start + GRAPHS_IN_A_FILE >= len(seeds):
            print(dict(counts), flush=True)
    sys.exit(bool(counts["failed"]))


main()
