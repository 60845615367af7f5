# RUN: %python %s
"""Operands and results in any order of axes, with gaps that hold NaN, and as slices."""

import numpy as np
from attention_case import Case, check, softmax_times
from elements import normal, tensor
from programs import Program, plans
from tolerances import TOLERANCE, assert_close
from under_test import deal

prefill = Case(75, 136, batch=2, heads=2, kv_heads=2, dim=32, mask="b:70,0")
decode = Case(1, 264, heads=4, kv_heads=2, mask="b:100,0", lengths=(263, 3, 113))
cases = [
    prefill.but(layouts="bthd bthd bthd bthd"),
    prefill.but(layouts="bhtd bhdt bhtd bhtd"),
    prefill.but(layouts="bhtd bhtd bhdt bhtd", lengths=(131, 77)),
    prefill.but(layouts="bhdt bhdt bhdt bhdt", keys=133, element="bf16"),
    prefill.but(layouts="tbhd tbhd tbhd tbhd", element="f32"),
    prefill.but(layouts="bhtd bhtd bthd bhtd", element="bf16", queries=62, keys=62, dim=128),
    prefill.but(layouts="bhtd+2 bhtd+2 bhtd+2 bhtd", dim=6),
    prefill.but(layouts="bhtd+8 bhtd+8 bhtd+8 bhtd", dim=72),
    prefill.but(layouts="bhtd+1 bhtd+3 bhtd+5 bhtd", dim=96),
    prefill.but(layouts="bthd>1 bthd>2 bthd>4 bthd"),
    prefill.but(layouts="bhtd? bthd? bhtd? bthd"),
    prefill.but(layouts="dthb thdb hdtb dtbh", element="f32", dim=5),
    decode.but(layouts="bthd bthd bthd bthd"),
    decode.but(layouts="bhtd bhdt bhdt bhtd"),
    decode.but(layouts="bhtd bhdt bhdt bhtd", element="f32", dim=20),
    decode.but(layouts="bhtd bhdt+2 bhdt>4 bhtd", keys=262),
    decode.but(layouts="bhtd? bhtd? bhdt? bhtd", element="bf16"),
    decode.but(layouts="bhtd>3 bhtd>8 bhtd>1 bhdt", queries=3),
    decode.but(layouts="bhtd bhdt bhdt bhtd", keys=528, lengths=(527, 515), mask="b:515,0"),
]
check(cases)


def packed_qkv(element):
    result = tensor(element, 2, 70, 3, 32, strides=[7000, 100, 33, 1])
    return f"""func.func @f(%qkv: {tensor(element, 2, 70, 288)}) -> {result} {{
      %parts = attn.reshape %qkv [2, 70, 9, 32]
      %heads = attn.transpose %parts [0, 2, 1, 3]
      %q = attn.slice %heads [0, 0, 0, 0] [2, 3, 70, 32] [1, 3, 1, 1]
      %k = attn.slice %heads [0, 1, 0, 0] [2, 3, 70, 32] [1, 3, 1, 1]
      %v = attn.slice %heads [0, 2, 69, 0] [2, 3, 70, 32] [1, 3, -1, 1]
      %out = attn.attention %q, %k, %v
      %tokens = attn.transpose %out [0, 2, 1, 3]
      return %tokens
    }}"""


for target, elements in deal(["f16", "f32"]):
    for element in elements:
        qkv = normal(np.random.default_rng(0), element, 2, 70, 288)
        q, k, v = qkv.reshape(2, 70, 3, 3, 32).transpose(3, 0, 2, 1, 4)
        want, _ = softmax_times(q @ k.swapaxes(2, 3) / 32**0.5, v[:, :, ::-1])
        (got,) = Program(packed_qkv(element), target).run("f", qkv)
        assert_close(got, want.swapaxes(1, 2), TOLERANCE["f16"], target)
        assert len(plans(packed_qkv(element))["f"]["launches"]) == 1, "a view was copied"
