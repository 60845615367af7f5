"""Random attention graphs in random spellings, with their masks in NumPy beside them."""

import operator
from dataclasses import dataclass, field

import numpy as np

NUMPY_TYPES = {"i1": np.bool_, "i8": np.int8, "i32": np.int32, "i64": np.int64}
LOWEST = {"f16": "-65504.0", "bf16": "0xFF7F", "f32": "-3.4028234663852886e38"}
MIRRORED = {"lt": "gt", "le": "ge", "gt": "lt", "ge": "le"}
OPPOSITE = {"lt": "ge", "le": "gt", "gt": "le", "ge": "lt"}


def divide(x, y):
    """Toward zero, and x / 0 is 0."""
    divisor = np.where(y == 0, 1, y).astype(x.dtype)
    return np.where(y == 0, 0, (x - np.fmod(x, divisor)) // divisor).astype(x.dtype)


OPS = {
    **{name: getattr(operator, name) for name in ["add", "sub", "mul", "xor", "neg", "abs"]},
    **{name: getattr(operator, name) for name in ["lt", "le", "gt", "ge", "eq", "ne"]},
    **{"and": operator.and_, "or": operator.or_, "not": operator.invert},
    **{"min": np.minimum, "max": np.maximum, "div": divide, "select": np.where},
}


@dataclass
class Value:
    name: str
    evaluate: object = None  # from the inputs, by name, to an array over [batch, 1, query, key]


@dataclass
class Mask:
    keep: Value
    names: set = field(default_factory=set)
    lengths: set = field(default_factory=set)
    is_bounded: bool = True  # the bounds say all there is to it, unless an index wraps
    may_wrap: bool = False  # a length is added to the key


class Graph:
    def __init__(self, rng, name):
        self.rng, self.name, self.lines = rng, name, []
        self.batch, self.kv_heads, self.group = self.pick(1, 2), self.pick(1, 2), self.pick(1, 1, 3)
        self.heads = self.kv_heads * self.group
        self.queries = self.pick(1, 1, 2, 5, 17, 40, 70)
        self.keys = self.pick(1, 3, 16, 33, 70, 70, 140, 140, 300)
        self.depth, self.width = self.pick((16, 16), (32, 32), (8, 24), (64, 64), (5, 3))
        self.element, self.integer = (
            self.pick("f16", "f16", "bf16", "f32"),
            self.pick("i32", "i32", "i64"),
        )
        self.is_dynamic = self.chance(0.2)
        self.fill = self.pick("-inf", "-inf", "-inf", "-12288.0", LOWEST[self.element])
        self.arguments = {
            "q": (self.element, [self.batch, self.heads, self.queries, self.depth]),
            "k": (self.element, [self.batch, self.kv_heads, self.keys, self.depth]),
            "v": (self.element, [self.batch, self.kv_heads, self.keys, self.width]),
            "n": (self.integer, [self.batch]),
            "m": (self.integer, [self.batch]),
            "padding": ("i1", [self.batch, 1, 1, self.keys]),
        }
        self.query_count = "dim(%q, 2)" if self.is_dynamic else self.queries
        self.key_count = "dim(%k, 2)" if self.is_dynamic else self.keys
        self.masks = []

    def pick(self, *choices):
        return choices[self.rng.integers(len(choices))]

    def chance(self, probability):
        return self.rng.random() < probability

    def emit(self, text, evaluate=None):
        self.lines.append(f"  %{len(self.lines)} = attn.{text}")
        return Value(f"%{len(self.lines) - 1}", evaluate)

    def op(self, name, *operands):
        text = f"{name} {', '.join(x.name for x in operands)}"
        return self.emit(text, lambda inputs: OPS[name](*(x.evaluate(inputs) for x in operands)))

    def cast(self, x, element):
        return self.emit(
            f"cast {x.name} : {element}",
            lambda inputs: x.evaluate(inputs).astype(NUMPY_TYPES[element]),
        )

    def array(self, values):
        return np.array(values, NUMPY_TYPES[self.integer], ndmin=4)

    def number(self, value):
        return self.emit(f"constant {value} : {self.integer}", lambda _: self.array(value))

    def table(self, values, element):
        shape = "x".join(map(str, values.shape))
        literal = str(values.tolist()).lower()
        return self.emit(f"constant dense<{literal}> : tensor<{shape}x{element}>", lambda _: values)

    def index(self, axis):
        dims, values = [1, 1, 1, 1], self.array(range((self.queries, self.keys)[axis - 2]))
        dims[axis] = (self.query_count, self.key_count)[axis - 2]
        values = values.swapaxes(axis, 3)
        if not self.is_dynamic and self.chance(0.4):
            return self.table(values, self.integer)
        shape = ", ".join(map(str, dims))
        return self.emit(f"iota [{shape}] {{axis = {axis}}} : {self.integer}", lambda _: values)

    def size_difference(self):
        text = f"index {self.key_count} - {self.query_count} : {self.integer}"
        return self.emit(text, lambda _: self.array(self.keys - self.queries))

    def length(self):
        """A sequence length, and its (input, clip)."""
        name, clip = self.pick("n", "n", "m"), self.pick(None, None, (2, 40), (-3, 200), (9, 9))
        value = self.emit(
            f"reshape %{name} [{self.batch}, 1, 1, 1]",
            lambda inputs: inputs[name].reshape(-1, 1, 1, 1),
        )
        if self.chance(0.3):
            ones = self.table(self.array([1, 1][: self.batch]).reshape(-1, 1, 1, 1), self.integer)
            value = self.op("mul", ones, value)
        if clip:
            for op, limit in self.rng.permutation([("max", clip[0]), ("min", clip[1])]):
                value = self.op(op, value, self.number(int(limit)))
        return value, (list(self.arguments).index(name), clip)

    def compare(self, relation, x, y):
        if self.chance(0.3):
            return self.op("not", self.compare(OPPOSITE[relation], x, y))
        return self.op(*self.pick((relation, x, y), (MIRRORED[relation], y, x)))

    def bound(self, relation, terms, offset):
        """key <= or >= the sum of the terms, with some of them moved across. Also says which."""
        if self.chance(0.5):
            relation, offset = ("lt", offset + 1) if relation == "le" else ("gt", offset - 1)
        left, right, moved = self.index(3), self.number(offset), []
        for term in terms:
            if self.chance(0.25):
                left = self.op("sub", left, term)
                moved.append(term)
            else:
                right = self.op("add", *self.pick((right, term), (term, right)))
        return self.compare(relation, left, right), moved

    def named_mask(self, relation=None):
        relation = relation or self.pick("le", "ge")
        has_query, has_length = self.pick((True, False), (False, True), (True, True))
        terms, lengths = [self.index(2)] if has_query else [], set()
        if has_length:
            value, length = self.length()
            terms.append(value)
            lengths.add(length)
        elif self.chance(0.4):
            terms.append(self.size_difference())
        offset = self.pick(0, 0, -1, 3) if relation == "le" else -self.pick(0, 1, 7, 33, 100)
        keep, moved = self.bound(relation, terms, offset)
        # A static axis of size 1 has no index to name.
        has_query &= self.is_dynamic or self.queries > 1
        name = "sliding_window" if relation == "ge" else "causal" if has_query else "kv_cache"
        is_named = (has_query or has_length) and (self.is_dynamic or self.keys > 1)
        return Mask(
            keep,
            {name} if is_named else set(),
            lengths if is_named else set(),
            may_wrap=bool(moved),
        )

    def unnamed_mask(self):
        i, j, size = self.index(2), self.index(3), self.number(self.pick(2, 4, 16, 25))
        kind = self.pick("prefix", "chunks", "distance", "rows")
        if kind == "prefix":
            keep = self.op("or", self.compare("le", j, i), self.compare("lt", j, self.length()[0]))
        elif kind == "chunks":
            is_fixed = self.chance(0.7)
            size = size if is_fixed else self.length()[0]
            keep = self.op(self.pick("eq", "le"), self.op("div", j, size), self.op("div", i, size))
            return Mask(keep, None, is_bounded=is_fixed or not self.is_dynamic)
        elif kind == "distance":
            keep = self.compare("le", self.op("abs", self.op("sub", i, j)), size)
        else:
            keep = self.compare("lt", i, self.length()[0])
        return Mask(keep, None)

    def sink_mask(self):
        window = self.named_mask("ge")
        first = self.compare("lt", self.index(3), self.number(self.pick(1, 4)))
        return Mask(self.op("or", window.keep, first), None, may_wrap=window.may_wrap)

    def table_mask(self):
        i, j = np.ogrid[: self.queries, : self.keys]
        keep = self.pick(
            j <= i + 2, (j <= i) & (j > i - 9), j // 8 == i // 8, j <= np.maximum(i, 6)
        )
        is_bounded = self.chance(0.6)
        if not is_bounded:
            keep.flat[self.rng.integers(keep.size)] ^= True
        table = self.table(keep[None, None].astype(np.int8), "i8")
        return Mask(self.cast(table, "i1"), None, is_bounded=is_bounded)

    def random_integer(self, depth):
        if depth == 0 or self.chance(0.3):
            limit = np.iinfo(NUMPY_TYPES[self.integer])
            constant = self.pick(0, 1, -2, 5, 30, 30, limit.max, limit.min, limit.max - 20)
            return self.pick(
                lambda: self.index(3),
                lambda: self.index(3),
                lambda: self.index(2),
                lambda: self.length()[0],
                lambda: self.number(constant),
            )()
        x = self.random_integer(depth - 1)
        op = self.pick(
            "add", "add", "sub", "sub", "min", "max", "mul", "div", "neg", "abs", "narrow", "select"
        )
        if op == "narrow":
            return self.cast(self.cast(x, self.pick("i8", "i32")), self.integer)
        if op == "select":
            return self.op(op, self.random_predicate(0), x, self.random_integer(0))
        if op in ("neg", "abs"):
            return self.op(op, x)
        if op in ("div", "mul") and self.chance(0.8):
            return self.op(op, x, self.number(self.pick(2, 3, 16, -2, 1 << 28)))
        return self.op(op, x, self.random_integer(depth - 1))

    def random_predicate(self, depth):
        if depth == 0 or self.chance(0.3):
            relation = self.pick("lt", "le", "gt", "ge", "le", "ge", "eq", "ne")
            return self.op(relation, self.random_integer(depth + 1), self.random_integer(1))
        op = self.pick("and", "and", "or", "or", "xor", "not")
        return self.op(op, *(self.random_predicate(depth - 1) for _ in range(1 + (op != "not"))))

    def draw_masks(self):
        kinds = [
            self.named_mask,
            self.unnamed_mask,
            self.named_mask if self.is_dynamic else self.table_mask,
            lambda: Mask(self.random_predicate(2), None, is_bounded=False),
            lambda: Mask(Value("%padding", lambda inputs: inputs["padding"]), is_bounded=False),
        ]
        weights = self.pick([1, 0, 0, 0, 0], [0.35, 0.2, 0.1, 0.25, 0.1], [0, 0, 0, 1, 0])
        self.masks = [self.rng.choice(kinds, p=weights)() for _ in range(self.pick(1, 2, 2, 3))]
        if self.chance(0.1):
            self.masks[0] = self.sink_mask()

    def apply_mask(self, scores, keep):
        element, fill = self.element, self.fill
        if self.chance(0.3):
            keep = self.cast(self.cast(self.cast(keep, "i32"), "i8"), "i1")
        how = self.pick(
            "select",
            "inverted",
            "add",
            "add" if fill == "-inf" else "blend",
            "log" if fill == "-inf" else "scale",
        )
        if how == "select":
            return self.emit(f"select {keep.name}, {scores.name}, {fill} : {element}")
        if how == "inverted":
            return self.emit(f"select {self.op('not', keep).name}, {fill}, {scores.name}")
        if how == "add":
            return self.op("add", self.emit(f"select {keep.name}, 0.0, {fill} : {element}"), scores)
        weight = self.cast(keep, element)
        if how == "log":
            return self.op("add", scores, self.op("log", weight))
        penalty = self.emit(f"mul {self.emit(f'sub 1.0, {weight.name}').name}, {fill}")
        return self.op("add", self.op("mul", scores, weight) if how == "blend" else scores, penalty)

    def softmax(self, x):
        if self.chance(0.3):
            return self.op("softmax", x)
        x = self.cast(x, "f32")
        e = self.op("exp", self.op("sub", x, self.emit(f"reduce max {x.name}")))
        total = self.emit(f"reduce sum {e.name}")
        if self.chance(0.5):
            return self.cast(self.op("div", e, total), self.element)
        return self.cast(self.op("mul", self.emit(f"div 1.0, {total.name}"), e), self.element)

    def repeat_heads(self, name, depth):
        start, end = f"{self.batch}, {self.kv_heads}", f"{self.key_count}, {depth}"
        if self.chance(0.3):
            heads = self.table(np.arange(self.heads) // self.group, "i32")
            return self.emit(f"gather %{name}, {heads.name} {{axis = 1}}")
        x = self.emit(f"reshape %{name} [{start}, 1, {end}]")
        x = self.emit(f"broadcast {x.name} [{start}, {self.group}, {end}]")
        return self.emit(f"reshape {x.name} [{self.batch}, {self.heads}, {end}]")

    def matmul(self, x, y, inner, columns):
        if self.chance(0.6):
            return self.op("matmul", x, y)
        groups, rows = self.batch * self.heads, self.query_count
        x = self.emit(f"reshape {x.name} [{groups}, {rows}, {inner}]")
        product = self.op(
            "matmul", x, self.emit(f"reshape {y.name} [{groups}, {inner}, {columns}]")
        )
        return self.emit(f"reshape {product.name} [{self.batch}, {self.heads}, {rows}, {columns}]")

    def signature(self):
        for name, (element, dims) in self.arguments.items():
            axis = {"q": 2, "k": 2, "v": 2, "padding": 3}.get(name) if self.is_dynamic else None
            shape = "x".join("?" if k == axis else str(dim) for k, dim in enumerate(dims))
            yield f"%{name}: tensor<{shape}x{element}>"

    def build(self):
        self.draw_masks()
        q, scale_first = Value("%q"), self.chance(0.3)
        k = self.emit(f"transpose {self.repeat_heads('k', self.depth).name} [0, 1, 3, 2]")
        scores = self.matmul(
            self.emit("mul %q, 0.5") if scale_first else q, k, self.depth, self.key_count
        )
        if not scale_first:
            scores = self.emit(f"div {scores.name}, 2.0")
        pending = [mask.keep for mask in self.masks]
        while pending:
            keep = pending.pop(self.rng.integers(len(pending)))
            if pending and self.chance(0.4):
                pending[0] = self.op("and", keep, pending[0])
            else:
                scores = self.apply_mask(scores, keep)
        v = self.repeat_heads("v", self.width)
        result = self.matmul(self.softmax(scores), v, self.key_count, self.width)
        head = f"func.func @{self.name}({', '.join(self.signature())}) {{"
        return "\n".join([head, *self.lines, f"  return {result.name}", "}\n"])

    def draw_inputs(self):
        """Returns them by name, and whether the lengths are far from the ends of their type."""
        inputs = {name: self.rng.uniform(-1, 1, self.arguments[name][1]) for name in "qkv"}
        limit, is_moderate = np.iinfo(NUMPY_TYPES[self.integer]), self.chance(0.7)
        for name in "nm":
            lengths = [int(n) for n in self.rng.integers(-2, self.keys + 3, self.batch)]
            if not is_moderate:
                step = int(self.rng.integers(self.keys + 2)) * self.pick(0, 1, 1)
                ends = limit.max - step, limit.min + step, (1 << 31) - 1 - step, step - (1 << 31)
                lengths[0] = self.pick(*ends)
            inputs[name] = np.array(lengths, NUMPY_TYPES[self.integer])
        inputs["padding"] = self.rng.random(self.arguments["padding"][1]) < 0.8
        return inputs, is_moderate

    def visible(self, inputs):
        """By batch, query and key."""
        keep = np.ones((self.batch, 1, self.queries, self.keys), bool)
        for mask in self.masks:
            keep &= mask.keep.evaluate(inputs)
        return keep[:, 0]
