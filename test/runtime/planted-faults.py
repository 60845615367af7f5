# RUN: rm -rf %t && mkdir %t && cd %t && %cc -shared -fPIC %S/Inputs/planted-fault.c -o fault.so
# RUN: %python %s %examples
"""--check passes a graph's own code object, and fails that of a graph that differs a little."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
from programs import attn_opt


def check(graph, *flags, planted=None):
    environment = dict(os.environ)
    if planted:
        assert planted != graph
        Path("planted.hsaco").write_bytes(attn_opt(planted, "--emit=hsaco"))
        environment |= {"LD_PRELOAD": "./fault.so", "PLANTED_CODE": "planted.hsaco"}
        environment["ASAN_OPTIONS"] = "verify_asan_link_order=0"
    command = ["attn-run", "-", "--device=emu", "--check", *flags]
    done = subprocess.run(command, input=graph, env=environment, capture_output=True, text=True)
    print(done.stdout, done.stderr)
    passes = [": ok" in line for line in done.stdout.splitlines()]
    assert passes and done.returncode == (not all(passes))
    return passes, done.stdout


def expect_caught(graph, faults, *flags):
    assert all(check(graph, *flags)[0])
    for old, new in faults:
        assert not all(check(graph, *flags, planted=graph.replace(old, new))[0]), new


def attention(element, queries, keys, options="", region=""):
    q, kv = (f"tensor<1x2x{n}x32x{element}>" for n in (queries, keys))
    return f"""func.func @f(%q: {q}, %k: {kv}, %v: {kv}) {{
      %o = attn.attention %q, %k, %v {{{options}}} {region}
      return %o
    }}"""


def times(factor):
    return "return %o", f"%wrong = attn.mul %o, {factor}\nreturn %wrong"


def given(**arrays):
    for name, array in arrays.items():
        np.save(name, array)
    return [f"--input={name}.npy" for name in arrays]


# Long rows have small results.
expect_caught(attention("bf16", 1, 8192), [times(0.0), times(0.5), times(0.95)])
for element, keys in ("f16", 8192), ("bf16", 2048):
    window = attention(element, 4, keys + 9, f'mask = "b:{keys},0"')
    expect_caught(window, [(f"b:{keys},0", f"b:{keys - 1},0"), (",0", ",1")])
example = Path(sys.argv[1], "sliding-window.ir").read_text().replace("2x32x", "2x4x")
example = example.replace("2x8x", "2x1x").replace("[2, 8,", "[2, 1,").replace("[2, 32,", "[2, 4,")
expect_caught(example, [("%end, 1024", "%end, 1022"), ("%end, 1024", "%end, 1023")])

# The usual logits are too small to feel a cap.
cap = "(%s) {\n %capped = attn.min %s, 3.0\n attn.yield %capped }"
capped = attention("f16", 16, 256, "scale = 0.18", cap)
assert all(check(capped)[0])
assert (
    "FAILED on sharper inputs"
    in check(capped, planted=attention("f16", 16, 256, "scale = 0.18"))[1]
)

# Each gradient zeroed in turn, and a bound one key off.
for element in "f16", "bf16":
    forward = attention(element, 8, 3000, 'mask = "b:999,0"')
    assert all(check(forward, "--backward")[0])
    gradient = attn_opt(forward, "--backward").decode()
    for n in range(3):
        results = ", ".join("%zero" if k == n else f"%{k}" for k in range(3))
        zeroed = gradient.replace(
            "return %0, %1, %2", f"%zero = attn.mul %{n}, 0.0\nreturn {results}"
        )
        assert check(forward, "--backward", planted=zeroed)[0] == [k != n for k in range(3)]
    narrower = attn_opt(forward.replace("b:999", "b:998"), "--backward").decode()
    assert not any(check(forward, "--backward", planted=narrower)[0][1:])

# As written, this graph gives NaN in an empty row and behind a mask. A kernel must not.
CACHE = """func.func @f(%q: tensor<2x4x32xf16>, %k: tensor<2x64x32xf16>, %v: tensor<2x64x32xf16>,
                        %length: tensor<2x1x1xi32>) {
  %keys = attn.transpose %k [0, 2, 1]
  %scores = attn.matmul %q, %keys : f32
  %j = attn.iota [64]
  %visible = attn.lt %j, %length
  %fill = attn.select %visible, 0.0, -inf : f32
  %logits = attn.add %scores, %fill
  %peak = attn.reduce max %logits
  %shifted = attn.sub %logits, %peak
  %powers = attn.exp %shifted
  %total = attn.reduce sum %powers
  %weights = attn.div %powers, %total
  %halves = attn.cast %weights : f16
  %o = attn.matmul %halves, %v
  return %o
}"""
q, k, v = (
    np.random.default_rng(n).normal(size=(2, rows, 32)) for n, rows in enumerate([4, 64, 64])
)
k[:, 40:] = v[:, 40:] = np.nan
inputs = given(q=q, k=k, v=v, length=np.array([40, 0]).reshape(2, 1, 1))


def where(test, value):
    lines = f"%bad = {test}\n%wrong = attn.select %bad, {value}, %o"
    return "return %o", f"{lines}\nreturn %wrong"


in_empty_row = [where("attn.eq %length, 0", value) for value in ("nan", "0.25")]
expect_caught(CACHE, [*in_empty_row, times(0.5), ("attn.lt", "attn.le")], *inputs)

assert all(check(CACHE, "--backward", *inputs)[0])
finite = CACHE.replace("-inf", "-10000.0")
both_filled = given(both=np.array([40, 9]).reshape(2, 1, 1))
for flags in [], ["--backward"]:
    passes, report = check(finite, *flags, *inputs[:3], *both_filled)
    assert all(passes) and "NaN" not in report

# A NaN that a row does see must show.
k[0, 3] = np.nan
given(k=k)
expect_caught(CACHE, [where("attn.ne %o, %o", "0.0")], *inputs)

# So must one that is no part of an attention.
PLAIN = """func.func @f(%x: tensor<4x4xf32>, %y: tensor<4x4xf32>) {
  %product = attn.matmul %x, %y
  %nothing = attn.mul %product, 0.0
  %quotient = attn.div %x, %x
  return %product, %nothing, %quotient
}"""
passes, report = check(PLAIN, *given(x=-np.zeros((4, 4)), y=np.full((4, 4), np.nan)))
assert all(passes) and report.count("has 16 NaN") == 3

# Rounding is all there is to a gradient that cancels, and much of one that is subnormal.
for element in "f16", "bf16", "f32":
    assert all(check(attention(element, 20, 1), "--backward")[0])
    assert all(check(attention(element, 20, 40, 'mask = "b:0,0"'), "--backward")[0])
assert all(check(attention("f16", 8, 3000, "scale = 0.001"), "--backward")[0])

# Sharper inputs leave no mark on what is saved or measured.
saved = []
for flags in [], ["--check"]:
    files = ["--output=o.npy", "--stats=stats.json", "--profile=profile.txt"]
    command = ["attn-run", "-", "--device=emu", *files, *flags]
    subprocess.run(command, input=capped, text=True, check=True)
    saved.append([Path(flag.split("=")[1]).read_bytes() for flag in files])
assert saved[0] == saved[1]
