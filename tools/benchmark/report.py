"""The benchmark's results as Markdown."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from statistics import geometric_mean

from cases import Case
from configs import CDNA, Config
from measure import Process, Run

BEGIN, END = "<!-- begin results -->\n", "<!-- end results -->\n"


@dataclass(frozen=True)
class Result:
    case: Case
    ours: Run
    triton: Run  # its best configuration
    config: Config
    shipped: Run | None  # Triton in the configuration that aiter ships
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


def cells(result: Result, modelled: bool) -> dict[str, str]:
    """Where a cell has two figures, ours comes first."""

    def both(show: Callable[[Run], object]) -> str:
        return f"{show(result.ours)} / {show(result.triton)}"

    shipped = result.speedup_over_shipped
    cost = both(lambda run: f"{run.cost / 1000:.1f}" if modelled else f"{run.cost:.1f}")
    row = {
        "Row": result.label,
        "Modelled kilocycles" if modelled else "Microseconds": cost,
        "Speed-up": f"**{result.speedup:.2f}**",
        "Over `aiter`": f"{shipped:.2f}" if shipped else "",
    }
    if modelled:
        flops, needed = result.case.needed_flops(), result.case.needed_bytes()
        row |= {
            "Matrix use, %": both(lambda run: round(100 * run.matrix_busy)),
            "FLOPs": both(lambda run: f"{run.matrix_flops / flops:.2f}"),
            "Bytes": both(lambda run: f"{run.bytes_loaded / needed:.2f}"),
            "LDS conflicts": both(lambda run: run.loop_conflicts),
            "Registers": both(lambda run: run.registers),
            "Spills": both(lambda run: run.spills),
            "Waves": both(lambda run: f"{run.waves_per_simd:g}"),
        }
    seconds = f"{result.our_compile.seconds:.2f} / {result.triton_compile.seconds:.1f}"
    return {**row, "Compile, s": seconds, "Triton's best": f"`{result.config}`"}


def span(values: Iterable[float | None], digits: int = 2) -> str:
    known = [value for value in values if value is not None]
    ends = [f"{pick(known):.{digits}f}" for pick in (min, max)] if known else ["not run"]
    return " to ".join(dict.fromkeys(ends))


def mean(results: list[Result]) -> str:
    return f"{geometric_mean(r.speedup for r in results):.2f}" if results else "not run"


def summary(results: list[Result]) -> str:
    masks = ["full", "causal", "window"]
    prefill = [r for r in results if not r.case.is_decode]
    decode = [r for r in results if r.case.is_decode]
    cdna = [r for r in results if r.case.arch in CDNA and r.case.dim == 128]
    cdna = [r for r in cdna if r.case.kind in masks]
    timed = [r for r in results if is_headline(r.case)]
    worst = min(results, key=lambda r: r.speedup)
    where = "head dim 128, gfx942 and gfx950"
    lines = {
        "Speed-up over Triton's best, geometric mean of prefill rows": mean(prefill),
        "The same for decode rows": mean(decode),
        "Lowest speed-up": f"{worst.speedup:.2f} ({worst.case.name})",
        "Rows slower than Triton's best": f"{sum(r.speedup < 1 for r in results)} of {len(results)}",
        f"Speed-up over Triton's best, {where}": span(r.speedup for r in cdna),
        f"Speed-up over `aiter`, {where}": span(r.speedup_over_shipped for r in cdna),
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
    return table(["Measure", "Result"], lines.items())


def markdown(results: list[Result], modelled: bool, triton_version: str) -> str:
    parts = [f"Measured against Triton {triton_version}.\n"]
    parts += [summary(results)] if modelled else []
    for arch in dict.fromkeys(result.case.arch for result in results):
        rows = [cells(result, modelled) for result in results if result.case.arch == arch]
        parts += [f"### {arch}\n", table(rows[0], [row.values() for row in rows])]
    return "\n".join(parts)


def with_results(page: str, results: str) -> str:
    return f"{page[: page.index(BEGIN)]}{BEGIN}{results}{page[page.index(END) :]}"
