# REQUIRES: large-memory
# RUN: %python %s
"""Caches past 4 GiB, the largest two of 16 GiB each. In the emulator, only what is touched takes room."""

import numpy as np
from attention_case import softmax_times
from elements import normal, tensor
from programs import Program, Sparse
from tolerances import TOLERANCE, assert_close
from under_test import deal, if_tested

random = np.random.default_rng(0)
PAGE_STRIDE = 717984  # elements: page 1496 lies past 2^31 bytes, 2992 past 2^32 and 5983 past 2^33


def paged(page_count, strides):
    cache = tensor("f16", page_count, 16, 1, 64, strides=strides)
    lines = "\n".join(
        f"""%{x}_pages = attn.gather %{x}_cache, %table {{axis = 0}}
            %{x}_tokens = attn.reshape %{x}_pages [1, 80, 1, 64]
            %{x} = attn.transpose %{x}_tokens [0, 2, 1, 3]"""
        for x in "kv"
    )
    arguments = f"%k_cache: {cache}, %v_cache: {cache}, %table: tensor<1x5xi32>"
    return arguments, lines


def pages_at(pages, count, strides, is_open):
    q, k, v = (normal(random, "f16", *shape) for shape in ((1, 2, 1, 64), (80, 64), (80, 64)))
    caches = [Sparse((count, 16, 1, 64), dict(zip(pages, x.reshape(5, -1)))) for x in (k, v)]
    stated = ["?", *strides[1:]] if is_open and strides else strides
    given = [None, strides, strides, None]
    return *paged("?" if is_open else count, stated), "", [q, *caches, [pages]], given, k, v


def window_at(end, capacity, is_open):
    """One sequence, [token, dim], whose last 80 keys lie far into it."""
    q, k, v = (normal(random, "f16", *shape) for shape in ((1, 2, 1, 64), (80, 64), (80, 64)))
    cache = tensor("f16", "?" if is_open else capacity, 64)
    arguments = f"%k_cache: {cache}, %v_cache: {cache}, %n: tensor<1xi32>"
    lines = "\n".join(f"%{x} = attn.reshape %{x}_cache [1, 1, ?, 64]" for x in "kv")
    caches = [Sparse((capacity, 64), {end - 80: x}) for x in (k, v)]
    return (
        arguments,
        lines,
        'mask = "b:79,0", key_lengths = %n',
        [q, *caches, [end]],
        [None] * 4,
        k,
        v,
    )


def far_tokens(stride, is_open):
    """Eighty keys, each far from the last."""
    q, k, v = (normal(random, "f16", *shape) for shape in ((1, 2, 1, 64), (80, 64), (80, 64)))
    cache = tensor("f16", 80, 64, strides=["?" if is_open else stride, 1])
    lines = "\n".join(f"%{x} = attn.reshape %{x}_cache [1, 1, 80, 64]" for x in "kv")
    caches = [Sparse((80, 64), dict(enumerate(x))) for x in (k, v)]
    strides = [None, (stride, 1), (stride, 1)]
    return f"%k_cache: {cache}, %v_cache: {cache}", lines, "", [q, *caches], strides, k, v


STRIDED, FAR = [PAGE_STRIDE, 64, 64, 1], [0, 2**20, 2**21 + 1, 2**22, 2**21 - 1]
CASES = [
    pages_at([1496, 0, 2992, 4564, 5983], 6000, STRIDED, False),
    pages_at([1496, 0, 2992, 4564, 5983], 6000, STRIDED, True),
    pages_at(FAR, 2**22 + 1, None, False),
    pages_at(FAR, 2**22 + 1, None, True),
    pages_at([2**20, 0, 2**21 - 1, 5, 2**20 - 1], 2**21, None, False),
    window_at(2**25 + 40, 2**26, False),
    window_at(2**26 + 40, 2**27, True),
    window_at(2**24 + 40, 2**25 - 1, False),
    far_tokens(2**26, False),
    far_tokens(2**22, False),
    far_tokens(2**26, True),
]
# Its 32-bit offsets are signed, so gfx1250 always takes the cache of just 4 GiB.
for target, cases in [
    *deal(CASES, lambda case: case[0]),
    *((t, [CASES[4]]) for t in if_tested("gfx1250")),
]:
    for arguments, lines, options, inputs, strides, k, v in cases:
        text = f"""func.func @f(%q: tensor<1x2x1x64xf16>, {arguments}) {{
          {lines}
          %out = attn.attention %q, %k, %v {{{options}}}
          return %out
        }}"""
        (got,) = Program(text, target).run("f", *inputs, strides=strides)
        assert_close(
            got,
            softmax_times(inputs[0] @ k.T / 8, v)[0],
            TOLERANCE["f16"],
            f"{target}: {arguments}",
        )
