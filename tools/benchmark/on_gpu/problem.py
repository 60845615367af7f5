"""A row's tensors, the work that it needs, and its answer by plain PyTorch in f32."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cached_property

import torch
from torch import Tensor

from on_gpu.rows import BLOCK, CACHE_SCALE, PAGE, WINDOW, Row

DEVICE = "cuda"
MEAN_DOCUMENT = 1500
BLOCK_DENSITY = 0.15  # off the diagonal
SHARPNESS = 4  # a power of two, so that it can be undone
# Of a token's error beside its size plus the mean size. A gradient's first tokens cancel heavily.
TOLERANCE, GRADIENT_TOLERANCE = 0.02, 0.1
FP8_TOLERANCE = 0.04  # where the weights are rounded to 8 bits

# FlexAttention's form: whether query i sees key j, given the batch, the head, i and j.
Mask = Callable[[Tensor, Tensor, Tensor, Tensor], Tensor]


def worst_error(got: Tensor, want: Tensor) -> float:
    """Long rows average out to small values, so an absolute tolerance would pass anything."""
    sizes = want.norm(dim=-1)
    errors = (got.detach().float() - want).norm(dim=-1) / (sizes + sizes.mean())
    return float(errors.nan_to_num(nan=torch.inf, posinf=torch.inf).max())


def cache_scales(row: Row) -> list[Tensor]:
    return [torch.tensor([CACHE_SCALE], device=DEVICE)] * 2 if row.has_cache_scales else []


class Problem:
    def __init__(self, row: Row) -> None:
        self.row = row
        torch.manual_seed(0)

        def draw(heads: int, tokens: int) -> Tensor:
            shape = (row.batch, heads, tokens, row.dim)
            return torch.randn(shape, device=DEVICE, dtype=torch.bfloat16)

        self.q = draw(row.heads, row.queries)
        self.k, self.v = draw(row.kv_heads, row.keys), draw(row.kv_heads, row.keys)
        if row.is_fp8:
            self.k, self.v = self.k.to(torch.float8_e4m3fn), self.v.to(torch.float8_e4m3fn)
            self.q = self.q if row.is_decode else self.q.to(torch.float8_e4m3fn)
        if row.latent_dim:
            self.v = self.k[..., : row.latent_dim]
        self.do = draw(row.heads, row.queries)
        is_start = torch.rand(row.keys, generator=torch.Generator().manual_seed(0))
        is_start = is_start < 1 / MEAN_DOCUMENT
        is_start[0] = True
        starts = [*is_start.nonzero().flatten().tolist(), row.keys]
        self.starts = torch.tensor(starts, device=DEVICE, dtype=torch.int32)
        document = is_start.cumsum(0).to(DEVICE)
        count = -(-row.keys // BLOCK)
        blocks = torch.rand(count, count, generator=torch.Generator().manual_seed(0))
        blocks = ((blocks < BLOCK_DENSITY) | torch.eye(count, dtype=torch.bool)).to(DEVICE)
        masks: dict[str, Mask] = {
            "causal": lambda b, h, i, j: j <= i,
            "window": lambda b, h, i, j: (j <= i) & (i - j < WINDOW),
            "documents": lambda b, h, i, j: (j <= i) & (document[i] == document[j]),
            "blocks": lambda b, h, i, j: (j <= i) & blocks[i // BLOCK, j // BLOCK],
        }
        masks |= {"ids": masks["documents"], "additive": masks["causal"]}
        self.mask = masks.get(row.mask)
        extras = {"documents": self.starts, "ids": document.int(), "blocks": blocks}
        if row.mask == "additive":
            extras["additive"] = torch.where(self.hidden, -torch.inf, 0).to(torch.bfloat16)
        if row.mask == "bias":
            extras["bias"] = torch.randn(row.queries, row.keys, device=DEVICE).to(torch.bfloat16)
        self.bias = extras.get("bias")
        self.inputs = [self.q, self.k] if row.latent_dim else [self.q, self.k, self.v]
        self.inputs += [extras[row.mask]] if row.mask in extras else []
        self.inputs += cache_scales(row)

    def empty_results(self) -> list[Tensor]:
        if self.row.is_backward:
            return [torch.empty_like(x) for x in (self.q, self.k, self.v)]
        return [self.q.new_empty((*self.q.shape[:-1], self.row.value_dim), dtype=torch.bfloat16)]

    @property
    def tolerance(self) -> float:
        if self.q.dtype == torch.float8_e4m3fn:
            return FP8_TOLERANCE
        return GRADIENT_TOLERANCE if self.row.is_backward else TOLERANCE

    @property
    def cache_bytes(self) -> int:
        return self.k.nbytes * (1 if self.row.latent_dim else 2)

    @cached_property
    def hidden(self) -> Tensor:
        i = torch.arange(self.row.queries, device=DEVICE)[:, None]
        j = torch.arange(self.row.keys, device=DEVICE)
        return ~self.mask(i, i, i, j) if self.mask else torch.zeros_like(i + j, dtype=torch.bool)

    @cached_property
    def flops(self) -> float:
        """Of the visible pairs alone: two products forward, and five backward."""
        row, pairs = self.row, int((~self.hidden).sum())
        columns = 5 * row.dim if row.is_backward else row.dim + row.value_dim
        return 2 * columns * pairs * row.batch * row.heads

    def attend(self, q: Tensor, k: Tensor, v: Tensor) -> tuple[Tensor, Tensor]:
        """The output and log-sum-exp of the heads that share one K and V."""
        if self.row.has_cache_scales:
            k, v = k * CACHE_SCALE, v * CACHE_SCALE
        scores = q @ k.T * self.row.dim**-0.5
        if self.row.cap:
            scores = self.row.cap * torch.tanh(scores / self.row.cap)
        if self.bias is not None:
            scores = scores + self.bias
        scores = scores.masked_fill(self.hidden, -torch.inf)
        return scores.softmax(-1) @ v, scores.logsumexp(-1, keepdim=True)

    def solve(self) -> list[Tensor]:
        """The output, the log-sum-exp and, for a backward row, dQ, dK and dV."""
        row, group = self.row, self.row.heads // self.row.kv_heads
        parts = []
        for batch in range(row.batch):
            for head in range(row.kv_heads):
                heads = slice(head * group, (head + 1) * group)
                inputs = [self.q[batch, heads], self.k[batch, head], self.v[batch, head]]
                inputs = [x.float().requires_grad_(row.is_backward) for x in inputs]
                out, lse = self.attend(*inputs)
                parts.append([out.detach(), lse.detach()])
                if row.is_backward:
                    parts[-1] += torch.autograd.grad(out, inputs, self.do[batch, heads].float())
        whole = [torch.stack(pieces) for pieces in zip(*parts)]
        return [x.reshape(row.batch, -1, *x.shape[-2:]) for x in whole]

    @cached_property
    def answer(self) -> list[Tensor]:
        return self.solve()

    @cached_property
    def sharp_answer(self) -> list[Tensor]:
        with self.sharpened():
            return self.solve()

    @contextmanager
    def sharpened(self) -> Iterator[None]:
        """Larger scores, on which a soft cap and a softmax's rescaling have more to do."""
        self.q.copy_(self.q.float() * SHARPNESS)
        try:
            yield
        finally:
            self.q.copy_(self.q.float() / SHARPNESS)

    def error(self, run: Callable[[], list[Tensor]], is_sharp: bool = False) -> float:
        if self.row.is_backward:
            return max(map(worst_error, run(), self.answer[2:]))
        if not is_sharp:
            return worst_error(run()[0], self.answer[0])
        want = self.sharp_answer[0]
        with self.sharpened():
            return worst_error(run()[0], want)


