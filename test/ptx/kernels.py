# REQUIRES: ptxas
# RUN: %python %s %ptxas
"""Which of NVIDIA's instructions a graph gets, and what its file carries."""

import json
import re

from attention_case import Case, Graph, Score
from c_api import c, listed, refuses
from programs import attn_opt
from ptxas import losses

PREFIX = "//attn.plan "


def compiled(text, target, *flags):
    ptx = attn_opt(text, "--emit=ptx", f"--arch={target}", *flags).decode("ascii")
    lines = [line.removeprefix(PREFIX) for line in ptx.splitlines() if line.startswith(PREFIX)]
    plan = json.loads("\n".join(lines))
    assert plan == json.loads(attn_opt(text, "--emit=plan", f"--arch={target}", *flags))
    return ptx, plan


def uses(case, target, *flags):
    ptx, plan = compiled(Graph(case).source, target, *flags)
    found = {name for name in ("wgmma", "mma.sync", "cp.async.bulk.tensor") if name in ptx}
    assert plan["version"] == 1 + ("cp.async.bulk.tensor" in found)
    launches = plan["functions"][0]["launches"]
    assert target != "sm_80" or max(launch["dynamic_lds_bytes"] for launch in launches) <= 99 * 1024
    return found


GROUPS, MAPS, WARPS = {"wgmma"}, {"wgmma", "cp.async.bulk.tensor"}, {"mma.sync"}
plain = Case(200, 256, dim=128, mask="b", lse=False)
holes = Score(
    "%logit = attn.select %shown[%j], %score, -inf",
    lambda s, b, h, i, j, shown: s,
    {"shown": ("i1", [True] * 256)},
)
assert uses(plain, "sm_90a") == MAPS
assert uses(plain.but(layouts="bthd? bthd? bthd? bthd"), "sm_90a") == MAPS
assert uses(plain.but(page=16, layouts="bthd bthd bthd bthd"), "sm_90a") == GROUPS
assert uses(plain, "sm_90a", "--backward") == MAPS
assert uses(plain, "sm_90a", "--backward", "--deterministic") == WARPS
# The other loop repairs what a hidden NaN has reached.
assert uses(plain.but(score=holes), "sm_90a") == MAPS | WARPS
for miss in ({"queries": 4}, {"element": "f32"}, {"dim": 32}, {"dim": 100}):
    assert uses(plain.but(**miss), "sm_90a") == WARPS, miss
assert uses(plain, "sm_90a", "--batch-invariant") == MAPS
for miss in {"queries": 4}, {"dim": 32}, {"stored": "f8E4M3FN"}:
    assert uses(plain.but(**miss), "sm_90a", "--batch-invariant") == WARPS, miss
in_f8 = plain.but(stored="f8E4M3FN", element="bf16")
for case, spill_bytes in (in_f8, 64), (in_f8.but(dim=256), 0):
    ptx, _ = compiled(Graph(case).source, "sm_90a")
    assert set(re.findall(r"wgmma.mma_async\S*\.(\w+)", ptx)) == {"e4m3"}
    assert not losses(ptx, "sm_90a", spill_bytes)
# A lane's run of 8-bit results is half a word.
for case in in_f8.but(element="f8E4M3FN"), in_f8.but(element="f8E4M3FN", dim=22, queries=4):
    assert not losses(compiled(Graph(case).source, "sm_90a")[0], "sm_90a", allowed_spill_bytes=64)
for miss in {"stored": "f8E5M2"}, {"queries": 4}, {"dim": 72}:
    assert uses(in_f8.but(**miss), "sm_90a") == WARPS, miss
for case in (plain, plain.but(dim=256), plain.but(dim=256, queries=1)):
    assert uses(case, "sm_80") == WARPS
assert uses(plain.but(dim=256), "sm_80", "--backward") == WARPS

CACHE = """func.func @f(%q: tensor<2x4x{queries}x128xbf16>, %cache: tensor<2x1x64x128xf8E4M3FN>,
             %scale: tensor<{scale}xbf16>) {{
  %wide = attn.cast %cache : bf16
  %k = attn.mul %wide, %scale
  %out = attn.attention %q, %k, %k
  return %out
}}"""


def decode_from_cache(queries, scale):
    """The threads of a workgroup, and whether more is rounded than weights and results, which take 40."""
    ptx, plan = compiled(CACHE.format(queries=queries, scale=scale), "sm_90a")
    (launch,) = plan["functions"][0]["launches"]
    return launch["block"][0], ptx.count("cvt.rn.bf16x2.f32") > 64


assert decode_from_cache(4, "2x1x1x1") == (32, False)
assert decode_from_cache(5, "2x1x1x1") == (128, False)
assert decode_from_cache(4, "2x1x64x1") == (64, True)

# PTX is ASCII, even in comments, and has words of its own.
NAMES = [
    "naïve \U0001f600",
    "_",
    "WARP_SZ",
    "function_name",
    "inlined_at",
    "add",
    "again",
    "low",
]
BODY = "(%x: tensor<4xf32>) {\n  %y = attn.exp %x\n  return %y\n}\n"
ptx, plan = compiled("".join(f'func.func @"{name}"{BODY}' for name in NAMES), "sm_80")
assert [function["name"] for function in plan["functions"]] == NAMES
assert losses(ptx, "sm_80") == []

# A host that was written for code objects alone is told of no other target.
assert [
    name for name in listed(c.attn_any_target_name) if name not in listed(c.attn_target_name)
] == [
    "sm_80",
    "sm_90a",
]
for target, emit, message in (
    ("sm_80", "hsaco", "takes PTX"),
    ("gfx942", "ptx", "takes a code object"),
):
    refuses(message, attn_opt, Graph(plain).source, f"--arch={target}", f"--emit={emit}")
