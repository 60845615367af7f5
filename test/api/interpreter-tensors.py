# RUN: %python %s
"""Views, reductions, products and maps, with static, run-time and empty shapes."""

import numpy as np
from attention_case import softmax_times
from interpret import check, normal, random

x, w = normal(2, 3, 4), normal(5, 1, 4, 2)
n = random.integers(-128, 128, (3, 3)).astype(np.int8)
picks = np.array([[2, -5], [9, 0]], np.int32)
for dynamic in "", "xn":
    check(
        {"x": x, "n": n, "p": picks},
        [
            ("iota [2, dim(%x, 1)] {axis = 0} : i64", [[0] * 3, [1] * 3]),
            ("iota [130] : i8", np.arange(130).astype(np.int8)),
            ("index dim(%x, 2) * 3 - 1", 11),
            ("constant 1.5 [dim(%x, 0)] : f32", [1.5, 1.5]),
            ("reshape %x [?, 2]", x.reshape(-1, 2)),
            ("transpose %x [2, 0, 1]", x.transpose(2, 0, 1)),
            ("slice %x [1, 2, 0] [1, 2, 2] [1, -2, 3]", x[1:, ::-2, ::3]),
            ("broadcast %n [2, dim(%n, 0), dim(%n, 1)]", np.broadcast_to(n, (2, 3, 3))),
            ("gather %x, %p {axis = 1}", x.take(picks, 1, mode="clip")),
            (
                "view %x [5] (%i) -> [%i % 2, %p[0, %i], %i]",
                [x[0, 2, 0], x[1, 0, 1], x[0, 0, 2], x[1, 0, 3], x[0, 0, 3]],
            ),
            ("concat %x, %x, %x {axis = 1}", np.concatenate([x, x, x], 1)),
            ("reduce sum %x {axis = 0}", x.sum(0, keepdims=True)),
            ("reduce product %x {axis = 1}", x.prod(1, keepdims=True)),
            ("reduce min %x", x.min(2, keepdims=True)),
            ("reduce max %n", n.max(1, keepdims=True)),
            ("reduce sum %n", n.sum(1, np.int8, keepdims=True)),
            ("%c = attn.gt %x, 0.0; reduce max %c", (x > 0).any(2, keepdims=True)),
            ("reduce logsumexp %x", np.logaddexp.reduce(x, 2, keepdims=True)),
            ("softmax %x {axis = 1}", np.exp(x) / np.exp(x).sum(1, keepdims=True)),
            ("matmul %n, %n", n @ n),
            ("matmul %n, %n : i32", n.astype(np.int32) @ n),
            (
                "map [dim(%x, 2), 300] : f32 (%a, %b) { attn.yield %x[1, %b % 3, %a] }",
                np.tile(x[1].T, 100),
            ),
            (
                "map [2] {reduce = sum, extent = 600} : i64 (%a, %b) {"
                " %t = attn.mul %a, %b\n attn.yield %t }",
                [0, 599 * 300],
            ),
        ],
        dynamic=dynamic,
    )
check({"x": x, "w": w}, [("matmul %x, %w", x @ w)])

# Random chains of views, of which some reshapes can keep their memory and some cannot.
cases = []
for case in range(150):
    want, last, ops = x, "%x", []
    for step in range(4):
        choice = random.integers(4)
        if choice == 0:
            order = random.permutation(want.ndim).tolist()
            op, want = f"transpose {last} {order}", want.transpose(order)
        elif choice == 1 and want.ndim < 6:
            shape = [2, *(3 if dim == 1 else dim for dim in want.shape)]
            op, want = f"broadcast {last} {shape}", np.broadcast_to(want, shape)
        elif choice == 2:
            steps = random.choice([1, 1, -1, 2], want.ndim).tolist()
            starts = [dim - 1 if s < 0 else 0 for dim, s in zip(want.shape, steps, strict=True)]
            want = want[tuple(slice(None, None, s) for s in steps)]
            op = f"slice {last} {starts} {list(want.shape)} {steps}"
        else:
            shape = []
            for _ in range(random.integers(4)):
                rest = want.size // int(np.prod(shape))
                shape.append(int(random.choice([d for d in range(1, rest + 1) if rest % d == 0])))
            want = want.reshape([*shape, -1])
            op = f"reshape {last} {list(want.shape)}"
        last = f"%v{case}_{step}"
        ops.append(f"{last} = attn.{op}")
    cases.append((";".join([*ops, f"neg {last}"]), -want))
