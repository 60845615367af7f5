# RUN: %python %s 0 400
"""rewrites.py FIRST COUNT: random graphs, many of them nearly attention, keep their meaning."""

import math
import sys
from dataclasses import dataclass

import numpy as np
from check_passes import check


@dataclass
class Tensor:
    name: str
    shape: list


class Graph:
    def __init__(self, seed):
        self.rng, self.lines, self.arguments, self.made = np.random.default_rng(seed), [], [], []

    def pick(self, *choices):
        return choices[self.rng.integers(len(choices))]

    def emit(self, text, shape):
        self.lines.append(f"  %{len(self.lines)} = attn.{text}")
        return Tensor(f"%{len(self.lines) - 1}", list(shape))

    def argument(self, shape, element="f32"):
        name = f"%a{len(self.arguments)}"
        self.arguments.append(f"{name}: tensor<{''.join(f'{d}x' for d in shape)}{element}>")
        return Tensor(name, list(shape))

    def table(self, shape, element):
        grids = np.indices(shape)
        row, column = self.pick(*grids), self.pick(*grids)
        values = self.pick(row - 2 * column, row // 2, column % 2, row <= column, row == column)
        values = np.array(values, int if element == "i32" else float)
        values.flat[self.rng.integers(values.size)] += self.pick(0, 0, 1)
        dims = "".join(f"{d}x" for d in shape)
        return self.emit(f"constant dense<{values.tolist()}> : tensor<{dims}{element}>", shape)

    def tensor(self, shape):
        """A new tensor, or an earlier one of that shape."""
        earlier = [x for x in self.made if x.shape == list(shape)]
        if earlier and self.pick(True, False):
            return self.pick(*earlier)
        return self.pick(self.argument, self.argument, self.table)(shape, "f32")

    def reshape(self, x, shape):
        return self.emit(f"reshape {x.name} {list(shape)}", shape)

    def transpose(self, x, order):
        return self.emit(f"transpose {x.name} {order}", [x.shape[k] for k in order])

    def shuffled(self, shape):
        return [int(dim) for dim in self.rng.permutation(shape)]

    def same_shape_view(self, x):
        """Moves the elements about, or moves them and puts them back."""
        rank, count = len(x.shape), math.prod(x.shape)
        axis, order = int(self.rng.integers(rank)), self.shuffled(range(rank))
        kind = self.pick("back", "back", "back", "flat", "shuffle", "reverse", "gather", "rotate")
        if kind == "back":
            return self.transpose(self.transpose(x, order), np.argsort(order).tolist())
        if kind == "flat":
            return self.reshape(self.transpose(self.reshape(x, [1, count]), [1, 0]), x.shape)
        if kind == "shuffle":
            return self.reshape(self.transpose(x, order), x.shape)
        if kind == "gather":
            at = self.pick(self.argument, self.table)([x.shape[axis]], "i32")
            at = self.emit(f"{self.pick('add', 'mul', 'xor', 'min')} {at.name}, 1", at.shape)
            return self.emit(f"gather {x.name}, {at.name} {{axis = {axis}}}", x.shape)
        along = np.eye(rank, dtype=int)[axis]
        if kind == "reverse":
            starts, steps = (along * (x.shape[axis] - 1)).tolist(), (1 - 2 * along).tolist()
            return self.emit(f"slice {x.name} {starts} {x.shape} {steps}", x.shape)
        twice = self.emit(f"concat {x.name}, {x.name} {{axis = {axis}}}", [])
        starts = (along * self.pick(0, 1, x.shape[axis])).tolist()
        return self.emit(f"slice {twice.name} {starts} {x.shape}", x.shape)

    def reduce(self, kind, x, axis):
        shape = [1 if k == axis else dim for k, dim in enumerate(x.shape)]
        return self.emit(f"reduce {kind} {x.name} {{axis = {axis}}}", shape)

    def binary(self, op, x, y):
        return self.emit(f"{op} {x.name}, {y.name}", np.broadcast_shapes(x.shape, y.shape))

    def maybe_view(self, x):
        return self.same_shape_view(x) if self.rng.random() < 0.2 else x

    def disturb(self, x):
        kind = self.pick(
            "nothing", "nothing", "view", "view", "unary", "binary", "binary", "reduce"
        )
        if kind == "view":
            x = self.same_shape_view(x)
        elif kind == "unary":
            x = self.emit(f"{self.pick('tanh', 'neg', 'abs')} {x.name}", x.shape)
        elif kind == "binary":
            other = self.tensor([self.pick(1, dim, dim) for dim in x.shape])
            x = self.binary(self.pick("add", "sub", "max", "mul"), x, other)
        elif kind == "reduce":
            axis = self.rng.integers(len(x.shape))
            x = self.binary("sub", x, self.reduce(self.pick("max", "min", "logsumexp"), x, axis))
        self.made.append(x)
        return x

    def matmul(self, x, columns):
        leading = [self.pick(1, dim, dim) for dim in x.shape[:-2]]
        y = self.disturb(self.tensor([*leading, x.shape[-1], columns]))
        return self.emit(f"matmul {x.name}, {y.name}", [*x.shape[:-1], columns])

    def softmax(self, x):
        last = len(x.shape) - 1
        axis = self.pick(*[last] * 5, last - 1)
        largest = self.reduce("max", self.maybe_view(x), self.pick(*[axis] * 5, last))
        e = self.emit(f"exp {self.binary('sub', x, self.maybe_view(largest)).name}", x.shape)
        total = self.reduce("sum", self.maybe_view(e), axis)
        lse = self.binary("add", self.emit(f"log {total.name}", total.shape), largest)
        return self.binary("div", self.maybe_view(e), self.maybe_view(total)), lse

    def regroup(self, x):
        leading = x.shape[:-2]
        return self.reshape(
            x,
            self.pick(
                x.shape,
                [*self.shuffled(leading), *x.shape[-2:]],
                [math.prod(leading), *x.shape[-2:]],
                [*leading[:-1], math.prod(x.shape[-3:-1]), x.shape[-1]],
                self.shuffled(x.shape),
            ),
        )

    def build(self):
        dims = (1, 2, 2, 3, 4)
        x = self.argument([self.pick(*dims) for _ in range(self.pick(2, 3, 4, 5))])
        results = []
        for _ in range(self.pick(1, 1, 2)):
            scores = self.regroup(self.matmul(self.disturb(x), self.pick(*dims)))
            weights, lse = self.softmax(self.disturb(self.disturb(scores)))
            x = self.disturb(self.matmul(self.regroup(self.maybe_view(weights)), self.pick(*dims)))
            results += self.pick([], [], [lse], [lse], [self.pick(*self.made)])
        returned = ", ".join(result.name for result in [x, *results])
        head = f"func.func @f({', '.join(self.arguments)}) {{"
        return "\n".join([head, *self.lines, f"  return {returned}", "}"])


first, count = map(int, sys.argv[1:])
fused = 0
for seed in range(first, first + count):
    text = Graph(seed).build()
    try:
        fused += "attn.attention" in check(text, draws=1)
    except Exception:
        print(f"seed {seed}:\n{text}")
        raise
print(f"{fused} of {count} graphs had an attention")
assert count / 5 < fused < count * 4 / 5, "too few graphs are on one side of the line"
