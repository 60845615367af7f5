# REQUIRES: torch
# RUN: %python %s
"""The kernels agree with PyTorch's autograd in float64."""

import itertools

import numpy as np
import torch
from dropout_reference import keep_mask
from gradient_cases import CASES, DEVICE, FILLS, HIDDEN_KEYS, differentiated, gradients, inputs_of
from tolerances import TOLERANCE


def visible(mask, i, j, queries, keys):
    side, _, numbers = mask.partition(":")
    left, right, sinks = [*map(int, (numbers or "-1,0").split(",")), 0][:3]
    diagonal = i + (keys - queries) * (side == "b")
    is_near = (j >= diagonal - left) | (j < sinks) | (left < 0)
    return (is_near & (j <= diagonal + right)) | (side == "0")


def attend(case, x, sequence, q, k, v):
    queries, keys = q.shape[1], k.shape[1]
    k, v = (t.repeat_interleave(case.heads // case.kv_heads, 0) for t in (k, v))
    i, j = torch.arange(queries)[:, None], torch.arange(keys)
    s = q @ k.mT * case.dim**-0.5
    if case.bias:
        s = s + x["bias"][sequence % case.bias[0]]
    if case.alibi:
        s = s - x["slopes"][:, None, None] * (i + keys - queries - j).abs()
    if case.cap:
        s = case.cap * torch.tanh(s / case.cap)
    if case.fill:
        s = torch.where(
            (j >= HIDDEN_KEYS) & (j <= i), s, FILLS[case.fill] + s * (case.fill == "add")
        )
    seen = visible(case.mask, i, j, queries, keys)
    # One more column is the sink, or takes the weight of a row that sees no key.
    last = torch.where(seen.any(-1, keepdim=True), -torch.inf, 0.0).double()
    last = x["sinks"][:, None, None] if case.sinks else last
    logits = torch.cat([s.masked_fill(~seen, -torch.inf), last.expand(case.heads, queries, 1)], -1)
    p = logits.softmax(-1)[..., :-1]
    if case.dropout:
        heads = range(sequence * case.heads, (sequence + 1) * case.heads)
        kept = [keep_mask(*x["seed"].tolist(), h, queries, keys, case.dropout) for h in heads]
        p = p * torch.tensor(np.array(kept)) / (1 - case.dropout)
    return p @ v


def autograd(case):
    x = {name: torch.tensor(value) for name, (_, value) in inputs_of(case).items()}
    x = {name: t.double().requires_grad_() if t.is_floating_point() else t for name, t in x.items()}

    def part(starts, sequence):
        return (0, slice(None), slice(*starts[sequence : sequence + 2])) if starts else sequence

    loss = 0
    for n in range(len(case.query_starts) - 1 if case.query_starts else case.batch):
        rows, columns = part(case.query_starts, n), part(case.key_starts, n)
        length = case.lengths[n] if case.lengths else None
        k, v = (x[name][columns][:, :length] for name in "kv")
        loss = loss + (attend(case, x, n, x["q"][rows], k, v) * x["gradient"][rows]).sum()
    return torch.autograd.grad(loss, [x[name] for name in differentiated(case)])


ways = itertools.cycle(
    [["--arch=gfx950"], ["--deterministic"], ["--arch=gfx1201"], ["--arch=gfx1100"]]
)
for name, case in CASES.items():
    wanted = autograd(case)
    tolerance = TOLERANCE["bf16" if case.type == "bf16" else "f16"]
    for flags in [["--arch=gfx942"], next(ways)]:
        for got, want in zip(gradients(case, f"--device={DEVICE}", *flags), wanted, strict=True):
            np.testing.assert_allclose(
                got, want.numpy(), tolerance, tolerance, err_msg=f"{name} {flags}"
            )
