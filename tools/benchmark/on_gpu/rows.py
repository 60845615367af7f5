"""What is measured: the problems, attn-opt's graph for each, and who runs them."""

import random
from dataclasses import dataclass

WINDOW, BLOCK, PAGE = 1024, 128, 16
CACHE_SCALE = 0.75  # of an 8-bit cache
PEERS = {"cudnn": "cuDNN", "flash2": "FlashAttention-2", "flex": "FlexAttention"}
PEERS |= {"cublas": "cuBLAS", "copy": "A copy"}
TARGETS = ["sm_90a", "sm_80"]


@dataclass(frozen=True)
class Row:
    name: str
    batch: int
    queries: int
    keys: int
    mask: str = "full"
    dim: int = 128
    heads: int = 32
    kv_heads: int = 8
    cap: float = 0.0
    is_backward: bool = False
    # Each takes a new process for every contender, so only a few rows do.
    times_first_result: bool = False
    lengths: tuple[int, ...] = ()  # of each sequence, in a paged cache with packed queries
    is_matmul: bool = False  # of the queries with the keys alone, as in a linear layer
    is_fp8: bool = False  # Q, K and V in prefill; in decode, K and V, with a scale for each
    latent_dim: int = 0  # V is so many of the columns of K

    @property
    def is_decode(self) -> bool:
        return self.queries == 1

    @property
    def value_dim(self) -> int:
        return self.latent_dim or self.dim

    @property
    def has_cache_scales(self) -> bool:
        return self.is_fp8 and self.is_decode

    def suits(self, peer: str) -> bool:
        if self.is_matmul or peer == "cublas":
            return self.is_matmul and peer == "cublas"
        if self.latent_dim or peer == "copy":
            return bool(self.latent_dim) and peer == "copy"
        is_plain = self.mask in ("full", "causal") and not self.cap
        return not self.lengths and not self.is_fp8 and (peer == "flex" or is_plain)


