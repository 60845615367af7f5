# REQUIRES: torch-mlir, long
# RUN: %python %S/Inputs/export.py %t gpt2 llama llama-sdpa mistral mistral-unpadded gemma2 t5
# RUN: %python %s %t
"""One layer of each exported model fuses, has its mask bounded, and gives PyTorch's result."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np

MASKS = {
    "gpt2": {"causal"},
    "llama": {"causal"},
    "llama-sdpa": {"causal"},
    "mistral": {"causal", "sliding_window"},
    "mistral-unpadded": {"causal", "sliding_window"},
    "gemma2": {"causal", "sliding_window"},
    "t5": set(),
}

for model, masks in MASKS.items():
    folder = Path(sys.argv[1]) / model
    graph, code, output = folder / "graph.mlir", folder / "graph.hsaco", folder / "got.npy"
    plan = json.loads(subprocess.check_output(["attn-opt", graph, "--emit=plan"]))
    found = [set(attention["masks"]) for attention in plan["functions"][0]["attention"]]
    assert found == [masks], (model, found)

    device = os.environ["ATTN_TEST_DEVICE"]
    inputs = [f"--input={path}" for path in sorted(folder.glob("in*.npy"))]
    subprocess.run(["attn-opt", graph, "-o", code], check=True)
    subprocess.run(
        ["attn-run", code, f"--device={device}", *inputs, f"--output={output}"], check=True
    )
    got, want = np.load(output), np.load(folder / "want.npy")
    print(f"{model}: largest error {np.abs(got - want).max():.1e}")
    np.testing.assert_allclose(got, want, rtol=1e-3, atol=1e-3, err_msg=model)
