# RUN: %python %s %t
"""The code object depends on the graph's meaning alone."""

import subprocess
import sys
from pathlib import Path

from programs import attn_opt, code_of
from under_test import CODE_FORMAT, MAIN_TARGET, TARGETS

GRAPH = """func.func @f(%q: tensor<1x2x{0}x16xf16>, %k: tensor<1x2x{1}x16xf16>) {{
  %out = attn.attention %q, %k, %k {{mask = "{2}"}}
  %twice = attn.add %out, %out
  return %twice
}}
"""


def code(queries, keys, mask, target):
    return code_of(GRAPH.format(queries, keys, mask), target=target)


for number, target in enumerate(TARGETS):
    size, window = [(100, ""), (9, ""), (100, ":7,2")][number % 3]
    assert code(size, size, f"t{window}", target) == code(size, size, f"b{window}", target), target
assert code(9, 10, "t", MAIN_TARGET) != code(9, 10, "b", MAIN_TARGET)

text = GRAPH.format(70, 90, "b")
spellings = {
    "plain.ir": text,
    "a folder's name/renamed.mlir": text.replace("%q", "%0").replace("%out", "%zebra"),
    "saved.ir": "\ufeff// a comment\r\n\r\n" + text.replace("\n", "\r\n").replace("  ", "\t"),
    "located.ir": "module {" + text.replace("%out, %out", '%out, %out loc("model.py":3:4)') + "}",
    "unused.ir": text.replace("  return", "  %unused = attn.exp %k\n  return"),
    "printed.ir": attn_opt(text, "--pass-pipeline=").decode(),
    "fused.ir": attn_opt(text).decode(),
}
want = code(70, 90, "b", MAIN_TARGET)
for name, spelling in spellings.items():
    path = Path(sys.argv[1], name)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(spelling.encode())
    output = path.with_suffix(f".{CODE_FORMAT}")
    subprocess.run(["attn-opt", path, f"--arch={MAIN_TARGET}", "-o", output], check=True)
    assert output.read_bytes() == want, name
