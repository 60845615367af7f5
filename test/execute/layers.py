# RUN: %python %s
"""More layers take no more workspace and no more kernels, and still give NumPy's result."""

import numpy as np
from attention_case import softmax_times
from c_api import c, refuses
from elements import normal
from layered_model import Model
from programs import Program, plans, run
from tolerances import TOLERANCE, assert_close


def plan_of(model):
    return plans(model.text)["f"]


def kernels(plan):
    return {launch["kernel"] for launch in plan["launches"]}


def check(model, *lengths):
    program = Program(model.text)
    for tokens in lengths or [model.tokens]:
        inputs = model.inputs(tokens)
        (got,) = program.run("f", *inputs)
        np.testing.assert_allclose(got, model.result(inputs[0]), *[TOLERANCE["f16"]] * 2)
    return program


def check_common_arguments(plan):
    common = [{"input": n} for n in range(len(plan["inputs"]))] + [{"output": 0}, {"workspace": 0}]
    common += [{"i32": f"s{n}"} for n in range(len(plan["sizes"]))]
    assert all(launch["args"][: len(common)] == common for launch in plan["launches"])


for options in {}, {"has_constants": False}, {"tokens": "?"}:
    few, many = (plan_of(Model(layers, **options)) for layers in (4, 12))
    assert many["workspace_bytes"] == few["workspace_bytes"], options
    assert kernels(many) == kernels(few) and len(many["launches"]) > 2 * len(few["launches"])
    assert many["requires"] == few["requires"], options
    check_common_arguments(many)
check(Model(4))
check(Model(4, has_constants=False))

# A layer that differs by one number has a kernel of its own.
other = Model(4, last_scale=0.5)
check(other)
middle = Model(4)
middle.scales[2] = 0.5
assert len(kernels(plan_of(middle))) == len(kernels(plan_of(Model(4)))) + 1
check(middle)

# The bound covers all smaller sizes, though which tensor is the largest changes with them.
program = check(Model(3, tokens="?"), 1, 70)
found = []
for tokens in 0, 1, 5, 64, 65, 600, 4096, 100_000:
    call = program.bind("f", [(1, 2, tokens, 32)])
    found.append(c.attn_call_workspace_bytes(call))
    assert c.attn_call_workspace_bound(call) >= max(found), (tokens, found)


def over_own_caches(layers):
    arguments = ", ".join(f"%x{n}: tensor<1x1x?x16xf16>" for n in range(layers + 1))
    lines = [f"%y{n + 1} = attn.attention %y{n}, %x{n + 1}, %x{n + 1}" for n in range(layers)]
    body = "\n".join(lines).replace("%y0", "%x0")
    return f"func.func @f({arguments}) {{\n{body}\nreturn %y{layers}\n}}"


# Each cache has a length of its own, and so has the room for its splits.
few, many = (plans(over_own_caches(layers))["f"]["workspace"] for layers in (12, 30))
assert len({x["offset"] for x in many}) == len({x["offset"] for x in few})
rng = np.random.default_rng(0)
want, *caches = (normal(rng, "f16", 1, 1, n, 16) for n in [2, *[3] * 10, 1100, 600])
(got,) = run(over_own_caches(12), [want, *caches])
for cache in caches:
    want, _ = softmax_times(want @ cache.swapaxes(2, 3) / 4, cache)
assert_close(got, want, TOLERANCE["f16"], "caches of their own")

# With just room for the common arguments, no kernel can be told which weights to read.
full = plan_of(Model(4, has_constants=False, spare_arguments=470))
check_common_arguments(full)
assert (
    max(len(launch["args"]) for launch in full["launches"] if "tensor_map" not in str(launch))
    == 481
)

# With one more, each kernel takes only what it uses.
wide = Model(4, has_constants=False, spare_arguments=471)
assert max(len(launch["args"]) for launch in plan_of(wide)["launches"]) < 10
assert len(kernels(plan_of(wide))) == len(kernels(plan_of(Model(4)))) < len(kernels(full))
check(wide)

# Thousands of arguments, some with sizes of their own and some passed by value.
COUNT = 3000
kinds = ["tensor<?xi32>", "tensor<1xi32>", "i32 {attn.by_value}"]
arguments = ", ".join(f"%a{n}: {kinds[n % 3]}" for n in range(COUNT))
lines = ["%s0 = attn.constant 0 : i32"]
for n in range(0, COUNT, 3):
    lines += [
        f"%total{n} = attn.reduce sum %a{n}",
        f"%scaled{n} = attn.mul %total{n}, %a{n + 1}",
        f"%term{n} = attn.sub %scaled{n}, %a{n + 2}",
        f"%s{n + 3} = attn.add %s{n}, %term{n}",
    ]
body = "\n".join(lines)
text = f"func.func @f({arguments}) {{\n{body}\nreturn %s{COUNT}\n}}"
inputs = [rng.integers(-99, 99, [(n % 7,), (1,), ()][n % 3]) for n in range(COUNT)]
want = sum(a.sum() * b - c for a, b, c in zip(inputs[::3], inputs[1::3], inputs[2::3]))
np.testing.assert_array_equal(run(text, inputs)[0], want)
assert len(kernels(plans(text)["f"])) < 10


def one_kernel(count):
    arguments = ", ".join(f"%a{n}: tensor<4xf32>" for n in range(count))
    lines = [
        f"%v{n} = attn.load %a{n}[%i]\n%s{n + 1} = attn.add %s{n}, %v{n}" for n in range(count)
    ]
    body = "\n".join(["%s0 = attn.constant 0.0 : f32", *lines, f"attn.yield %s{count}"])
    return (
        f"func.func @f({arguments}) {{\n%y = attn.map [4] : f32 (%i) {{\n{body}\n}}\nreturn %y\n}}"
    )


assert len(plans(one_kernel(479))["f"]["launches"]) == 1
refuses("2:6: error: a kernel may use 480 tensors", plans, one_kernel(480))
