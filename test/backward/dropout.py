# RUN: %python %s
"""The forward kernel and the interpreter keep the weights that Composable Kernel's mapping keeps."""

import numpy as np
from dropout_reference import keep_mask, philox
from programs import REFERENCE, Program, Reference
from under_test import targets_for

# Random123's known answer for seven rounds.
assert philox((0, 0, 0, 0), 0) == (0x5F6FB709, 0x0D893F64, 0x4F121F81, 0x4F730A48)

GRAPH = """
func.func @f(%q: tensor<2x2x?x8xf16>, %k: tensor<2x1x72x8xf16>, %v: tensor<2x1x72x72xf16>,
             %p: f32, %seed: tensor<2xi64>) {
  %o, %lse = attn.attention %q, %k, %v {dropout = %p, seed = %seed}
  return %o, %lse
}"""
SEED, OFFSET, KEYS = 0x7EDCBA9876543210, 0xFFFFFF80, 72

# With equal scores and V the identity, the output is the weights.
for queries, probability, flags in [
    (70, 0.1, []),
    (3, 0.6, ["--split-kv=2"]),
    (40, 1.0, []),
    (40, 0.0, []),
]:
    arrays = [
        np.zeros((2, 2, queries, 8), np.float16),
        np.zeros((2, 1, KEYS, 8), np.float16),
        np.tile(np.eye(KEYS, dtype=np.float16), (2, 1, 1, 1)),
        np.float32(probability),
        np.array([SEED, OFFSET], np.int64),
    ]
    kept = np.array(
        [keep_mask(SEED, OFFSET, head, queries, KEYS, probability) for head in range(4)]
    )
    want = kept / (KEYS * (1 - probability)) if probability < 1 else 0 * kept
    programs = {target: Program(GRAPH, target, flags) for target in targets_for(probability)}
    for target, program in (programs | {REFERENCE: Reference(GRAPH)}).items():
        weights, lse = program.run("f", *arrays)
        np.testing.assert_allclose(weights.reshape(want.shape), want, rtol=2e-3, err_msg=target)
        np.testing.assert_allclose(lse, np.log(KEYS), rtol=1e-5, err_msg=target)
