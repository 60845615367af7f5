"""Attentions with each feature of the backward pass, as graphs and inputs for attn-run."""

import os
import subprocess
import tempfile
from dataclasses import dataclass

import numpy as np

DEVICE = os.environ.get("ATTN_TEST_DEVICE", "emu")


@dataclass(frozen=True)
class Case:
    type: str = "f16"
    batch: int = 1
    heads: int = 2
    kv_heads: int = 1
    queries: int = 70
    keys: int = 150
    dim: int = 64
    value_dim: int = 0
    mask: str = "0"
    query_starts: tuple = ()
    key_starts: tuple = ()
    lengths: tuple = ()  # the keys past them hold NaN
    bias: tuple = ()  # its batch and heads
    alibi: bool = False
    cap: float = 0
    sinks: bool = False
    dropout: float = 0
    fill: str = ""  # how a finite fill hides the first keys under a causal mask: select or add


CASES = {
    "plain": Case(batch=2, dim=128),
    "top_left": Case(type="bf16", mask="t", queries=150, keys=140, dim=128),
    "empty_rows": Case(mask="b", queries=170, keys=131, heads=1),
    "window": Case(type="bf16", mask="b:37,5", queries=200, keys=300, heads=1),
    "sink_tokens": Case(mask="b:20,0,3", queries=40, keys=290, sinks=True),
    "wide": Case(mask="b", dim=256, queries=40, keys=70),
    "padded": Case(type="bf16", mask="b", dim=72, value_dim=40, heads=4, kv_heads=2, keys=75),
    "padded_wide": Case(dim=136, value_dim=200, queries=33, keys=65, heads=1),
    "f32": Case(type="f32", mask="b", dim=24, queries=37, keys=70),
    "one_query": Case(queries=1, keys=600, heads=4),
    "dirty_cache": Case(batch=3, mask="b:50,0", queries=9, lengths=(131, 0, 5)),
    "group": Case(
        mask="b",
        queries=190,
        keys=200,
        query_starts=(2, 2, 140, 145, 185),
        key_starts=(1, 9, 150, 150, 197),
    ),
    "packed_queries": Case(mask="t", queries=50, keys=40, query_starts=(0, 7, 7, 50)),
    "bias": Case(batch=2, mask="t", bias=(2, 2), queries=40, keys=50),
    "shared_bias": Case(batch=2, bias=(1, 1), cap=3, queries=40, keys=50),
    "one_key": Case(bias=(1, 2), sinks=True, keys=1),
    "alibi": Case(type="bf16", mask="b", alibi=True),
    "soft_cap": Case(mask="b", cap=2),
    "dropout": Case(batch=2, mask="b:90,0", dropout=0.25),
    "group_dropout": Case(
        dropout=0.5, queries=60, keys=70, query_starts=(0, 41, 60), key_starts=(0, 35, 70)
    ),
    "replaced_rows": Case(fill="select", queries=140, keys=140, heads=1),
    "added_fill": Case(fill="add", queries=140, keys=140, heads=1),
}
HIDDEN_KEYS = 9
FILLS = {"select": -3e38, "add": -10000.0}


def rounded(x, element):
    if element != "bf16":
        return x.astype({"f16": np.float16, "f32": np.float32}[element])
    return (x.astype(np.float32).view(np.uint32) & 0xFFFF0000).view(np.float32)


def inputs_of(case):
    """Each input's element type and value, by name. The last is the result's gradient."""
    random = np.random.default_rng(1)

    def floats(element, *shape):
        return element, rounded(random.standard_normal(shape), element)

    value_dim = case.value_dim or case.dim
    key_batch = (
        len(case.query_starts) - 1 if case.query_starts and not case.key_starts else case.batch
    )
    inputs = {
        "q": floats(case.type, case.batch, case.heads, case.queries, case.dim),
        "k": floats(case.type, key_batch, case.kv_heads, case.keys, case.dim),
        "v": floats(case.type, key_batch, case.kv_heads, case.keys, value_dim),
    }
    for name in ("query_starts", "key_starts", "lengths"):
        if getattr(case, name):
            inputs[name] = "i32", np.array(getattr(case, name), np.int32)
    for batch, length in enumerate(case.lengths):
        inputs["k"][1][batch, :, length:] = inputs["v"][1][batch, :, length:] = np.nan
    if case.bias:
        inputs["bias"] = floats(case.type, *case.bias, case.queries, case.keys)
    if case.alibi:
        inputs["slopes"] = "f32", 0.25 ** np.arange(1, case.heads + 1, dtype=np.float32)
    if case.sinks:
        inputs["sinks"] = floats("f32", case.heads)
    if case.dropout:
        inputs["seed"] = "i64", np.array([0x123456789ABCDEF, 0xFFFFFFF0], np.int64)
    inputs["gradient"] = floats(case.type, case.batch, case.heads, case.queries, value_dim)
    return inputs


