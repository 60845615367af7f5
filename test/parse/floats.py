# RUN: %python %s
"""Printed floats read back bit for bit, and decimal text rounds as NumPy rounds it."""

import re
import subprocess

import numpy as np

LISTED = 256  # a longer constant is printed in hex


def reprint(element, literals):
    ops = "".join(
        f"%{k} = attn.constant dense<{literal}> : tensor<{count}x{element}>\n"
        for k, (literal, count) in enumerate(literals)
    )
    text = f"func.func @f() {{\n{ops}return %0\n}}"
    done = subprocess.run(
        ["attn-opt", "--pass-pipeline="], input=text, capture_output=True, text=True, check=True
    )
    return re.findall(r"dense<(.*)> :", done.stdout)


def bits_of(element, words, dtype):
    (printed,) = reprint(element, [(f"[{', '.join(words)}]", len(words))])
    return np.frombuffer(bytes.fromhex(printed.strip('"')[2:]), dtype)


def check_round_trip(element, bits, infinity):
    magnitude = bits & bits.dtype.type(2 ** (8 * bits.itemsize - 1) - 1)
    bits = bits[magnitude <= infinity]
    parts = np.array_split(bits, len(bits) // LISTED + 1)
    printed = reprint(element, [(f'"0x{part.tobytes().hex()}"', len(part)) for part in parts])
    words = [word for part in printed for word in part.strip("[]").split(", ")]
    assert not any("0x" in word for word in words)
    np.testing.assert_array_equal(bits_of(element, words, bits.dtype), bits)
    return dict(zip(bits.tolist(), words))


random = np.random.default_rng(0)
every_half = np.arange(2**16).astype(np.uint16)
f16 = check_round_trip("f16", every_half, 0x7C00)
check_round_trip("bf16", every_half, 0x7F80)
check_round_trip("f32", random.integers(0, 2**32, 4000, np.uint32), 0x7F800000)
check_round_trip("f64", random.integers(0, 2**64, 4000, np.uint64), 0x7FF << 52)

for pattern, word in {
    0x8000: "-0.0",
    0x2E66: "0.1",
    0xFBFF: "-65504.0",
    0x0001: "6.0e-8",
    0xFC00: "-inf",
}.items():
    assert f16[pattern] == word, (pattern, f16[pattern])

decimals = [f"{x:.9e}" for x in random.normal(0, 1, 500) * 10.0 ** random.integers(-9, 4, 500)]
decimals += ["1.", "2", "1E+2", "0.000", "2049", "2051", "1e-99999999999999999999"]
for element, dtype in [("f16", np.float16), ("f32", np.float32), ("f64", np.float64)]:
    want = np.array([float(word) for word in decimals]).astype(dtype)
    np.testing.assert_array_equal(bits_of(element, decimals, dtype), want)
