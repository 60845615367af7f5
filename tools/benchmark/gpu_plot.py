"""Draw the CSV that gpu.py wrote as an SVG, and print its ratios. Needs no GPU."""

import argparse
from html import escape
from pathlib import Path

from on_gpu import report
from on_gpu.report import Cell
from on_gpu.rows import PEERS

DOCS = Path(__file__).resolve().parents[2] / "docs"
LEFT, TOP, LONGEST, BAR, GAP, WIDTH = 170, 66, 500, 11, 10, 760
INK = "#222"
# Only the default schedules are drawn, and in this order.
COLOURS = {
    "sm_90a": "#1a4f8b",
    "sm_80": "#63a4e0",
    "cudnn": "#4d4d4d",
    "flash2": "#a6a6a6",
    "flex": "#dd8a3c",
    "cublas": "#5b9a55",
    "copy": "#9b6bb3",
}


def text(x: float, y: float, words: str, attributes: str = "") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" {attributes}>{escape(words)}</text>'


def bar(x: float, y: float, length: float, contender: str) -> str:
    size = f'width="{length:.1f}" height="{BAR - 1}"'
    return f'<rect x="{x:.0f}" y="{y:.0f}" {size} fill="{COLOURS[contender]}"/>'


def rate(cell: Cell) -> float:
    return cell.terabytes_per_second or cell.tflops


def legend(cells: list[Cell]) -> list[str]:
    parts, x = [], 10
    for contender in (key for key in COLOURS if any(cell.contender == key for cell in cells)):
        name = PEERS.get(contender, f"attn-opt, {contender}")
        parts += [bar(x, 34, BAR, contender), text(x + BAR + 5, 43, name)]
        x += 40 + 7 * len(name)
    return parts


def svg(cells: list[Cell]) -> str:
    """Rows of one unit share a scale."""
    cells = [cell for cell in cells if cell.contender in COLOURS and not cell.failure]
    title = f"Measured on {cells[0].machine.split(';')[0]}, in bf16 or fp8 (longer is faster)"
    parts = [text(10, 22, title, 'font-size="14" font-weight="bold"'), *legend(cells)]
    y = TOP
    for unit, digits, is_decode in (
        ("TFLOP/s", 0, False),
        ("TB/s of K and V, or of weights", 2, True),
    ):
        panel = [cell for cell in cells if bool(cell.terabytes_per_second) == is_decode]
        if panel:
            parts.append(text(LEFT, y + 4, unit, 'font-weight="bold"'))
            y += 14
        for row in dict.fromkeys(cell.row for cell in panel):
            rates = {cell.contender: rate(cell) for cell in panel if cell.row == row}
            parts.append(text(10, y + len(rates) * BAR / 2 + 4, row))
            for contender in filter(rates.get, COLOURS):
                length = LONGEST * rates[contender] / max(map(rate, panel))
                label = f"{rates[contender]:.{digits}f}"
                parts.append(bar(LEFT, y, length, contender))
                parts.append(text(LEFT + length + 4, y + BAR - 2, label, 'font-size="10"'))
                y += BAR
            y += GAP
    size = f'width="{WIDTH}" height="{y}"'
    font = f'font-family="sans-serif" font-size="12" fill="{INK}"'
    opening = f'<svg xmlns="http://www.w3.org/2000/svg" {size} {font}>'
    return "\n".join([opening, f'<rect {size} fill="#fff"/>', *parts, "</svg>\n"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("csv", nargs="?", type=Path, default=DOCS / "gpu.csv")
    parser.add_argument("svg", nargs="?", type=Path, default=DOCS / "gpu.svg")
    arguments = parser.parse_args()
    cells = report.read_csv(arguments.csv)
    arguments.svg.write_text(svg(cells))
    print(report.ratios(cells))


if __name__ == "__main__":
    main()