check({"x": x}, cases, tolerance=0)

empty = np.zeros((2, 0), np.float32)
rows = np.array([[-np.inf, -np.inf], [-np.inf, 0], [np.nan, 0]], np.float32)
check(
    {"e": empty, "r": rows},
    [
        ("reduce sum %e", [[0.0], [0]]),
        ("reduce max %e", [[-np.inf], [-np.inf]]),
        ("softmax %e", empty),
        ("%t = attn.transpose %e [1, 0]; matmul %e, %t", np.zeros((2, 2))),
        ("softmax %r", [[0, 0], [0, 1], [np.nan, np.nan]]),
        ("reduce logsumexp %r", [[-np.inf], [0], [np.nan]]),
        # A splat takes no memory, whatever its size.
        (
            "%s = attn.constant 2.0 [1000000, 1000000] : f32; %p = attn.mul %s, %s;"
            "%f = attn.reshape %p [1000000000000]; slice %f [999999999999] [1]",
            [4.0],
        ),
    ],
    dynamic="e",
)

# With Q = 0 and V[j] = j, a row gives the mean of the keys that it takes. K[3] and V[3] hold NaN.
v = np.array([0, 1, 2, np.nan], np.float32).reshape(1, 1, 4, 1)


def masked(bounds, fill, body=""):
    return (
        f"attention %q, %v, %v (%s, %b, %h, %i) {{ %m = attn.mask keys {bounds} fill {fill}\n"
        f"%hide = attn.select %m, 0.0, {fill} : f32\n %logit = attn.add %s, %hide\n"
        + (body or "attn.yield %logit")
        + "}"
    )


and_not_last = """%n = attn.mask keys [0, 3) fill -inf
                  %kept = attn.select %n, %logit, -inf
                  attn.yield %kept"""
check(
    {"q": np.zeros((1, 1, 3, 1), np.float32), "v": v},
    [
        (ops, np.reshape(want, (1, 1, 3, 1)))
        for ops, want in [
            (masked("[0, %i)", "-inf"), [0, 0, 0.5]),
            (masked("[0, 1) or [%i, 3)", "-inf"), [1.0, 1, 1]),
            (masked("[1, %i + 1)", "-10000.0"), [np.nan, 1, 1.5]),
            (masked("[2, %i + 1)", "-10000.0", and_not_last), [1.0, 1, 2]),
            (masked("[1, %i + 1)", "-inf", "attn.yield %logit, 0.0"), [0, 1 / 2, 3 / 3]),
            (
                "attention %q, %v, %v (%s, %b, %h, %i, %j) { %p = attn.gt %j, %i\n"
                "%m = attn.mask %p keys [0, 3) certain [1, 2) fill -inf\n"
                "%logit = attn.select %m, %s, -inf\n attn.yield %logit }",
                [1.5, 1.5, 1],
            ),
        ]
    ],
)

# Starts are clamped, and a row outside every sequence sees nothing.
q, k = normal(1, 2, 6, 4), normal(1, 1, 5, 4)
want = np.zeros_like(q)
want[:, :, 1:3] = softmax_times(q[:, :, 1:3] @ k[0, 0, :2].T / 2, k[:, :, :2])[0]
want[:, :, 3:5] = softmax_times(q[:, :, 3:5] @ k[0, 0, 2:].T / 2, k[:, :, 2:])[0]
check(
    {
        "q": q,
        "k": k,
        "a": np.array([1, 3, 3, 5], np.int32),
        "b": np.array([-4, 2, 2, 99], np.int32),
    },
    [("attention %q, %k, %k {query_starts = %a, key_starts = %b}", want)],
)
