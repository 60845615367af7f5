# RUN: %python %s
"""--wrt reaches the floats that the scores read: biases, tables, slopes, scales and sinks."""

from dataclasses import dataclass, field

import numpy as np
from c_api import Refusal, refuses
from elements import tensor
from programs import REFERENCE, attn_opt, attn_run, plans
from tape import Taped, attend, check_wrt, floats
from under_test import MAIN_TARGET, TARGETS, deal_in_turn

B, H, SQ, SK = 2, 4, 45, 70
SCORES = "[dim(%q, 0), 4, dim(%q, 2), dim(%k, 2)]"


def unfused(arguments, scores, has_sink, element):
    """`scores` makes %logits from %s, and with a sink, %sink. Two heads share each of K and V."""
    rows = {heads: tensor(element, "?", heads, "?", 64) for heads in (2, 4)}
    weights = "%weights = attn.softmax %masked"
    if has_sink:
        weights = f"""%column = attn.broadcast %sink [dim(%q, 0), 4, dim(%q, 2), 1]
  %columns = attn.concat %masked, %column
  %all = attn.softmax %columns
  %weights = attn.slice %all [0, 0, 0, 0] {SCORES}"""
    repeated = "".join(
        f"""%{x}5 = attn.reshape %{x} [?, 2, 1, ?, 64]
  %{x}s = attn.broadcast %{x}5 [dim(%q, 0), 2, 2, dim(%k, 2), 64]
  %{x}4 = attn.reshape %{x}s [?, 4, ?, 64]
  """
        for x in "kv"
    )
    return f"""
func.func @f(%q: {rows[4]}, %k: {rows[2]}, %v: {rows[2]}, {arguments}) {{
  {repeated}%keys = attn.transpose %k4 [0, 1, 3, 2]
  %products = attn.matmul %q, %keys : f32
  %s = attn.mul %products, 0.125
  {scores}
  %i = attn.iota [dim(%q, 2), 1] {{axis = 0}}
  %j = attn.iota [dim(%k, 2)]
  %reach = attn.add %i, 20
  %visible = attn.le %j, %reach
  %masked = attn.select %visible, %logits, -inf
  {weights}
  %rounded = attn.cast %weights : {element}
  %o = attn.matmul %rounded, %v4
  return %o
}}"""


@dataclass
class Case:
    arguments: str
    inputs: list = field(repr=False)
    scores: str
    logit: object  # of the scaled score, the four indices and the inputs
    ops: str  # the option of each attention_grad, without and with --deterministic
    sink: object = None
    element: str = "f16"

    def text(self):
        return unfused(self.arguments, self.scores, self.sink, self.element)

    def wrt(self):
        return [0, 1, 2] + [3 + n for n, x in enumerate(self.inputs) if x.dtype.kind == "f"]

    def function(self, q, k, v, *inputs):
        def logit(s, b, h, i, j):
            return self.logit(s * 0.125, b, h, i, j, *inputs).where(j <= i + 20)

        return attend(q, k, v, logit, self.sink(*inputs) if self.sink else -np.inf)

    def check(self, targets, *flags):
        shapes = (B, H, SQ, 64), (B, 2, SK, 64), (B, 2, SK, 64), (B, H, SQ, 64)
        *qkv, of_output = (floats(self.element, *shape) for shape in shapes)
        inputs = [*qkv, *self.inputs]
        wrt = self.wrt()
        check_wrt(
            self.text(), self.function, inputs, wrt, [of_output], targets, flags, self.element
        )

    def options(self, *flags):
        try:
            ir = attn_opt(self.text(), "--wrt=" + ",".join(map(str, self.wrt())), *flags).decode()
        except Refusal as refusal:
            assert "cannot be deterministic" in str(refusal), refusal
            return "refused"
        lines = [line for line in ir.splitlines() if "attention_grad" in line]
        return " ".join("bias" * ("bias =" in x) + "table" * ("table =" in x) for x in lines)


