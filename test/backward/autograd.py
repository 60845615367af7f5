# REQUIRES: torch
# RUN: %python %s
"""The kernels agree with PyTorch's autograd in float64."""

import numpy as np
import torch
from dropout_reference import keep_mask
from gradient_cases import FILLS, GRAPHS, HIDDEN_KEYS
from programs import run
from tolerances import TOLERANCE, assert_close
from under_test import MAIN_TARGET, targets_for


def visible(mask, i, j, queries, keys):
    side, _, numbers = mask.partition(":")
    left, right, sinks = [*map(int, (numbers or "-1,0").split(",")), 0][:3]
    diagonal = i + (keys - queries) * (side == "b")
    is_near = (j >= diagonal - left) | (j < sinks) | (left < 0)
    return (is_near & (j <= diagonal + right)) | (side == "0")


def attend(graph, x, sequence, q, k, v):
    case, queries, keys = graph.case, q.shape[1], k.shape[1]
    k, v = (t.repeat_interleave(case.heads // case.kv_heads, 0) for t in (k, v))
    i, j = torch.arange(queries)[:, None], torch.arange(keys)
    s = q @ k.mT * case.dim**-0.5
    if graph.bias:
        s = s + x["bias"][sequence % graph.bias[0]]
    if graph.alibi:
        s = s - x["slopes"][:, None, None] * (i + keys - queries - j).abs()
    if graph.cap:
        s = graph.cap * torch.tanh(s / graph.cap)
    if graph.fill:
        s = torch.where(
            (j >= HIDDEN_KEYS) & (j <= i), s, FILLS[graph.fill] + s * (graph.fill == "add")
        )
    seen = visible(case.mask, i, j, queries, keys)
    # One more column is the sink, or takes the weight of a row that sees no key.
    last = torch.where(seen.any(-1, keepdim=True), -torch.inf, 0.0).double()
    last = x["sinks"][:, None, None] if case.sinks else last
    logits = torch.cat([s.masked_fill(~seen, -torch.inf), last.expand(case.heads, queries, 1)], -1)
    p = logits.softmax(-1)[..., :-1]
    if graph.dropout:
        heads = range(sequence * case.heads, (sequence + 1) * case.heads)
        kept = [keep_mask(*x["seed"].tolist(), h, queries, keys, graph.dropout) for h in heads]
        p = p * torch.tensor(np.array(kept)) / (1 - graph.dropout)
    return p @ v


def autograd(graph):
    case, of_output = graph.case, torch.tensor(graph.of_output)
    x = {name: torch.tensor(value) for name, value in graph.named_inputs.items()}
    x = {name: t.requires_grad_(t.is_floating_point()) for name, t in x.items()}

    def part(starts, sequence):
        return (0, slice(None), slice(*starts[sequence : sequence + 2])) if starts else sequence

    loss = 0
    for n in range(case.batch):
        rows, columns = part(case.query_starts, n), part(case.key_starts, n)
        length = case.lengths[n] if case.lengths else None
        k, v = (x[name][columns][:, :length] for name in ("k_stored", "v_stored"))
        loss = loss + (attend(graph, x, n, x["q_stored"][rows], k, v) * of_output[rows]).sum()
    return torch.autograd.grad(loss, [x[name] for name in graph.differentiated])


for name, graph in GRAPHS.items():
    wanted = autograd(graph)
    tolerance = TOLERANCE["bf16" if graph.case.element == "bf16" else "f16"]
    ways = [(target, []) for target in targets_for(name)] + [(MAIN_TARGET, ["--deterministic"])]
    for target, flags in ways:
        results = run(graph.source, graph.backward_inputs, target, graph.backward_flags + flags)
        for got, want in zip(results, wanted, strict=True):
            assert_close(got, want.numpy(), tolerance, f"{name} on {target} {flags}")
