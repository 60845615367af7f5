"""The benchmark's results: every row as CSV, and a summary as Markdown."""

import csv
import io
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from statistics import geometric_mean

from cases import ARCHS, Case
from configs import CDNA, Config
from measure import Process, Run

BEGIN, END = "<!-- begin results -->\n", "<!-- end results -->\n"


@dataclass(frozen=True)
class Result:
    case: Case
    ours: Run
    triton: Run  # its best configuration
    config: Config
    shipped: Run | None  # Triton with the parameters that ROCm/aiter ships
    our_compile: Process
    triton_compile: Process

    @property
    def speedup(self) -> float:
        return self.triton.cost / self.ours.cost

    @property
    def speedup_over_shipped(self) -> float | None:
        return self.shipped.cost / self.ours.cost if self.shipped else None

    @property
    def label(self) -> str:
        return self.case.name.split(" ", 1)[1]


def is_headline(case: Case) -> bool:
    """These rows time Triton's compiler afresh in each run."""
    return case == Case("causal", case.arch)


def table(heading: Iterable[str], lines: Iterable[Iterable[str]]) -> str:
    names = list(heading)
    return "".join(f"| {' | '.join(cells)} |\n" for cells in [names, ["---"] * len(names), *lines])


def cells(result: Result, modelled: bool) -> dict[str, object]:
    def both(name: str, show: Callable[[Run], object]) -> dict[str, object]:
        return {name: show(result.ours), f"triton_{name}": show(result.triton)}

    case, shipped = result.case, result.speedup_over_shipped
    row: dict[str, object] = {
        "target": case.arch,
        "problem": case.kind,
        "head_dim": case.dim,
        "type": case.dtype,
        "speedup": f"{result.speedup:.2f}",
        "speedup_over_aiter_parameters": f"{shipped:.2f}" if shipped else "",
    }
    if modelled:
        flops, needed = case.needed_flops(), case.needed_bytes()
        row |= both("modelled_kilocycles", lambda run: f"{run.cost / 1000:.1f}")
        row |= both("matrix_use", lambda run: round(100 * run.matrix_busy))
        row |= both("flops_ratio", lambda run: f"{run.matrix_flops / flops:.2f}")
        row |= both("bytes_ratio", lambda run: f"{run.bytes_loaded / needed:.2f}")
        row |= both("lds_conflicts", lambda run: run.loop_conflicts)
        row |= both("registers", lambda run: run.registers)
        row |= both("spills", lambda run: run.spills)
        row |= both("waves", lambda run: f"{run.waves_per_simd:g}")
    else:
        row |= both("microseconds", lambda run: f"{run.cost:.1f}")
    return row | {
        "compile_seconds": f"{result.our_compile.seconds:.2f}",
        "triton_compile_seconds": f"{result.triton_compile.seconds:.1f}",
        "triton_configuration": result.config,
    }


def as_csv(results: list[Result], modelled: bool) -> str:
    by_target = sorted(results, key=lambda result: ARCHS.index(result.case.arch))
    rows = [cells(result, modelled) for result in by_target]
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows([rows[0], *(row.values() for row in rows)])
    return text.getvalue()


def span(values: Iterable[float | None], digits: int = 2) -> str:
    known = [value for value in values if value is not None]
    ends = [f"{pick(known):.{digits}f}" for pick in (min, max)] if known else ["not run"]
    return " to ".join(dict.fromkeys(ends))


def mean(results: list[Result]) -> str:
    return f"{geometric_mean(r.speedup for r in results):.2f}" if results else "not run"


def summary(results: list[Result], triton_version: str) -> str:
    masks = ["full", "causal", "window"]
    prefill = [r for r in results if not r.case.is_decode]
    decode = [r for r in results if r.case.is_decode]
    cdna = [r for r in results if r.case.arch in CDNA and r.case.dim == 128]
    cdna = [r for r in cdna if r.case.kind in masks]
    in_f16 = [r for r in prefill if r.case.dtype == "f16"]
    by_target = (f"{mean([r for r in in_f16 if r.case.arch == a])} on {a}" for a in ARCHS)
    timed = [r for r in results if is_headline(r.case)]
    worst = min(results, key=lambda r: r.speedup)
    where = "head dim 128, gfx942 and gfx950"
    lines = {
        "Speed-up over Triton's best, geometric mean of prefill rows": mean(prefill),
        "The same for prefill rows in f16": f"{mean(in_f16)}: {', '.join(by_target)}",
        "The same for decode rows": mean(decode),
        "Lowest speed-up": f"{worst.speedup:.2f} ({worst.case.name})",
        "Rows slower than Triton's best": f"{sum(r.speedup < 1 for r in results)} of {len(results)}",
        f"Speed-up over Triton's best, {where}": span(r.speedup for r in cdna),
        f"Speed-up over Triton with aiter's parameters, {where}": span(
            r.speedup_over_shipped for r in cdna
        ),
    }
    for mask in masks:
        chosen = [r for r in cdna if r.case.kind == mask and r.case.dtype == "f16"]
        use = span((100 * r.ours.matrix_busy for r in chosen), 0)
        lines[f"Matrix use in %, {mask}, f16, {where}"] = use
    for mask in masks[1:]:
        waste = [
            r.ours.matrix_flops / r.case.needed_flops() for r in results if r.case.kind == mask
        ]
        lines[f"Executed over needed FLOPs, {mask}"] = span(waste)
    lines |= {
        "Rows with spills": str(sum(r.ours.spills > 0 for r in results)),
        "Rows with LDS conflicts in a loop": str(sum(r.ours.loop_conflicts > 0 for r in results)),
        "Triton's cold compile time over ours, `causal d128 f16`": span(
            (r.triton_compile.seconds / r.our_compile.seconds for r in timed), 1
        ),
        "Peak memory of `attn-opt`, MB": span((r.our_compile.megabytes for r in results), 0),
        "Peak memory of Triton, MB": span((r.triton_compile.megabytes for r in results), 0),
    }
    heading = f"Measured against Triton {triton_version}.\n\n"
    return heading + table(["Measure", "Result"], lines.items())


def with_results(page: str, results: str) -> str:
    return f"{page[: page.index(BEGIN)]}{BEGIN}{results}{page[page.index(END) :]}"
