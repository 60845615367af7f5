"""attn-opt's side of a row: the attention as a plain tensor graph, compiled with default flags."""

from dataclasses import replace

from cases import SOFT_CAP, Case
from measure import Process, Run, Setup, problem_for, run_code, whole_process


def mask_lines(case: Case) -> list[str]:
    """From %logits to %weights."""
    visible = {
        "full": [],
        "causal": ["%visible = attn.le %j, %i"],
        "window": [
            f"%edge = attn.sub %i, {case.window}",
            "%past = attn.le %j, %i",
            "%recent = attn.gt %j, %edge",
            "%visible = attn.and %past, %recent",
        ],
        "cache": ["%visible = attn.lt %j, %length"],
    }[case.mask]
    if not visible:
        return ["%weights = attn.softmax %logits"]
    masked = "%masked = attn.select %visible, %logits, -inf"
    return [*visible, masked, "%weights = attn.softmax %masked"]


def score_lines(case: Case) -> list[str]:
    """From %products to %logits."""
    return {
        "plain": [f"%logits = attn.mul %products, {case.scale}"],
        "softcap": [
            f"%scores = attn.mul %products, {case.scale}",
            f"%shrunk = attn.div %scores, {SOFT_CAP}",
            "%bounded = attn.tanh %shrunk",
            f"%logits = attn.mul %bounded, {SOFT_CAP}",
        ],
        "alibi": [
            f"%scores = attn.mul %products, {case.scale}",
            "%steps = attn.sub %j, %i",
            "%distance = attn.cast %steps : f32",
            f"%slope = attn.reshape %slopes [{case.heads}, 1, 1]",
            "%bias = attn.mul %distance, %slope",
            "%logits = attn.add %scores, %bias",
        ],
    }[case.score]


def parameters(case: Case) -> dict[str, str]:
    kv = f"tensor<1x{case.kv_heads}x{case.seq_k}x{case.dim}x{case.dtype}>"
    types = {"q": f"tensor<1x{case.heads}x{case.seq_q}x{case.dim}x{case.dtype}>", "k": kv, "v": kv}
    if case.score == "alibi":
        types["slopes"] = f"tensor<{case.heads}xf32>"
    if case.is_decode:
        types["length"] = "tensor<1xi32>"
    return types


def graph(case: Case) -> str:
    """Prefill has equal lengths and no groups. Decode makes a group's heads the rows."""
    rows = case.seq_q * case.heads // case.kv_heads
    body = [
        f"%queries = attn.reshape %q [1, {case.kv_heads}, {rows}, {case.dim}]",
        "%keys = attn.transpose %k [0, 1, 3, 2]",
        "%products = attn.matmul %queries, %keys : f32",
        f"%i = attn.iota [{rows}, 1] {{axis = 0}}",
        f"%j = attn.iota [{case.seq_k}]",
        *score_lines(case),
        *mask_lines(case),
        f"%halves = attn.cast %weights : {case.dtype}",
        "%mixed = attn.matmul %halves, %v",
        f"%out = attn.reshape %mixed [1, {case.heads}, {case.seq_q}, {case.dim}]",
        "return %out",
    ]
    signature = ", ".join(f"%{name}: {kind}" for name, kind in parameters(case).items())
    return f"func.func @attention({signature}) {{\n" + "".join(f"  {x}\n" for x in body) + "}\n"


def measure(setup: Setup, case: Case) -> tuple[Run, Process]:
    """Leaves the graph in the cache directory, for those who want to tune it."""
    source = setup.cache / "graphs" / f"{case.name.replace(' ', '-')}.ir"
    source.parent.mkdir(parents=True, exist_ok=True)
    source.write_text(graph(case))
    code = setup.scratch / "ours.hsaco"
    flags = [f"--arch={case.arch}", f"--num-cu={case.num_cu}", "-o", str(code)]
    process = whole_process(setup.tools / "attn-opt", source, *flags)

    problem = problem_for(case, setup.scratch)
    files = [f"--input={problem.file(name)}" for name in parameters(case)]
    run = run_code(setup, case, code, [*files, f"--output={problem.file('out')}"])
    return replace(run, error=problem.check()), process
