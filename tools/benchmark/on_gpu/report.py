"""The measurements: as a CSV, and beside the speeds that attn-opt aims for."""

import csv
from dataclasses import asdict, dataclass, fields
from pathlib import Path

from on_gpu.rows import PEERS

FIRST_RESULT_GOAL = 3.0  # times FlexAttention's speed


@dataclass
class Cell:
    """One contender on one row. A number that was not measured is 0."""

    row: str
    contender: str
    microseconds: float = 0.0  # the median of the rounds
    spread: float = 0.0  # from the fastest round to the slowest, over the median
    tflops: float = 0.0
    terabytes_per_second: float = 0.0  # of K and V in decode, or of the weights beside one row
    error: float = 0.0
    first_result_seconds: float = 0.0
    failure: str = ""
    machine: str = ""

    @property
    def is_ours(self) -> bool:
        return self.contender not in PEERS

    def __str__(self) -> str:
        parts = []
        if self.microseconds:
            bandwidth = self.terabytes_per_second
            rate = f"{bandwidth:5.2f} TB/s" if bandwidth else f"{self.tflops:4.0f} TFLOP/s"
            parts.append(f"{self.microseconds:8.1f} us {rate}, spread {self.spread:3.0%}")
        if self.first_result_seconds:
            parts.append(f"first result in {self.first_result_seconds:.2f} s")
        parts.append(f"FAILED: {self.failure}" if self.failure else f"error {self.error:.4f}")
        return f"{self.row:26} {self.contender:7} {', '.join(parts)}"


def write_csv(path: Path, cells: list[Cell]) -> None:
    with path.open("w", newline="") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(column.name for column in fields(Cell))
        for cell in cells:
            values = asdict(cell).values()
            writer.writerow(f"{x:.5g}" if x and isinstance(x, float) else x or "" for x in values)


def read_csv(path: Path) -> list[Cell]:
    cells = []
    with path.open(newline="", encoding="utf-8-sig") as file:
        for line in csv.DictReader(file):
            cells.append(Cell("", ""))
            for column in fields(Cell):
                text = line[column.name]
                setattr(cells[-1], column.name, float(text or 0) if column.type is float else text)
    return cells


def goals(row: str, target: str) -> dict[str, float]:
    """The least that our speed should be, over each peer's."""
    words = set(row.split())
    if "matmul" in words:
        return {"cublas": 0.85 if "one-row" in words else 0.5}
    if "decode" in words:
        return {"cudnn": 0.95, "copy": 0.75}
    if "backward" in words or target == "sm_80":
        return {"flash2": 1.0}
    if words & {"window", "softcap"}:
        return {"flex": 1.4}
    if words & {"documents", "ids", "blocks"}:
        return {"flex": 1.3}
    if words & {"1k", "d64", "d256"}:
        return {"cudnn": 0.85, "flex": 1.0}
    return {"cudnn": 0.95}


def twins(ours: Cell) -> dict[tuple[str, str], tuple[str, float | None]]:
    """Our other cells to compare one with, by row and contender: a word for each, and the goal."""
    target, _, variant = ours.contender.partition(" ")
    found: dict[tuple[str, str], tuple[str, float | None]] = {}
    found[f"{ours.row} even", ours.contender] = "even", 0.8
    if ours.row.endswith(" fp8"):
        goal = None if target == "sm_80" else 1.6 if "decode" in ours.row else 1.3
        found[ours.row.removesuffix(" fp8"), ours.contender] = "bf16", goal
    if variant:
        found[ours.row, target] = "default", 0.833 if variant == "batch_invariant=1" else None
    return found


def against(peer: str, ratio: float, goal: float | None) -> str:
    verdict = f" ({'meets' if ratio >= goal else 'MISSES'} {goal:g})" if goal else ""
    return f"{ratio:.2f} x {peer}{verdict}"


def ratios(cells: list[Cell]) -> str:
    """A result that is wrong has no speed."""
    right = [cell for cell in cells if not cell.failure]
    speeds, first_results = [], []
    for ours in (cell for cell in right if cell.is_ours):
        label, parts = f"{ours.row:26} {ours.contender:7} ", []
        wanted = goals(ours.row, ours.contender.split()[0])
        for peer in (cell for cell in right if cell.row == ours.row and not cell.is_ours):
            if ours.microseconds and peer.microseconds:
                ratio = peer.microseconds / ours.microseconds
                parts.append(against(peer.contender, ratio, wanted.get(peer.contender)))
            if ours.first_result_seconds and peer.first_result_seconds:
                ratio = peer.first_result_seconds / ours.first_result_seconds
                verdict = against(peer.contender, ratio, FIRST_RESULT_GOAL)
                first_results.append(f"{label}to the first result, {verdict}")
        wanted_twins = twins(ours)
        for twin in right:
            if found := wanted_twins.get((twin.row, twin.contender)):
                parts.append(against(found[0], twin.microseconds / ours.microseconds, found[1]))
        if parts:
            speeds.append(label + ", ".join(parts))
    return "\n".join(speeds + first_results)