def region_of(case):
    """Lines that each make the next logit, written NEW, from the last, written OLD."""
    steps = []
    if case.bias:
        steps.append("%bias32 = attn.cast %bias[%b, %h, %i, %j] : f32\nNEW = attn.add OLD, %bias32")
    if case.alibi:
        steps.append(
            "%offset = attn.index %i + %keys - %queries - %j\n%distance = attn.abs %offset\n"
            "%far = attn.cast %distance : f32\n%penalty = attn.mul %far, %slopes[%h]\n"
            "NEW = attn.sub OLD, %penalty"
        )
    if case.cap:
        steps.append(
            f"%small = attn.div OLD, {case.cap:.1f}\n%bent = attn.tanh %small\nNEW = attn.mul %bent, {case.cap:.1f}"
        )
    if case.fill:
        fill = f"{FILLS[case.fill]:.1e}"
        steps.append(
            f"%late = attn.ge %j, {HIDDEN_KEYS}\n%past = attn.le %j, %i\n%keep = attn.and %late, %past\n"
            + (
                f"NEW = attn.select %keep, OLD, {fill}"
                if case.fill == "select"
                else f"%low = attn.add OLD, {fill}\nNEW = attn.select %keep, OLD, %low"
            )
        )
    lines = [s.replace("OLD", f"%s{n}").replace("NEW", f"%s{n + 1}") for n, s in enumerate(steps)]
    return "\n".join([*lines, f"attn.yield %s{len(steps)}"])


def graph_of(case, inputs):
    arguments = [
        f"%{name}: tensor<{'x'.join(map(str, value.shape))}x{element}>"
        for name, (element, value) in inputs.items()
        if name != "gradient"
    ]
    options = [f"scale = {case.dim**-0.5}", f'mask = "{case.mask}"']
    options += [
        f"{name} = %{name}"
        for name in ("query_starts", "key_starts", "sinks", "seed")
        if name in inputs
    ]
    options += ["key_lengths = %lengths"] * bool(case.lengths)
    options += [f"dropout = {case.dropout}"] * bool(case.dropout)
    return (
        f"func.func @f({', '.join(arguments)}) {{\n"
        f"%o = attn.attention %q, %k, %v {{{', '.join(options)}}} (%s0, %b, %h, %i, %j, %queries, %keys) {{\n"
        f"{region_of(case)}\n}}\nreturn %o\n}}\n"
    )


def run(graph, arrays, results, *flags):
    """Runs attn-run, and returns the results."""
    with tempfile.TemporaryDirectory() as folder:
        command = ["attn-run", "-", *flags]
        for number, array in enumerate(arrays):
            np.save(f"{folder}/in{number}.npy", array)
            command.append(f"--input={folder}/in{number}.npy")
        command += [f"--output={folder}/out{number}.npy" for number in range(results)]
        done = subprocess.run(command, input=graph, capture_output=True, text=True, check=False)
        assert done.returncode == 0, f"{flags}\n{graph}\n{done.stdout}{done.stderr}"
        return [np.load(f"{folder}/out{number}.npy") for number in range(results)]


def differentiated(case):
    return ["q", "k", "v"] + ["bias"] * bool(case.bias)


def gradients(case, *flags):
    inputs = inputs_of(case)
    arrays = [value for _, value in inputs.values()]
    flags += ("--backward",) + ("--dbias",) * bool(case.bias)
    return run(graph_of(case, inputs), arrays, len(differentiated(case)), *flags)
