# RUN: %python %s 3000
"""scaling.py OPS: long and tangled graphs get through parse and passes. Prints the CPU time."""

import sys
import time

from attn_library import Module, pass_names

SHAPE = "tensor<1x2x16x16xf32>"


def chain(n):
    op = ("add", "mul", "sub", "max")[n % 4]
    return [f"%x{n + 1} = attn.{op} %x{n}, %y"]


def ladder(n):
    return [f"%x{n + 1} = attn.add %x{n}, %x{max(n - 1, 0)}"]


def views(n):
    return [
        f"%a{n} = attn.reshape %x{n} [4, 8, 16]",
        f"%b{n} = attn.transpose %a{n} [2, 0, 1]",
        f"%x{n + 1} = attn.reshape %b{n} [1, 2, 16, 16]",
    ]


def mirrors(n):
    return [f"%t{n} = attn.transpose %x{n} [0, 1, 3, 2]", f"%x{n + 1} = attn.add %x{n}, %t{n}"]


def layers(n):
    return f"""%q{n} = attn.matmul %x{n}, %y
        %k{n} = attn.transpose %x{n} [0, 1, 3, 2]
        %s{n} = attn.matmul %q{n}, %k{n}
        %t{n} = attn.mul %s{n}, 0.25
        %i{n} = attn.iota [16, 1] {{axis = 0}}
        %j{n} = attn.iota [16]
        %c{n} = attn.le %j{n}, %i{n}
        %u{n} = attn.select %c{n}, %t{n}, -inf
        %m{n} = attn.reduce max %u{n}
        %d{n} = attn.sub %u{n}, %m{n}
        %e{n} = attn.exp %d{n}
        %z{n} = attn.reduce sum %e{n}
        %p{n} = attn.div %e{n}, %z{n}
        %o{n} = attn.matmul %p{n}, %x{n}
        %x{n + 1} = attn.add %x{n}, %o{n}""".splitlines()


ops = int(sys.argv[1])
for step in chain, layers, views, mirrors, ladder:
    steps = ops // len(step(0))
    body = "\n".join(line for n in range(steps) for line in step(n))
    text = f"func.func @f(%x0: {SHAPE}, %y: {SHAPE}) {{\n{body}\nreturn %x{steps}\n}}\n"
    start = time.process_time()
    module = Module(text).run_passes(pass_names())
    seconds, output = time.process_time() - start, module.text()
    maps, attentions = output.count("attn.map"), output.count("attn.attention")
    print(f"{step.__name__}: {seconds:.2f} s, {maps + attentions} kernels", flush=True)
    assert attentions == (steps if step is layers else 0)
    assert output.count("\n") < 10 * ops, "the output grows faster than the input"
    del module, output
