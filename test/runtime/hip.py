# REQUIRES: hip
# RUN: env LD_LIBRARY_PATH=%{hip-stand-in} %python %s %t
"""The HIP device, against a stand-in for libamdhip64."""

import json
import os
from pathlib import Path

import numpy as np
from plans import copy_rows, embed, given, identity, launch, result, run, start

start()
embed(copy_rows())
for rows in 0, 4:
    x = np.arange(rows * 5, dtype="f4").reshape(rows, 5)
    np.testing.assert_array_equal(result("--device=hip", given(x)), x)
assert "running on the GPU (gfx942:sramecc+:xnack-)" in run("--device=auto")

run("--device=hip", "--stats=stats.json")
assert json.loads(Path("stats.json").read_text())["microseconds"] > 0

os.environ["STAND_IN_TRACE"] = "1"
calls = [line for line in run("--device=hip").splitlines() if line.startswith("hip")]
first = calls.index("hipModuleLaunchKernel")
assert calls[first + 1 : first + 3] == ["hipModuleLaunchKernel", "hipStreamSynchronize"], calls
assert calls.count("hipMalloc") == calls.count("hipFree") == 3 and calls[-1] == "hipModuleUnload"
del os.environ["STAND_IN_TRACE"]

os.environ["STAND_IN_TARGET"] = "gfx1201"
run("--device=hip", error="the code object is for gfx942, but the device is gfx1201")
assert "running on the emulator: the GPU is gfx1201, not gfx942" in run("--device=auto")
del os.environ["STAND_IN_TARGET"]

embed(copy_rows(), target="gfx942:xnack+")
assert "emulator: the GPU is gfx942:sramecc+:xnack-, not gfx942:xnack+" in run("--device=auto")
embed(copy_rows(), target="gfx942:xnack-")
assert "running on the GPU" in run("--device=auto")

broken = identity("i8", 5, 4)
embed(broken)
run("--device=hip", error="hipModuleLaunchKernel failed: hipErrorLaunchFailure")
embed({**broken, "launches": [launch("absent", 1, 1)]})
run("--device=hip", error="has no kernel 'absent': hipErrorNotFound")

Path("cut.hsaco").write_bytes(Path("kernels.hsaco").read_bytes()[:2000])
run("--device=hip", "--kernel=k", "--grid=1", "--block=1", file="cut.hsaco", error="truncated")
