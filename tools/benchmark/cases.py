"""The problems that are measured, their inputs, and their right answers."""

import re
from dataclasses import dataclass, replace
from itertools import product
from pathlib import Path
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

Floats: TypeAlias = NDArray[np.float32]

ARCHS = ["gfx942", "gfx950", "gfx1100", "gfx1201"]
WHOLE_CHIP = {"gfx942": 304, "gfx950": 256, "gfx1100": 48, "gfx1201": 32, "gfx1250": 256}
SOFT_CAP = 30.0
TOLERANCES_HEADER = Path(__file__).parents[1] / "attn-run" / "tolerances.h"
TOLERANCES = dict(re.findall(r"#define (\w+) (.+)", TOLERANCES_HEADER.read_text()))


@dataclass(frozen=True)
class Case:
    """Attention at batch 1. Causal and windowed masks are aligned to the bottom right."""

    kind: str
    arch: str
    dim: int = 128
    dtype: str = "f16"
    mask: str = "causal"  # full, causal, window, or cache: the keys below a run-time length
    score: str = "plain"  # plain, softcap or alibi
    heads: int = 1
    kv_heads: int = 1
    seq_q: int = 4096
    seq_k: int = 4096
    window: int = 1024
    unused_keys: int = 0  # at the end of a cache
    num_cu: int = 4

    @property
    def name(self) -> str:
        return f"{self.arch} {self.kind} d{self.dim} {self.dtype}"

    @property
    def is_decode(self) -> bool:
        return self.mask == "cache"

    @property
    def scale(self) -> float:
        return float(self.dim**-0.5)

    @property
    def tolerance(self) -> float:
        """That of the absolute test in `attn-run --check`."""
        return float(TOLERANCES["BF16_TOLERANCE" if self.dtype == "bf16" else "TOLERANCE"])

    def distances(self) -> NDArray[np.int32]:
        """For each query and key, how far the key lies after the query's diagonal."""
        rows = np.arange(self.seq_k - self.seq_q, self.seq_k, dtype=np.int32)
        return np.arange(self.seq_k, dtype=np.int32) - rows[:, None]

    def visible(self) -> NDArray[np.bool_]:
        distances = self.distances()
        if self.mask == "full":
            return np.ones_like(distances, np.bool_)
        if self.mask == "window":
            return (distances <= 0) & (distances > -self.window)
        return distances <= -self.unused_keys

    def needed_flops(self) -> int:
        return 4 * self.heads * self.dim * int(self.visible().sum())

    def needed_bytes(self) -> int:
        """Q, and once each the K and V that some query sees."""
        keys = int(self.visible().any(axis=0).sum())
        return 2 * self.dim * (self.heads * self.seq_q + 2 * self.kv_heads * keys)


def decode_case(arch: str, dim: int = 128, dtype: str = "f16") -> Case:
    case = Case("decode", arch, dim, dtype, "cache", num_cu=WHOLE_CHIP[arch])
    return replace(case, heads=32, kv_heads=8, seq_q=1, seq_k=32768)


def rows_for(arch: str) -> list[Case]:
    formats = list(product([128, 64], ["f16", "bf16"]))
    masks = ["full", "causal", "window"]
    return [
        *(Case(mask, arch, dim, dtype, mask) for mask in masks for dim, dtype in formats),
        Case("short", arch, heads=8, kv_heads=8, seq_q=512, seq_k=512),
        *(Case(score, arch, score=score) for score in ["softcap", "alibi"]),
        *(decode_case(arch, dim, dtype) for dim, dtype in formats),
    ]


def rows() -> list[Case]:
    """The targets of one problem are adjacent."""
    return [case for alike in zip(*map(rows_for, ARCHS)) for case in alike]


def rounded(values: Floats, dtype: str) -> Floats:
    """Exactly representable in the 16-bit type."""
    if dtype == "f16":
        return values.astype(np.float16).astype(np.float32)
    return (values.view(np.uint32) & np.uint32(0xFFFF0000)).view(np.float32)


def inputs(case: Case) -> dict[str, Floats]:
    """Normal values. A decode query is larger, so that its result stands clear of the tolerance."""
    random = np.random.default_rng(0)
    q = random.standard_normal((case.heads, case.seq_q, case.dim), np.float32)
    k, v = random.standard_normal((2, case.kv_heads, case.seq_k, case.dim), np.float32)
    tensors = {"q": q * np.float32(4 if case.is_decode else 1), "k": k, "v": v}
    slopes = np.exp2(-8 * np.arange(1, case.heads + 1, dtype=np.float32) / case.heads)
    return {**{name: rounded(x, case.dtype) for name, x in tensors.items()}, "slopes": slopes}


def reference(case: Case, given: dict[str, Floats]) -> Floats:
    out = np.empty_like(given["q"])
    hidden = ~case.visible()
    for head in range(case.heads):
        kv_head = head // (case.heads // case.kv_heads)
        scores = given["q"][head] @ given["k"][kv_head].T * np.float32(case.scale)
        if case.score == "softcap":
            scores = SOFT_CAP * np.tanh(scores / SOFT_CAP)
        if case.score == "alibi":
            scores += given["slopes"][head] * case.distances().astype(np.float32)
        scores[hidden] = -np.inf
        weights = np.exp(scores - scores.max(axis=1, keepdims=True))
        out[head] = weights @ given["v"][kv_head] / weights.sum(axis=1, keepdims=True)
    return out
