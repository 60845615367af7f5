# RUN: %python %s
"""An attn.map that reduces by log-sum-exp, which no single kernel does."""

import numpy as np
from attention_case import softmax_times
from elements import normal, tensor
from programs import Program
from tolerances import TOLERANCE, assert_close
from under_test import MAIN_TARGET

for element in "f16", "f32":
    x = normal(np.random.default_rng(0), element, 4, 70)
    x[1], x[2] = -np.inf, 200
    text = f"""func.func @f(%x: {tensor(element, 4, 70)}) {{
      %lse = attn.map [4, 1] {{reduce = logsumexp, extent = 70}} : {element} (%row, %one, %term) {{
        attn.yield %x[%row, %term]
      }}
      return %lse
    }}"""
    (got,) = Program(text, MAIN_TARGET).run("f", x)
    assert_close(got, softmax_times(x, np.eye(70))[1], TOLERANCE[element], element)
