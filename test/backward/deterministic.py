# RUN: %python %s
"""With --deterministic, no order of the workgroups changes a bit, and the workspace is linear."""

import json
import subprocess

from gradient_cases import Case, inputs_of, run

# f32 results show a changed order of summation, which rounding to f16 would mostly hide.
GRAPH = """
func.func @f(%q: tensor<1x2x40x64xf16>, %k: tensor<1x1x600x64xf16>, %v: tensor<1x1x600x64xf16>,
             %do: tensor<1x2x40x64xf16>) {
  %dq, %dk, %dv = attn.attention_grad %q, %k, %v, %do {mask = "b"} : f32, f32, f32
  return %dq, %dk, %dv
}"""
arrays = [value for _, value in inputs_of(Case(queries=40, keys=600)).values()]


def outcomes(*flags):
    runs = [
        run(GRAPH, arrays, 3, "--device=emu", f"--shuffle-workgroups={seed}", *flags)
        for seed in range(3)
    ]
    return {b"".join(result.tobytes() for result in results) for results in runs}


assert len(outcomes("--deterministic")) == 1
assert len(outcomes()) > 1, "the atomics should feel the shuffle"


def workspace_bytes(length):
    shape = f"tensor<1x32x{length}x128xf16>"
    graph = f"func.func @f(%q: {shape}, %k: {shape}, %v: {shape}) {{\n%o = attn.attention %q, %k, %v\nreturn %o\n}}"
    command = ["attn-opt", "--backward", "--deterministic", "--emit=plan"]
    plan = subprocess.run(command, input=graph, capture_output=True, text=True, check=True).stdout
    return json.loads(plan)["functions"][0]["workspace_bytes"]


# For each row: dQ in f32, O in f16, the maximum and the sum, and dO . O.
for length in (16384, 32768):
    assert workspace_bytes(length) == 32 * length * (128 * 4 + 128 * 2 + 8 + 4)
