"""The speed-ups as an SVG: a panel for each target, and a bar for each row from 1.0."""

from report import Result

LEFT, TOP, PANEL, GAP, LINE = 130, 62, 170, 14, 19
FASTER, SLOWER, INK = "#2b6cb0", "#c05621", "#222"


def text(x: float, y: float, words: str, attributes: str = "") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" {attributes}>{words}</text>'


def svg(results: list[Result]) -> str:
    archs = list(dict.fromkeys(result.case.arch for result in results))
    labels = list(dict.fromkeys(result.label for result in results))
    speedups = [1.0, *(result.speedup for result in results)]
    low, high = min(speedups), max(speedups)
    scale = (PANEL - 36) / max(high - low, 0.1)
    width, bottom = LEFT + len(archs) * (PANEL + GAP), TOP + len(labels) * LINE

    title = "Modelled cycles: Triton's best configuration over attn-opt (above 1, attn-opt wins)"
    parts = [text(10, 22, title, 'font-size="14" font-weight="bold"')]
    for index, label in enumerate(labels):
        y = TOP + index * LINE
        if index % 2 == 0:
            parts.append(f'<rect y="{y}" width="{width}" height="{LINE}" fill="#f3f5f7"/>')
        parts.append(text(10, y + 14, label))
    even = {arch: LEFT + i * (PANEL + GAP) + (1 - low) * scale for i, arch in enumerate(archs)}
    for arch, x in even.items():
        parts.append(text(x, TOP - 10, arch, 'font-weight="bold"'))
        parts.append(f'<path d="M{x:.1f} {TOP}V{bottom + 4}" stroke="{INK}"/>')
        parts.append(text(x, bottom + 17, "1.0", 'text-anchor="middle"'))
    for result in results:
        x, y = even[result.case.arch], TOP + labels.index(result.label) * LINE
        length = (result.speedup - 1) * scale
        stroke = f'stroke="{FASTER if length >= 0 else SLOWER}" stroke-width="11"'
        parts.append(f'<path d="M{x:.1f} {y + LINE / 2}h{length:.1f}" {stroke}/>')
        parts.append(text(x + max(length, 0) + 4, y + 14, f"{result.speedup:.2f}"))
    size = f'width="{width}" height="{bottom + 26}"'
    font = f'font-family="sans-serif" font-size="12" fill="{INK}"'
    opening = f'<svg xmlns="http://www.w3.org/2000/svg" {size} {font}>'
    return "\n".join([opening, f'<rect {size} fill="#fff"/>', *parts, "</svg>\n"])