def added(indices):
    return f"""%read = attn.view %t {SCORES} (%b, %h, %x, %y) -> [{indices}]
  %wide = attn.cast %read : f32
  %logits = attn.add %s, %wide"""


ADD_BIAS = "%wide = attn.cast %t : f32\n  %logits = attn.add %s, %wide"
SINK = "%sink = attn.reshape %sinks [4, 1, 1]"
HIDING = np.where(np.arange(SK) % 7 == 3, -np.inf, 0)
BUCKETS = np.clip(np.subtract.outer(np.arange(SQ), np.arange(SK)) // 3 + 4, 0, 7)
CASES = {
    "whole_bias": Case(
        "%t: tensor<?x?x?x?xf16>",
        [floats("f16", B, H, SQ, SK)],
        ADD_BIAS,
        lambda s, b, h, i, j, t: s + t,
        "bias, bias",
    ),
    "key_bias": Case(
        "%t: tensor<?x1x1x?xbf16>",
        [floats("bf16", B, 1, 1, SK) + HIDING],
        ADD_BIAS,
        lambda s, b, h, i, j, t: s + t,
        "table, bias",
        element="bf16",
    ),
    "clamped_distances": Case(
        "%t: tensor<?x?xf16>",
        [floats("f16", H, 40)],
        added("%h, %y - %x + 30"),
        lambda s, b, h, i, j, t: s + t[h, np.clip(j - i + 30, 0, 39)],
        "table, refused",
    ),
    "buckets": Case(
        "%t: tensor<8x4xf32>, %buckets: tensor<?x?xi64>",
        [floats("f32", 8, H), BUCKETS],
        """%gathered = attn.gather %t, %buckets {axis = 0}
  %bias = attn.transpose %gathered [2, 0, 1]
  %logits = attn.add %s, %bias""",
        lambda s, b, h, i, j, t, buckets: s + t[buckets[i, j], h],
        "table, refused",
    ),
    "scale_behind_infinities": Case(
        "%scale: f32, %hiding: tensor<?xi32>",
        [np.array(0.75), np.isinf(HIDING).astype("i4")],
        """%kept = attn.sub 1, %hiding
  %share = attn.cast %kept : f32
  %low = attn.log %share
  %biased = attn.add %s, %low
  %logits = attn.mul %biased, %scale""",
        lambda s, b, h, i, j, scale, hiding: (s * scale).where(hiding == 0),
        "table, bias",
    ),
    "two_loads": Case(
        "%t: tensor<?xf32>",
        [floats("f32", 80)],
        f"""%of_query = attn.view %t {SCORES} (%b, %h, %x, %y) -> [%x]
  %of_key = attn.view %t {SCORES} (%b, %h, %x, %y) -> [%y]
  %gate = attn.tanh %of_query
  %gated = attn.mul %s, %gate
  %logits = attn.add %gated, %of_key""",
        lambda s, b, h, i, j, t: s * t[i].tanh() + t[j],
        "table, bias bias",
        element="f32",
    ),
    "slopes_and_sinks": Case(
        "%slopes: tensor<4x1x1xf32>, %sinks: tensor<4xf32>",
        [floats("f32", H, 1, 1) / 16, floats("f32", H) + 2],
        f"""%keys_i = attn.iota [dim(%k, 2)]
  %distance = attn.cast %keys_i : f32
  %penalty = attn.mul %distance, %slopes
  %logits = attn.add %s, %penalty
  {SINK}""",
        lambda s, b, h, i, j, slopes, sinks: s + slopes * j,
        "table table, refused",
        lambda slopes, sinks: sinks[:, None, None],
    ),
    "sink_that_scales_too": Case(
        "%sinks: tensor<4xf32>",
        [floats("f32", H) / 4 + 1],
        f"{SINK}\n  %logits = attn.mul %s, %sink",
        lambda s, b, h, i, j, sinks: s * sinks[h],
        "table, refused",
        lambda sinks: sinks[:, None, None],
    ),
    "only_compared": Case(
        "%t: tensor<?xf32>",
        [floats("f32", SK)],
        "%high = attn.gt %t, 0.0\n  %logits = attn.select %high, %s, -2.0",
        lambda s, b, h, i, j, t: s.where(t.value > 0, -2),
        ", ",
    ),
}

for name, case in CASES.items():
    assert f"{case.options()}, {case.options('--deterministic')}" == case.ops, name
    case.check([REFERENCE])
    if "refused" not in case.ops and "table" in case.ops:
        case.check([MAIN_TARGET], "--deterministic")
for target, names in deal_in_turn(list(CASES)):
    for name in names:
        CASES[name].check([target])
CASES["slopes_and_sinks"].check([MAIN_TARGET])
CASES["buckets"].check(TARGETS)
attn_run(CASES["slopes_and_sinks"].text(), "--wrt=4,0", "--check")
attn_run(CASES["buckets"].text(), "--wrt=3", "--check")

# A region so long that the kernel loops over a lane's elements.
BENDS = "".join(f"%t{n + 1} = attn.tanh %t{n}\n" for n in range(12))


def bent(s, b, h, i, j, t):
    x = t[j - i + SQ]
    for _ in range(12):
        x = x.tanh()
    return s + x


LONG = f"%t0 = attn.view %t {SCORES} (%b, %h, %x, %y) -> [%y - %x + {SQ}]\n{BENDS}"
long = Case(
    "%t: tensor<?xf32>", [floats("f32", 120) / 4], LONG + "%logits = attn.add %s, %t12", bent, ""
)
long.check([MAIN_TARGET])

refuses(
    "the gradient of 'table' is summed by atomics",
    plans,
    attn_opt(CASES["buckets"].text(), "--wrt=3").decode(),
    "--deterministic",
)

# Q is read by the scores too. The sequences are packed, with tokens outside them and one empty.
QUERY_STARTS, KEY_STARTS = np.array([2, 30, 30, 41, 75]), np.array([0, 40, 45, 45, 90])
PACKED = """
func.func @f(%q: tensor<1x2x?x64xf16>, %k: tensor<1x2x?x64xf16>, %v: tensor<1x2x?x64xf16>,
             %t: tensor<?x?xf32>, %qs: tensor<?xi32>, %ks: tensor<?xi32>) {
  %o = attn.attention %q, %k, %v {scale = 0.125, query_starts = %qs, key_starts = %ks}
      (%s, %b, %h, %i, %j, %queries, %keys) {
    %own = attn.cast %q[0, %h, %j, 5] : f32
    %biased = attn.add %s, %own
    %logit = attn.add %biased, %t[%b, %j - %i + %queries]
    attn.yield %logit, %t[%b, %i + %keys]
  }
  return %o
}"""


def packed(q, k, v, t, query_starts, key_starts):
    total = Taped(np.zeros(q.shape))
    for n in range(len(query_starts) - 1):
        rows, keys = (np.arange(*starts[n : n + 2]) for starts in (query_starts, key_starts))

        def logit(s, b, h, i, j, n=n, rows=rows):
            return s * 0.125 + q[0, h, j, 5] + t[n, j - i + len(rows)]

        sink = t[n, np.arange(len(rows))[:, None] + len(keys)]
        o = attend(q[:, :, rows], k[:, :, keys], v[:, :, keys], logit, sink)[0]
        total = total + Taped(np.eye(q.shape[2])[:, rows]) @ o
    return [total]


q, k, v, of_output = (floats("f16", 1, 2, n, 64) for n in (80, 93, 93, 80))
inputs = [q, k, v, floats("f32", 4, 100), QUERY_STARTS, KEY_STARTS]
check_wrt(PACKED, packed, inputs, [0, 3], [of_output], [REFERENCE, MAIN_TARGET])

# With no rows, the table's gradient is still cleared.
inputs[0], inputs[4] = q[:, :, :0], QUERY_STARTS * 0
inputs[3] = floats("f32", 4, 3000)
check_wrt(PACKED, lambda *_: [], inputs, [3], [q[:, :, :0]], [MAIN_TARGET])
