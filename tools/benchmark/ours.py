"""attn-opt's side of a row: the attention as a plain tensor graph, compiled with default flags.

As a program, it measures that side alone, which needs no Triton.
"""

import argparse
import shutil
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

from cache import ROOT
from cases import GAP_OF_RUNNER, ROW_GAP, SOFT_CAP, Case, rows
from measure import Failure, Process, Run, Setup, problem_for, run_code, whole_process


def mask_lines(case: Case) -> list[str]:
    """From %logits to %weights."""
    visible = {
        "full": [],
        "causal": ["%visible = attn.le %j, %i"],
        "window": [
            f"%edge = attn.sub %i, {case.window}",
            "%past = attn.le %j, %i",
            "%recent = attn.gt %j, %edge",
            "%visible = attn.and %past, %recent",
        ],
        "cache": [
            "%lengths = attn.reshape %length [?, 1, 1, 1, 1]",
            "%visible = attn.lt %j, %lengths",
        ],
    }[case.mask]
    if not visible:
        return ["%weights = attn.softmax %logits"]
    masked = "%masked = attn.select %visible, %logits, -inf"
    return [*visible, masked, "%weights = attn.softmax %masked"]


def score_lines(case: Case) -> list[str]:
    """From %products to %logits."""
    return {
        "plain": [f"%logits = attn.mul %products, {case.scale}"],
        "softcap": [
            f"%scores = attn.mul %products, {case.scale}",
            f"%shrunk = attn.div %scores, {SOFT_CAP}",
            "%bounded = attn.tanh %shrunk",
            f"%logits = attn.mul %bounded, {SOFT_CAP}",
        ],
        "alibi": [
            f"%scores = attn.mul %products, {case.scale}",
            "%steps = attn.sub %j, %i",
            "%distance = attn.cast %steps : f32",
            f"%slope = attn.reshape %slopes [{case.kv_heads}, {case.heads // case.kv_heads}, 1, 1]",
            "%bias = attn.mul %distance, %slope",
            "%logits = attn.add %scores, %bias",
        ],
    }[case.score]


def parameters(case: Case) -> dict[str, str]:
    """What a model fixes is constant. The batch, the lengths and the strides come at run time."""

    def tensor(heads: int, length: str) -> str:
        width = case.dim + ROW_GAP - GAP_OF_RUNNER
        return f"tensor<?x{heads}x{length}x{width}x{case.dtype}, strided<[?, ?, ?, 1]>>"

    kv = tensor(case.kv_heads, "?")
    types = {"q": tensor(case.heads, "1" if case.is_decode else "?"), "k": kv, "v": kv}
    if case.score == "alibi":
        types["slopes"] = f"tensor<{case.heads}xf32>"
    if case.is_decode:
        types["length"] = "tensor<?xi32>"
    return types


def view_lines(case: Case, name: str, group: int) -> list[str]:
    """From an input to [batch, KV head, group, row, dim]."""
    batch, inner = f"dim(%{name}, 0)", f"dim(%{name}, 2), {case.dim}"
    return [
        f"%{name}_rows = attn.slice %{name} [0, 0, 0, 0] [{batch}, dim(%{name}, 1), {inner}]",
        f"%{name}_groups = attn.reshape %{name}_rows [{batch}, {case.kv_heads}, {group}, {inner}]",
    ]


def graph(case: Case) -> str:
    body = [
        f'attn.require stride(%k, 2) % {ROW_GAP} == 0, "rows start on a cache line"',
        *view_lines(case, "q", case.heads // case.kv_heads),
        *view_lines(case, "k", 1),
        *view_lines(case, "v", 1),
        "%keys = attn.transpose %k_groups [0, 1, 2, 4, 3]",
        "%products = attn.matmul %q_groups, %keys : f32",
        "%row = attn.iota [dim(%q, 2), 1] {axis = 0}",
        "%cached = attn.index dim(%k, 2) - dim(%q, 2)",
        "%i = attn.add %row, %cached",
        "%j = attn.iota [dim(%k, 2)]",
        *score_lines(case),
        *mask_lines(case),
        f"%halves = attn.cast %weights : {case.dtype}",
        "%mixed = attn.matmul %halves, %v_groups",
        f"%out = attn.reshape %mixed [dim(%q, 0), {case.heads}, dim(%q, 2), {case.dim}]",
        "return %out",
    ]
    signature = ", ".join(f"%{name}: {kind}" for name, kind in parameters(case).items())
    return f"func.func @attention({signature}) {{\n" + "".join(f"  {x}\n" for x in body) + "}\n"


def measure(setup: Setup, case: Case, *flags: str) -> tuple[Run, Process]:
    """Leaves the graph and its profile in the cache directory, for those who want to tune it."""
    source = setup.cache / "graphs" / f"{case.name.replace(' ', '-')}.ir"
    source.parent.mkdir(parents=True, exist_ok=True)
    source.write_text(graph(case))
    code = setup.scratch / "ours.hsaco"
    flags += (f"--arch={case.arch}", f"--num-cu={case.num_cu}", "-o", str(code))
    process = whole_process(setup.tools / "attn-opt", source, *flags)

    problem = problem_for(case, setup.scratch)
    files = [f"--input={problem.file(name)}" for name in parameters(case)]
    run = run_code(setup, case, code, [*files, f"--output={problem.file('out')}"])
    if setup.device == "emu":
        shutil.copy(setup.profile, source.with_suffix(".profile"))
    return replace(run, error=problem.check()), process


def figures_of(setup: Setup, case: Case, is_invariant: bool) -> str:
    default, _ = measure(setup, case)
    run = measure(setup, case, "--batch-invariant")[0] if is_invariant else default
    figures = f"{run.cost / 1000:.1f} modelled kilocycles, matrix use {run.matrix_busy:.0%}"
    figures += f", {run.registers} registers, {run.spills} spilled"
    if is_invariant:
        figures += f", {run.cost / default.cost:.3f} times the default's"
    return figures


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*", metavar="WORD", help="as for the whole benchmark")
    parser.add_argument("--build", type=Path, default=ROOT / "build", help="the build directory")
    parser.add_argument("--keep", type=Path, help="where graphs and profiles go")
    parser.add_argument("--batch-invariant", action="store_true", help="also give that flag's cost")
    arguments = parser.parse_args()
    cases = rows(arguments.words)
    if not cases:
        parser.error("no row has all of these words")
    with tempfile.TemporaryDirectory() as scratch:
        kept = arguments.keep or arguments.build / "benchmark"
        setup = Setup(arguments.build / "bin", kept, Path(scratch))
        for case in cases:
            try:
                print(f"{case.name}: {figures_of(setup, case, arguments.batch_invariant)}")
            except Failure as failure:
                print(f"{case.name}: FAILED: {failure}", file=sys.stderr)
                return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
