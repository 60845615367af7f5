# RUN: %python %s %{source}/docs/plan.md
"""The manual's plan is that of its graph."""

import json
import re
import sys
from pathlib import Path

from programs import attn_opt

page = Path(sys.argv[1]).read_text()
graph, shown = (re.search(rf"(?s)```{kind}\n(.*?)```", page)[1] for kind in ("mlir", "json"))
plan = attn_opt(graph, "--emit=plan", "--split-kv=1").decode()
assert json.loads(re.sub(r'("message": )"[^"]*"', r'\1"..."', plan)) == json.loads(shown), plan
