# RUN: %python %s %{source}/docs/ir.md %{source}/docs/importers.md %{source}/ir
"""The manual's graphs parse, and it names every op that the tables hold."""

import re
import subprocess
import sys
from pathlib import Path

native, imported, tables = (Path(argument) for argument in sys.argv[1:])

graphs = re.findall(r"(?s)```mlir\n(.*?)```", native.read_text())
assert graphs
for graph in graphs:
    subprocess.run(["attn-opt", "-o", "/dev/null", "--emit=ir"], input=graph, text=True, check=True)


def check_named(page, names):
    missing = set(names) - set(re.findall(r"\w+", page.read_text()))
    assert names and not missing, (page.name, missing)


check_named(native, re.findall(r'ROW\(\w+, "(\w+)"', (tables / "ops.h").read_text()))
rules = "".join(path.read_text() for path in (tables / "import").glob("*.c"))
check_named(imported, re.findall(r'{"\w+\.(\w+)",\s+import_', rules))
