# RUN: %python %s
"""Input past a limit is refused with a message, and large input within the limits is read."""

import subprocess


def read(text):
    return subprocess.run(
        ["attn-opt", "--pass-pipeline="], input=text, capture_output=True, text=True, check=False
    )


def function(op):
    return f"func.func @f(%x: tensor<?xi32>) {{\n%0 = {op}\nreturn %0\n}}"


MANY = 200_000
for text, message in [
    (function("attn.index " + "(" * MANY), "nests more than 256 deep"),
    (function("attn.index " + "-" * MANY), "nests more than 256 deep"),
    (function("attn.index " + "%x[" * MANY), "nests more than 256 deep"),
    (function("attn.index " + "+".join(f"%x[{k}]" for k in range(MANY))), "more than 4096 terms"),
    (function("attn.constant dense<" + "[" * MANY), "brackets nest more than 256 deep"),
    (function("attn.constant 1." + "0" * MANY + " : f32"), "more than 1100 digits"),
    (function("attn.constant " + "9" * MANY + " : i64"), "does not fit in 64 bits"),
    (function("attn.constant 0 : tensor<4294967296x4294967296xi8>"), "at most 2^62 bytes"),
    (function("tosa.abs %x {a = " + "{" * MANY), "brackets nest more than 256 deep"),
    ("module {" * MANY, "modules nest more than 8 deep"),
    ("func.func @f(\0", "found byte 0x00"),
]:
    done = read(text)
    assert done.returncode == 1 and message in done.stderr, (message, done.stderr[:300])
    assert len(done.stderr) < 1000, message

assert "attn.index 1 " in read(function("attn.index " + "(" * 250 + "1" + ")" * 250)).stdout

chain = "".join(f"%{k + 1} = attn.neg %{k}\n" for k in range(100_000))
done = read(f"func.func @f(%0: f32) {{\n{chain}return %100000\n}}")
assert done.stdout.endswith("%99999 = attn.neg %99998 : f32\n  return %99999\n}\n"), done.stderr
