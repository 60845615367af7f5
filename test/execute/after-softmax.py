# RUN: %python %s
"""What stands between a softmax and the second matmul fuses, and gives what NumPy does."""

import re
from dataclasses import dataclass, field, replace

import numpy as np
from c_api import refuses
from dropout_reference import keep_mask
from elements import normal, tensor
from programs import REFERENCE, attn_opt, plans, run
from tolerances import TOLERANCE, assert_close
from under_test import MAIN_TARGET, deal, if_tested

HEADS, DIM = 2, 32
np.seterr(all="ignore")


def softmax(x, sink=-np.inf):
    top = np.maximum(x.max(-1, keepdims=True), sink)
    powers = np.exp(x - top)
    return np.nan_to_num(powers / (powers.sum(-1, keepdims=True) + np.exp(sink - top)))


@dataclass(frozen=True)
class Form:
    """`body` makes weights %w of scores %s, and `weights` does the same in NumPy."""

    name: str
    body: str
    weights: object = field(repr=False)
    has_factor: bool = False  # in the attention's region
    attentions: int = 1
    queries: int = 37
    keys: int = 75
    element: str = "f16"
    flags: tuple = ()


class Graph:
    def __init__(self, form):
        random, element = np.random.default_rng(0), form.element
        queries, keys = form.queries, form.keys
        self.form = form
        self.q = normal(random, element, 1, HEADS, queries, DIM) / 4
        self.k, self.v = normal(random, element, 2, 1, 1, keys, DIM)
        self.gate = normal(random, "f32", HEADS, 1, 1)
        self.row = normal(random, "f32", queries, 1)
        self.column = normal(random, "f32", keys)
        self.each = normal(random, "f32", HEADS, queries, keys)
        self.keep = random.random((queries, keys)) < 0.7
        self.keep[queries // 2] = queries == 1
        self.seed = np.array([5, 0])
        self.causal = np.tri(queries, keys, dtype=bool)
        elements = dict.fromkeys("qkv", element) | {"keep": "i1", "seed": "i64"}
        names = [n for n in vars(self) if n in "qkv" or (f"%{n}" in form.body and n != "causal")]
        self.inputs = [getattr(self, name) for name in names]
        arguments = ", ".join(
            f"%{name}: {tensor(elements.get(name, 'f32'), *x.shape)}"
            for name, x in zip(names, self.inputs)
        )
        self.text = f"""func.func @f({arguments}) {{
          %kt = attn.transpose %k [0, 1, 3, 2]
          %s = attn.matmul %q, %kt : f32
          %i = attn.iota [{queries}, 1] {{axis = 0}}
          %j = attn.iota [{keys}]
          %causal = attn.le %j, %i
          {form.body.replace(";", chr(10)).replace("= ", "= attn.")}
          %narrow = attn.cast %w : {element}
          %o = attn.matmul %narrow, %v
          return %o
        }}"""

    def scores(self):
        return self.q @ self.k.swapaxes(2, 3)

    def check(self, target):
        form = self.form
        printed = attn_opt(self.text).decode()
        assert printed.count("attn.attention") == form.attentions, printed
        assert "reduce =" not in printed, printed
        assert bool(re.search(r"yield .*,.*,", printed)) == form.has_factor, printed
        want = form.weights(self.scores(), self) @ self.v
        # Rounding errors grow with the factors.
        size = max(1, np.abs(want).max() / 4)
        for text, where, flags in (self.text, target, form.flags), (printed, REFERENCE, ()):
            (got,) = run(text, self.inputs, where, flags)
            assert_close(got / size, want / size, TOLERANCE[form.element], f"{form} on {where}")


def masked(keep, s, fill=-np.inf):
    return softmax(np.where(keep, s, fill))


PLAIN = "%p = softmax %s;"
KEPT = "%m = select %keep, %s, -inf; %p = softmax %m;"
SHIFTED = "%top = reduce max %s; %d = sub %s, %top; %e = exp %d; %sum = reduce sum %e;"
GUARD = Form(
    "NaN guard",
    KEPT + "%bad = ne %p, %p; %w = select %bad, 0.0, %p",
    lambda s, g: masked(g.keep, s),
)
AGAIN = Form(
    "causal fill again",
    "%m = select %causal, %s, -10000.0; %p = softmax %m; %w = select %causal, %p, 0.0",
    lambda s, g: masked(g.causal, s),
)
SINK = Form(
    "sink",
    SHIFTED + "%u = sub %gate, %top; %t = exp %u; %all = add %t, %sum; %w = div %e, %all",
    lambda s, g: softmax(s, g.gate),
)
GATE = Form("head", PLAIN + "%w = mul %gate, %p", lambda s, g: softmax(s) * g.gate)
EACH = Form("element", PLAIN + "%w = mul %p, %each", lambda s, g: softmax(s) * g.each, True)
DIFFERENCE = Form(
    "difference",
    PLAIN + "%n = neg %s; %r = softmax %n; %less = mul %r, %gate; %w = sub %p, %less",
    lambda s, g: softmax(s) - g.gate * softmax(-s),
    attentions=2,
)
FORMS = [
    GUARD,
    AGAIN,
    SINK,
    GATE,
    EACH,
    DIFFERENCE,
    Form(
        "nan_to_num",
        KEPT + "%bad = ne %p, %p; %a = select %bad, 0.0, %p; %high = eq %a, inf;"
        "%b = select %high, 3.0e38, %a; %c = max %b, -3.0e38; %w = min %c, 1.0",
        lambda s, g: masked(g.keep, s),
    ),
    Form(
        "tensor mask again",
        KEPT + "%flag = cast %keep : f32; %w = mul %p, %flag",
        lambda s, g: masked(g.keep, s),
    ),
    # The row that the fill hides altogether has weights, which the second mask takes away.
    Form(
        "tensor fill again",
        "%m = select %keep, %s, -10000.0; %p = softmax %m; %w = select %keep, %p, 0.0",
        lambda s, g: masked(g.keep, s, -1e4) * g.keep,
        True,
    ),
    Form(
        "another mask",
        KEPT + "%w = select %causal, 0.0, %p",
        lambda s, g: masked(g.keep, s) * ~g.causal,
        True,
    ),
    Form(
        "rows",
        PLAIN + "%on = gt %row, 0.0; %a = select %on, %p, 0.0; %n = neg %a; %w = div %n, %gate",
        lambda s, g: -softmax(s) * (g.row > 0) / g.gate,
    ),
    Form(
        "key, row and dropout",
        PLAIN + "%a = mul %p, %column; %b = dropout %a {probability =0.25, seed =%seed};"
        "%w = mul %b, %row",
        lambda s, g: (
            softmax(s)
            * (g.column * g.row / 0.75)
            * [keep_mask(5, 0, head, *s.shape[2:], 0.25) for head in range(HEADS)]
        ),
        True,
    ),
    # The logits rise by less than would make the running maximum follow them.
    Form(
        "large factor",
        "%at = cast %j : f32; %rise = mul %at, 0.125; %m = add %s, %rise; %p = softmax %m;"
        "%f = mul %each, 50.0; %w = mul %p, %f",
        lambda s, g: softmax(s + np.arange(s.shape[-1]) / 8) * g.each * 50,
        True,
    ),
    Form(
        "NaN factor at hidden keys",
        KEPT + "%f = select %keep, %each, nan; %w = mul %p, %f",
        lambda s, g: masked(g.keep, s) * g.each,
        True,
    ),
    Form(
        "one plus the sum",
        "%e = exp %s; %sum = reduce sum %e; %all = add %sum, 1.0; %r = div 1.0, %all;"
        "%p = mul %e, %r; %w = mul %p, %column",
        lambda s, g: softmax(s, 0) * g.column,
        True,
    ),
    Form(
        "sink of 0",
        SHIFTED + "%u = neg %top; %t = exp %u; %all = add %sum, %t; %w = div %e, %all",
        lambda s, g: softmax(s, 0),
    ),
    replace(EACH, element="bf16", queries=70, keys=200),
    replace(EACH, element="f32"),
    replace(EACH, queries=1, keys=600, flags=("--split-kv=3",)),
    replace(DIFFERENCE, queries=1, keys=600, flags=("--split-kv=3",)),
]
for target, forms in deal(FORMS):
    for form in forms:
        Graph(form).check(target)
for target in if_tested("gfx90a"):  # which lifts its weights clear of the subnormals
    Graph(next(form for form in FORMS if form.name == "large factor")).check(target)
assert len(plans(Graph(DIFFERENCE).text, "--split-kv=1")["f"]["launches"]) == 2

# The gradients of those that leave a plain attention. Its weights are all that they depend on.
for form in GUARD, AGAIN, SINK:
    graph = Graph(replace(form, queries=9, keys=20))
    do = normal(np.random.default_rng(1), "f16", *graph.q.shape)
    p, dp = form.weights(graph.scores(), graph), do @ graph.v.swapaxes(2, 3)
    ds = p * (dp - (p * dp).sum(-1, keepdims=True))
    dk, dv = ((a.swapaxes(2, 3) @ b).sum(1, keepdims=True) for a, b in [(ds, graph.q), (p, do)])
    gradients = run(graph.text, [*graph.inputs, do], MAIN_TARGET, ["--backward"])
    for got, want in zip(gradients, [ds @ graph.k, dk, dv], strict=True):
        assert_close(got, want, TOLERANCE["f16"], f"the gradient of {form}")

for form in GATE, EACH, DIFFERENCE:
    refuses("error: cannot differentiate", attn_opt, Graph(form).text, "--backward")
