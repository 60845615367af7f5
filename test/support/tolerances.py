"""The error that rounding may make, by element type. The 16-bit ones are those of --check."""

import re
from pathlib import Path

header = Path(__file__).parents[2] / "tools" / "attn-run" / "tolerances.h"
defined = dict(re.findall(r"#define (\w+) (.+)", header.read_text()))
TOLERANCE = {"f16": float(defined["TOLERANCE"]), "bf16": float(defined["BF16_TOLERANCE"])}
TOLERANCE |= {"f32": 1e-4, "f64": 1e-4}
