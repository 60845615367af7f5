# RUN: %python %s
"""--wrt gives each input the sum over its paths through Q, K and V."""

import numpy as np
from c_api import refuses
from programs import REFERENCE, Program, attn_opt, run
from tape import Taped, assert_gradients, attend, check_wrt, floats, wanted_gradients
from under_test import MAIN_TARGET, targets_for

TARGETS = REFERENCE, MAIN_TARGET
ROWS = "tensor<?x2x?x64xf16>"


def heads_first(x):
    return x.view(lambda x: x.swapaxes(1, 2))


PACKED = """
func.func @f(%unused: tensor<?x3xf32>, %qkv: tensor<?x?x3x2x64xf16>) {
  %all = attn.transpose %qkv [2, 0, 3, 1, 4]
  %q5 = attn.slice %all [0, 0, 0, 0, 0] [1, dim(%qkv, 0), 2, dim(%qkv, 1), 64]
  %k5 = attn.slice %all [1, 0, 0, 0, 0] [1, dim(%qkv, 0), 2, dim(%qkv, 1), 64]
  %v5 = attn.slice %all [2, 0, 0, 0, 0] [1, dim(%qkv, 0), 2, dim(%qkv, 1), 64]
  %q = attn.reshape %q5 [?, 2, ?, 64]
  %k = attn.reshape %k5 [?, 2, ?, 64]
  %v = attn.reshape %v5 [?, 2, ?, 64]
  %keys = attn.transpose %k [0, 1, 3, 2]
  %products = attn.matmul %q, %keys
  %scores = attn.mul %products, 0.125
  %weights = attn.softmax %scores
  %o = attn.matmul %weights, %v
  %tokens_first = attn.transpose %o [0, 2, 1, 3]
  return %tokens_first
}"""


def packed(unused, qkv):
    return [heads_first(attend(*(heads_first(qkv[:, :, n]) for n in range(3)))[0])]


inputs, of_output = (
    [floats("f32", 5, 3), floats("f16", 2, 37, 3, 2, 64)],
    floats("f16", 2, 37, 2, 64),
)
check_wrt(PACKED, packed, inputs, [1, 0], [of_output], TARGETS)

# dO as autograd leaves it: transposed, or the same for each batch.
wanted = wanted_gradients(packed, inputs, [1], [of_output])
for target in targets_for("strided"):
    program = Program(PACKED, target, ["--wrt=1", "--strided-do"])
    dense = [[n // 8 for n in x.strides] for x in inputs]
    got = program.run(None, *inputs, of_output, strides=[*dense, [2 * 40 * 64, 64, 40 * 64, 1]])
    assert_gradients(got, wanted, "f16", target)
same = np.broadcast_to(of_output[:1], of_output.shape)
got = program.run(None, *inputs, same, strides=[*dense, [0, 128, 64, 1]])
assert_gradients(got, wanted_gradients(packed, inputs, [1], [same]), "f16", "a stride of 0")

SELF = f"""
func.func @f(%x: {ROWS}) {{
  %half = attn.mul %x, 0.5
  %o = attn.attention %x, %half, %x
  return %o
}}"""
x, of_output = floats("f16", 1, 2, 40, 64), floats("f16", 1, 2, 40, 64)
check_wrt(SELF, lambda x: attend(x, x * 0.5, x), [x], [0], [of_output], TARGETS)

# What is not asked for may be anything.
PAGED = f"""
func.func @f(%q: {ROWS}, %k: {ROWS}, %v: {ROWS}, %pages: tensor<?xi32>) {{
  %paged = attn.gather %k, %pages {{axis = 2}}
  %bent = attn.tanh %v
  %o = attn.attention %q, %paged, %bent
  return %o
}}"""
inputs = [x, floats("f16", 1, 2, 9, 64), floats("f16", 1, 2, 20, 64), np.arange(20) * 5 % 9]


def paged(q, k, v, pages):
    return attend(q, k[:, :, pages], v.tanh())


check_wrt(PAGED, paged, inputs, [0], [of_output], TARGETS)

for flags, message in {
    "--wrt=1": "<stdin>:5:8: error: cannot differentiate the view that gives K",
    "--wrt=0,2": "<stdin>:4:11: error: cannot differentiate this 'tanh': V must be",
    "--wrt=3": "<stdin>:2:1: error: cannot differentiate by input 3 of 'f': it is tensor<?xi32>",
    "--wrt=4": "<stdin>:2:1: error: cannot differentiate by input 4: 'f' has 4 inputs",
    "--wrt=0,0": "input 0 is asked for twice",
    "--wrt=0 --dbias": "ask for the bias's gradient by its position",
    **{
        f"--wrt={bad}": "--wrt takes positions"
        for bad in ("", "0,", ",0", "-1", "q", "0;1", "9" * 30)
    },
}.items():
    refuses(message, attn_opt, PAGED, *flags.split())

# The named pass takes the flag too, and the function is differentiated once.
assert attn_opt(SELF, "--differentiate", "--wrt=0").count(b"attn.attention_grad") == 1

# K and V of batch 1 serve every batch of Q.
SHARED = f"""
func.func @f(%q: {ROWS}, %k: tensor<1x1x?x64xf16>, %v: tensor<1x1x?x64xf16>) {{
  %o = attn.attention %q, %k, %v
  return %o
}}"""
*inputs, of_output = (
    floats("f16", *dims, 64) for dims in [(3, 2, 20), *[(1, 1, 70)] * 2, (3, 2, 20)]
)
wanted = wanted_gradients(attend, inputs, [0, 1, 2], [of_output])
for target in TARGETS:
    assert_gradients(
        run(SHARED, inputs, target), [attend(*map(Taped, inputs))[0].value], "f16", target
    )
    assert_gradients(
        run(SHARED, [*inputs, of_output], target, ["--backward"]), wanted, "f16", target
    )
