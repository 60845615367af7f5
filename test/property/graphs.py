# RUN: %python %s 0 24
"""Random graphs agree with NumPy: plain integer ops, and attention between random views."""

import random
import sys

import numpy as np
from elements import ELEMENT_OF_DTYPE, tensor_like
from programs import run
from tolerances import TOLERANCE
from under_test import TARGETS

BINARY = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "min": np.minimum,
    "max": np.maximum,
    "xor": np.bitwise_xor,
}
REDUCTIONS = {"sum": np.add, "min": np.minimum, "max": np.maximum}


class Graph:
    """A value is its name and its array."""

    def __init__(self, seed):
        self.rng, self.data = random.Random(seed), np.random.default_rng(seed)
        self.arguments, self.inputs, self.lines = [], [], []

    def argument(self, array):
        name = f"%a{len(self.inputs)}"
        self.arguments.append(f"{name}: {tensor_like(array)}")
        self.inputs.append(array)
        return name, array

    def op(self, text, array):
        self.lines.append(f"%v{len(self.lines)} = attn.{text}")
        return f"%v{len(self.lines) - 1}", array

    def factors(self, count):
        dims = []
        while len(dims) < 3 and self.rng.random() < 0.8:
            dims.append(self.rng.choice([d for d in range(1, count + 1) if count % d == 0]))
            count //= dims[-1]
        return [*dims, count]

    def reshape(self, x, dims):
        return self.op(f"reshape {x[0]} {list(dims)}", x[1].reshape(dims))

    def transpose(self, x, order):
        return self.op(f"transpose {x[0]} {order}", x[1].transpose(order))

    def rearrange(self, x):
        if self.rng.random() < 0.5:
            return self.reshape(x, self.factors(x[1].size))
        return self.transpose(x, self.rng.sample(range(x[1].ndim), x[1].ndim))

    def slice(self, x, starts, sizes, steps):
        places = [a + np.arange(n) * step for a, n, step in zip(starts, sizes, steps, strict=True)]
        return self.op(f"slice {x[0]} {starts} {sizes} {steps}", x[1][np.ix_(*places)])

    def gather(self, x, axis, count):
        indices = self.argument(self.data.integers(-1, x[1].shape[axis] + 1, count, "i4"))
        taken = np.take(x[1], indices[1], axis, mode="clip")
        return self.op(f"gather {x[0]}, {indices[0]} {{axis = {axis}}}", taken)

    def plain_step(self, x):
        rng, shape = self.rng, x[1].shape
        axis, kind = rng.randrange(len(shape)), rng.randrange(9)
        if kind < 3:
            return self.rearrange(x)
        if kind == 3:
            starts, steps = [rng.randrange(d) for d in shape], rng.choices([1, 2, -1], k=len(shape))
            sizes = [len(range(d)[a::s]) for d, a, s in zip(shape, starts, steps, strict=True)]
            return self.slice(x, starts, sizes, steps)
        if kind == 4:
            return self.gather(x, axis, rng.randint(1, 6))
        if kind == 5:
            name, reduce = rng.choice(list(REDUCTIONS.items()))
            total = reduce.reduce(x[1], axis, "i4", keepdims=True)
            total = self.op(f"reduce {name} {x[0]} {{axis = {axis}}}", total)
            return self.op(f"sub {x[0]}, {total[0]}", x[1] - total[1])
        if kind == 6:
            y = self.gather(x, axis, 2)
            joined = np.concatenate([y[1], x[1]], axis)
            return self.op(f"concat {y[0]}, {x[0]} {{axis = {axis}}}", joined)
        dims = [rng.choice([1, d]) for d in shape]
        y = self.argument(self.data.integers(-99, 99, dims, "i4"))
        if kind == 7:
            y = self.op(f"iota {dims} {{axis = {axis}}}", np.indices(dims, "i4")[axis])
        name, apply = rng.choice(list(BINARY.items()))
        return self.op(f"{name} {x[0]}, {y[0]}", apply(x[1], y[1]))

    def plain(self):
        x = self.argument(self.data.integers(-99, 99, self.factors(360), "i4"))
        values = [x := self.plain_step(x) for _ in range(self.rng.randint(2, 10))]
        return [x, self.rng.choice(values)]

    def operand(self, shape, dtype):
        """A tensor of that shape, seen through views of some other one."""
        rng = self.rng
        axis, kind = rng.randrange(4), rng.randrange(5)
        stored = list(shape)
        stored[axis] = [shape[axis] * 2 + 8, 5, 1, shape[axis], shape[axis]][kind]
        order = rng.sample(range(4), 4) if rng.random() < 0.6 else [0, 2, 1, 3]
        x = self.argument(self.data.normal(size=int(np.prod(stored))).astype(dtype))
        if kind == 3:
            x = self.rearrange(self.reshape(x, self.factors(x[1].size)))
        x = self.reshape(x, [stored[order.index(a)] for a in range(4)])
        x = self.transpose(x, order)
        if kind == 0:
            starts, steps = [0] * 4, [1] * 4
            starts[axis], steps[axis] = rng.choice([0, 1, 4, 8]), rng.choice([1, 1, 2])
            return self.slice(x, starts, shape, steps)
        if kind == 1:
            return self.gather(x, axis, shape[axis])
        return self.op(f"broadcast {x[0]} {shape}", np.broadcast_to(x[1], shape))

    def attention(self):
        rng = self.rng
        dtype = rng.choice(["float16", "float16", "float32"])
        batch, heads, queries = rng.randint(1, 2), rng.randint(1, 3), rng.choice([1, 8, 24, 70])
        keys, dim, value_dim = rng.choice([8, 37, 96]), *rng.choices([4, 6, 16, 40, 64], k=2)
        q = self.operand([batch, heads, queries, dim], dtype)
        k = self.operand([batch, heads, dim, keys], dtype)
        v = self.operand([batch, heads, keys, value_dim], dtype)
        x = self.op(f"matmul {q[0]}, {k[0]} : f32", q[1].astype("f8") @ k[1])
        x = self.op(f"mul {x[0]}, 0.25", x[1] / 4)
        bias = self.operand([batch, heads, queries, keys], "float32")
        x = self.op(f"add {x[0]}, {bias[0]}", x[1] + bias[1])
        first = self.argument(self.data.integers(0, keys, (batch, 1, 1, 1), "i4"))
        j = self.op(f"iota [{keys}]", np.arange(keys))
        visible = self.op(f"ge {j[0]}, {first[0]}", j[1] >= first[1])
        x = self.op(f"select {visible[0]}, {x[0]}, -inf", np.where(visible[1], x[1], -np.inf))
        weights = np.exp(x[1] - x[1].max(-1, keepdims=True))
        x = self.op(f"softmax {x[0]}", weights / weights.sum(-1, keepdims=True))
        x = self.op(f"cast {x[0]} : {ELEMENT_OF_DTYPE[dtype]}", x[1])
        x = self.op(f"matmul {x[0]}, {v[0]}", x[1] @ v[1])
        for _ in range(rng.randrange(4)):
            x = self.rearrange(x)
        return [x]


def check(seed):
    graph = Graph(seed)
    results = graph.attention() if seed % 2 else graph.plain()
    ending = "return " + ", ".join(name for name, _ in results) + " }"
    text = "\n".join([f"func.func @f({', '.join(graph.arguments)}) {{", *graph.lines, ending])
    target = graph.rng.choice(TARGETS)
    tolerance = TOLERANCE["f16"] if seed % 2 else 0
    got = run(text, graph.inputs, target)
    for array, (_, want) in zip(got, results, strict=True):
        message = f"seed {seed}, {target}\n{text}"
        np.testing.assert_allclose(array, want, tolerance, tolerance, err_msg=message)


for seed in range(*map(int, sys.argv[1:])):
    check(seed)
