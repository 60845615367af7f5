# UNSUPPORTED: sanitizers
# RUN: %python %s %t
"""Under any cap on its memory, attn-opt gives the right file or an error, and is never aborted."""

import resource
import subprocess
import sys
from pathlib import Path

import numpy as np

MEBIBYTE = 1 << 20
OUTPUT = Path(sys.argv[1])
WEIGHTS = f"""func.func @f(%x: tensor<4x4096xf16>) {{
  %w = attn.constant dense<"0x{np.random.default_rng(0).bytes(4096 * 2048).hex()}"> : tensor<4096x1024xf16>
  %y = attn.matmul %x, %w : f32
  return %y
}}"""
HEADS = "tensor<1x2x256x128xf16>"
LONG_REGION = f"""func.func @f(%q: {HEADS}, %k: {HEADS}, %v: {HEADS}) {{
  %o = attn.attention %q, %k, %v (%s0, %b, %h, %i, %j) {{
    {" ".join(f"%s{n + 1} = attn.erf %s{n}" for n in range(100))}
    attn.yield %s100
  }}
  return %o
}}"""


def compile_within(cap, text, *flags):
    def limit():
        resource.setrlimit(resource.RLIMIT_DATA, (cap, cap))
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))

    command = ["attn-opt", "-", "-o", OUTPUT, *flags]
    return subprocess.run(
        command, input=text, capture_output=True, text=True, preexec_fn=limit, check=False
    )


for text, *flags in (
    (WEIGHTS, "--emit=hsaco"),
    (WEIGHTS, "--emit=asm"),
    (WEIGHTS, "--emit=hsaco", "--arch=gfx1250"),
    (LONG_REGION, "--emit=hsaco", "--backward"),
):
    assert compile_within(resource.RLIM_INFINITY, text, *flags).returncode == 0
    whole, cap, errors = OUTPUT.read_bytes(), 24 * MEBIBYTE, ""
    while (done := compile_within(cap, text, *flags)).returncode:
        assert done.returncode == 1, f"{flags} within {cap}: {done.returncode} {done.stderr}"
        assert cap < 2048 * MEBIBYTE, done.stderr
        errors += done.stderr
        cap += cap // 10
    assert "out of memory: generating code needs" in errors, errors
    assert OUTPUT.read_bytes() == whole
