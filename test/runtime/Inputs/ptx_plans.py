"""Hand-written PTX with a plan, and what the stand-in for libcuda makes of it."""

import json
import os
import sys
from pathlib import Path

from plans import function, launch, tensor

KERNELS = """// A comment, /* and another */
/* that ends
here */ .version 8.0
.target sm_80
.address_size 64
.visible .entry copy(.param .u64 from, .param .u64 to, .param .u32 bytes) { ret; }
.visible .entry bare() { .shared .b8 own[1024]; ret; }
.visible .entry maps(.param .u32 a, .param .align 64 .b8 first[128], .param .u32 b, .param .u64 c,
                     .param .align 64 .b8 second[128]) { ret; }
"""


def start():
    os.makedirs(sys.argv[1], exist_ok=True)
    os.chdir(sys.argv[1])
    os.environ["STAND_IN_LOG"] = "calls.txt"
    calls()


def ptx(*functions, **fields):
    plan = json.dumps({"version": 2, "target": "sm_80", "functions": functions, **fields}, indent=1)
    return (KERNELS + "".join(f"//attn.plan {line}\n" for line in plan.splitlines())).encode()


def copy(**fields):
    """A function that returns its input. The fields are its launch's."""
    moves = launch("copy", "s0", 32, {"input": 0}, {"output": 0}, {"i32": "s0 * 4"})
    sides = {"inputs": [tensor("f32", "s0")], "outputs": [tensor("f32", "s0")]}
    return function(sizes=[{"input": 0, "dim": 0}], launches=[moves | fields], **sides)


def calls():
    """The words of each call since the last time that this was asked."""
    log = Path("calls.txt")
    text = log.read_text() if log.exists() else ""
    log.write_text("")
    return [line.split() for line in text.splitlines() if line]