class PagedProblem(Problem):
    """One step of a server: a query for each sequence, whose pages lie anywhere in the cache."""

    def __init__(self, row: Row) -> None:
        self.row = row
        torch.manual_seed(0)
        counts = [-(-length // PAGE) for length in row.lengths]
        self.pages = torch.randperm(sum(counts), device=DEVICE).split(counts)
        self.q, self.k, self.v = (
            torch.randn((*shape, row.dim), device=DEVICE, dtype=torch.bfloat16)
            for shape in [(1, row.batch, row.heads), *[(sum(counts), PAGE, row.kv_heads)] * 2]
        )
        if row.is_fp8:
            self.k, self.v = self.k.to(torch.float8_e4m3fn), self.v.to(torch.float8_e4m3fn)
        table = torch.nn.utils.rnn.pad_sequence(list(self.pages), batch_first=True)
        numbers = [table, torch.arange(row.batch + 1), torch.tensor(row.lengths)]
        self.inputs = [self.q, self.k, self.v, *(x.to(DEVICE, torch.int32) for x in numbers)]
        self.inputs += cache_scales(row)

    @property
    def cache_bytes(self) -> int:
        return 2 * sum(self.row.lengths) * int(self.k[0, 0].nbytes)

    @cached_property
    def flops(self) -> float:
        return 4 * self.row.dim * self.row.heads * sum(self.row.lengths)

    def solve(self) -> list[Tensor]:
        row, outputs = self.row, []
        caches = [x.float() * (CACHE_SCALE if row.is_fp8 else 1) for x in (self.k, self.v)]
        for q, pages, length in zip(self.q[0], self.pages, row.lengths):
            k, v = (x[pages].flatten(0, 1)[:length].transpose(0, 1) for x in caches)
            scores = q.float().view(row.kv_heads, -1, row.dim) @ k.mT * row.dim**-0.5
            outputs.append((scores.softmax(-1) @ v).flatten(0, 1))
        return [torch.stack(outputs)[None]]


class MatmulProblem(Problem):
    """Q is the input of a linear layer, and K its weights. The result has Q's shape."""

    def __init__(self, row: Row) -> None:
        self.row = row
        torch.manual_seed(0)
        self.q, self.k = (
            torch.randn(rows, row.dim, device=DEVICE, dtype=torch.bfloat16)
            for rows in (row.queries, row.keys)
        )
        self.inputs = [self.q, self.k]

    @property
    def cache_bytes(self) -> int:
        return int(self.k.nbytes)

    @cached_property
    def flops(self) -> float:
        return 2 * self.row.queries * self.row.keys * self.row.dim

    def solve(self) -> list[Tensor]:
        return [self.q.float() @ self.k.float().T]


def problem_of(row: Row) -> Problem:
    if row.is_matmul:
        return MatmulProblem(row)
    return PagedProblem(row) if row.lengths else Problem(row)