def paged_rows(name: str, lengths: list[int]) -> list[Row]:
    """An uneven batch, and an even one with as many keys."""
    count, total = len(lengths), sum(lengths)
    even = [(total + n) // count for n in range(count)]
    named = {name: lengths, f"{name} even": even}
    return [Row(key, count, 1, max(x), lengths=tuple(x)) for key, x in named.items()]


def log_normal(count: int) -> list[int]:
    draws = random.Random(0)
    return [int(draws.lognormvariate(7, 1)) for _ in range(count)]


ROWS = [
    Row("prefill full 4k", 4, 4096, 4096),
    Row("prefill causal 1k", 16, 1024, 1024, "causal"),
    Row("prefill causal 4k", 4, 4096, 4096, "causal", times_first_result=True),
    Row("prefill causal 16k", 1, 16384, 16384, "causal"),
    Row("prefill causal 4k d64", 4, 4096, 4096, "causal", dim=64),
    Row("prefill causal 4k d256", 4, 4096, 4096, "causal", dim=256, heads=16),
    Row("prefill full 4k fp8", 4, 4096, 4096, is_fp8=True),
    Row("prefill causal 4k fp8", 4, 4096, 4096, "causal", is_fp8=True),
    Row("prefill causal 4k d256 fp8", 4, 4096, 4096, "causal", dim=256, heads=16, is_fp8=True),
    Row("prefill window 8k", 2, 8192, 8192, "window"),
    Row("prefill softcap 4k", 4, 4096, 4096, "causal", cap=30.0),
    Row("prefill documents 16k", 1, 16384, 16384, "documents"),
    Row("prefill ids 16k", 1, 16384, 16384, "ids"),
    Row("prefill blocks 16k", 1, 16384, 16384, "blocks"),
    Row("prefill additive 4k", 4, 4096, 4096, "additive"),
    Row("prefill bias 4k", 4, 4096, 4096, "bias"),
    Row("decode 1x32k", 1, 1, 32768),
    Row("decode 8x32k", 8, 1, 32768, times_first_result=True),
    Row("decode 64x2k", 64, 1, 2048),
    Row("decode paged 64x2k", 64, 1, 2048, lengths=(2048,) * 64),
    Row("decode 8x32k fp8", 8, 1, 32768, is_fp8=True),
    Row("decode 64x2k fp8", 64, 1, 2048, is_fp8=True),
    Row("decode paged 64x2k fp8", 64, 1, 2048, lengths=(2048,) * 64, is_fp8=True),
    Row("decode latent", 64, 1, 8192, dim=576, latent_dim=512, heads=16, kv_heads=1),
    *paged_rows("decode lognormal", log_normal(64)),
    *paged_rows("decode one-long", [32768] + [256] * 63),
    Row("backward causal 4k", 4, 4096, 4096, "causal", is_backward=True),
    Row("matmul square", 1, 4096, 4096, dim=4096, is_matmul=True),
    Row("matmul one-row", 1, 1, 8192, dim=8192, is_matmul=True),
]


@dataclass(frozen=True)
class Ours:
    """One way to compile a graph."""

    target: str
    variant: str = ""  # as given: SCHEDULE[;split_kv=N][;num_cu=N][;batch_invariant=1]

    @property
    def name(self) -> str:
        return f"{self.target} {self.variant}".strip()

    def options(self) -> tuple[str, dict[str, int]]:
        """The schedule, and the other options. Raises ValueError for a number that is none."""
        schedule, numbers = [], {"split_kv": 0, "num_cu": 0, "batch_invariant": 0}
        for part in filter(None, self.variant.split(";")):
            key, _, value = part.partition("=")
            if key in numbers:
                numbers[key] = int(value)
            else:
                schedule.append(part)
        return ",".join(schedule), numbers


# A peer goes by its key in PEERS.
Contender = Ours | str


def name_of(contender: Contender) -> str:
    return contender.name if isinstance(contender, Ours) else contender


# For each mask that is a tensor: its type, and how the score becomes the logit.
HIDE = "%logit = attn.select %keep, %score, -inf"
ADD = ["%bias = attn.cast %x[%i, %j] : f32", "%logit = attn.add %score, %bias"]
MASK_TENSORS = {
    "ids": ("?xi32", ["%keep = attn.eq %x[%i], %x[%j]", HIDE]),
    "blocks": ("?x?xi1", [f"%keep = attn.load %x[%i / {BLOCK}, %j / {BLOCK}]", HIDE]),
    "additive": ("?x?xbf16", ADD),
    "bias": ("?x?xbf16", ADD),
}


SCALED_CACHE = """%{x}_wide = attn.cast %{x}_cache : f32
  %{x}_scaled = attn.mul %{x}_wide, %{x}_scale
  %{x} = attn.cast %{x}_scaled : bf16
  """


def paged_graph(row: Row) -> str:
    cache = f"tensor<?x{PAGE}x{row.kv_heads}x{row.dim}x{'f8E4M3FN' if row.is_fp8 else 'bf16'}>"
    shape = f"[dim(%table, 0), dim(%table, 1) * {PAGE}, {row.kv_heads}, {row.dim}]"
    views = "".join(
        f"""
  %{x}_pages = attn.gather %{x}_pool, %table {{axis = 0}}
  %{x}_tokens = attn.reshape %{x}_pages {shape}
  %{x}{"_cache" * row.is_fp8} = attn.transpose %{x}_tokens [0, 2, 1, 3]
  {SCALED_CACHE.format(x=x) * row.is_fp8}""".rstrip()
        for x in "kv"
    )
    scales = ",\n    %k_scale: tensor<1xf32>, %v_scale: tensor<1xf32>" * row.is_fp8
    return f"""func.func @attention(%tokens: tensor<1x?x{row.heads}x{row.dim}xbf16>,
    %k_pool: {cache}, %v_pool: {cache},
    %table: tensor<?x?xi32>, %starts: tensor<?xi32>, %lengths: tensor<?xi32>{scales}) {{{views}
  %q = attn.transpose %tokens [0, 2, 1, 3]
  %heads = attn.attention %q, %k, %v {{mask = "b", query_starts = %starts, key_lengths = %lengths}}
  %out = attn.transpose %heads [0, 2, 1, 3]
  return %out
}}
"""


def matmul_graph(row: Row) -> str:
    """Only the rows are given at launch."""
    return f"""func.func @linear(%x: tensor<?x{row.dim}xbf16>, %w: tensor<{row.keys}x{row.dim}xbf16>) {{
  %turned = attn.transpose %w [1, 0]
  %out = attn.matmul %x, %turned
  return %out
}}
"""


def graph(row: Row) -> str:
    """The batch, the lengths and the strides are given at launch, as PyTorch would give them."""
    if row.is_matmul:
        return matmul_graph(row)
    if row.lengths:
        return paged_graph(row)
    batch = 1 if row.mask == "documents" else "?"

    def tensor(heads: int, is_fp8: bool) -> str:
        element = "f8E4M3FN" if is_fp8 else "bf16"
        return f"tensor<{batch}x{heads}x?x{row.dim}x{element}, strided<[?, ?, ?, 1]>>"

    multiplies_fp8 = row.is_fp8 and not row.is_decode
    inputs = {"q": tensor(row.heads, multiplies_fp8)}
    inputs |= dict.fromkeys("kv", tensor(row.kv_heads, row.is_fp8))
    views = ""
    if row.latent_dim:
        del inputs["v"]
        views = f"%v = attn.slice %k [0, 0, 0, 0] [dim(%k, 0), 1, dim(%k, 2), {row.latent_dim}]\n  "
    if row.has_cache_scales:
        inputs |= {f"{x}_cache": inputs.pop(x) for x in "kv"}
        inputs |= {f"{x}_scale": "tensor<1xf32>" for x in "kv"}
        views = "".join(SCALED_CACHE.format(x=x) for x in "kv")
    options = [f"scale = {row.dim**-0.5}"]
    if row.mask not in ("full", "additive", "bias"):
        options.append(f'mask = "t:{WINDOW - 1},0"' if row.mask == "window" else 'mask = "t"')
    if row.mask == "documents":
        inputs["starts"] = "tensor<?xi32>"
        options += ["query_starts = %starts", "key_starts = %starts"]
    lines: list[str] = []
    if row.mask in MASK_TENSORS:
        kind, lines = MASK_TENSORS[row.mask]
        inputs["x"] = f"tensor<{kind}>"
    elif row.cap:
        lines = [f"%small = attn.div %score, {row.cap}", "%bounded = attn.tanh %small"]
        lines.append(f"%logit = attn.mul %bounded, {row.cap}")
    results, op = "%out", "attn.attention %q, %k, %v"
    if row.is_backward:
        inputs |= {"o": inputs["q"], "lse": f"tensor<?x{row.heads}x?x1xf32>", "do": inputs["q"]}
        options += ["output = %o", "lse = %lse"]
        results, op = "%dq, %dk, %dv", "attn.attention_grad %q, %k, %v, %do"
    region = "\n    ".join([" (%score, %b, %h, %i, %j) {", *lines, "attn.yield %logit\n  }"])
    signature = ",\n    ".join(f"%{name}: {kind}" for name, kind in inputs.items())
    return f"""func.func @attention({signature}) {{
  {views}{results} = {op} {{{", ".join(options)}}}{" : bf16" * multiplies_fp8}{region if lines else ""}
  return {results}
}}
"""
