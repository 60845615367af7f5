# REQUIRES: ptxas
# RUN: %python %s %ptxas %examples
"""ptxas takes every example for each of NVIDIA's targets, with no spill and no serialised wgmma."""

import sys
from pathlib import Path

from c_api import c, listed
from programs import attn_opt
from ptxas import losses

# A mask without bounds gives a kernel a second pass, for which a few values are spilled. A lone
# wave holds a whole tile beside Q and the output.
ALLOWED_SPILL_BYTES = {"draft-tree": 128, "fp8-paged-append": 32}

examples = Path(sys.argv[2])
builds = [(path, []) for path in sorted(examples.glob("*.ir"))]
builds.append((examples / "training.ir", ["--backward"]))
targets = [name for name in listed(c.attn_any_target_name) if name.startswith("sm_")]
assert targets

faults = []
for target in targets:
    for path, flags in builds:
        ptx = attn_opt(path.read_text(), "--emit=ptx", f"--arch={target}", *flags).decode()
        found = losses(ptx, target, ALLOWED_SPILL_BYTES.get(path.stem, 0))
        faults += [f"{path.name} {flags} for {target}: {loss}" for loss in found]
assert not faults, "\n".join(faults)
