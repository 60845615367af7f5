"""What is measured: the problems, attn-opt's graph for each, and who runs them."""

from dataclasses import dataclass

WINDOW = 1024
PEERS = {"cudnn": "cuDNN", "flash2": "FlashAttention-2", "flex": "FlexAttention"}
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

    @property
    def is_decode(self) -> bool:
        return self.queries == 1

    def suits(self, peer: str) -> bool:
        return peer == "flex" or (self.mask in ("full", "causal") and not self.cap)


ROWS = [
    Row("prefill full 4k", 4, 4096, 4096),
    Row("prefill causal 1k", 16, 1024, 1024, "causal"),
    Row("prefill causal 4k", 4, 4096, 4096, "causal", times_first_result=True),
    Row("prefill causal 16k", 1, 16384, 16384, "causal"),
    Row("prefill causal 4k d64", 4, 4096, 4096, "causal", dim=64),
    Row("prefill causal 4k d256", 4, 4096, 4096, "causal", dim=256, heads=16),
    Row("prefill window 8k", 2, 8192, 8192, "window"),
    Row("prefill softcap 4k", 4, 4096, 4096, "causal", cap=30.0),
    Row("prefill documents 16k", 1, 16384, 16384, "documents"),
    Row("decode 1x32k", 1, 1, 32768),
    Row("decode 8x32k", 8, 1, 32768, times_first_result=True),
    Row("decode 64x2k", 64, 1, 2048),
    Row("backward causal 4k", 4, 4096, 4096, "causal", is_backward=True),
]


@dataclass(frozen=True)
class Ours:
    """One way to compile a graph."""

    target: str
    variant: str = ""  # as given: SCHEDULE[;split_kv=N][;num_cu=N]

    @property
    def name(self) -> str:
        return f"{self.target} {self.variant}".strip()

    def options(self) -> tuple[str, int, int]:
        """The schedule, split_kv and num_cu. Raises ValueError for a number that is none."""
        schedule, numbers = [], {"split_kv": 0, "num_cu": 0}
        for part in filter(None, self.variant.split(";")):
            key, _, value = part.partition("=")
            if key in numbers:
                numbers[key] = int(value)
            else:
                schedule.append(part)
        return ",".join(schedule), numbers["split_kv"], numbers["num_cu"]


# A peer goes by its key in PEERS.
Contender = Ours | str


def name_of(contender: Contender) -> str:
    return contender.name if isinstance(contender, Ours) else contender


def graph(row: Row) -> str:
    """The batch, the lengths and the strides are given at launch, as PyTorch would give them."""
    batch = 1 if row.mask == "documents" else "?"

    def tensor(heads: int) -> str:
        return f"tensor<{batch}x{heads}x?x{row.dim}xbf16, strided<[?, ?, ?, 1]>>"

    inputs = {"q": tensor(row.heads), "k": tensor(row.kv_heads), "v": tensor(row.kv_heads)}
    options = [f"scale = {row.dim**-0.5}"]
    if row.mask != "full":
        options.append(f'mask = "t:{WINDOW - 1},0"' if row.mask == "window" else 'mask = "t"')
    if row.mask == "documents":
        inputs["starts"] = "tensor<?xi32>"
        options += ["query_starts = %starts", "key_starts = %starts"]
    results, op = "%out", "attn.attention %q, %k, %v"
    if row.is_backward:
        inputs |= {"o": inputs["q"], "lse": f"tensor<?x{row.heads}x?x1xf32>", "do": inputs["q"]}
        options += ["output = %o", "lse = %lse"]
        results, op = "%dq, %dk, %dv", "attn.attention_grad %q, %k, %v, %do"
    region = f""" (%score) {{
    %small = attn.div %score, {row.cap}
    %bounded = attn.tanh %small
    %logit = attn.mul %bounded, {row.cap}
    attn.yield %logit
  }}"""
    signature = ",\n    ".join(f"%{name}: {kind}" for name, kind in inputs.items())
    return f"""func.func @attention({signature}) {{
  {results} = {op} {{{", ".join(options)}}}{region if row.cap else ""}
  return {results}
}}
"""
