# RUN: %python %s
"""Any name works, even one that means something to the assembler, the linker or another kernel."""

from programs import Program, attn_opt, plans
from under_test import MAIN_TARGET, if_tested

NAMES = [
    "f",
    "f_1",
    "f.kd",
    "f_2Ekd",
    "a b",
    "a_20b",
    "9",
    "_9",
    'quote"back\\slash',
    "line\nbreak",
]
NAMES += ["注意", "$(x);`y`", "%s%n", "-o", "llvm.exp.f32", "lds.tiles", ".text", ".L0", "x" * 3000]
NAMES += ["_DYNAMIC", "_GLOBAL_OFFSET_TABLE_", "_end", "__bss_start", "_start", "main", "memcpy"]
NAMES += [
    "exp2f",
    "v0",
    "s1",
    "vcc",
    "exec",
    "off",
    "null",
    "true",
    "yes",
    "n",
    "1e3",
    "inf",
    "max",
    "amdgpu",
    "__unnamed_1",
]


def function(number, name):
    """It has two kernels and a constant, and so the symbols that those bring."""
    quoted = "".join(f"\\{byte:02X}" for byte in name.encode())
    return f"""func.func @"{quoted}"(%x: tensor<3xi32>) {{
      %table = attn.constant dense<[{number}, 100, 7]> : tensor<3xi32>
      %sum = attn.add %x, %table
      %total = attn.reduce sum %x
      return %sum, %total
    }}\n"""


text = "".join(function(*pair) for pair in enumerate(NAMES))
functions = plans(text)
assert list(functions) == NAMES
kernels = [launch["kernel"] for plan in functions.values() for launch in plan["launches"]]
assert len(set(kernels)) == 2 * len(NAMES)
for name in "f", "f_1", "a_20b", "main":
    assert functions[name]["launches"][0]["kernel"] == name, "an identifier names its first kernel"

# For gfx1250, the names also pass through assembly text.
for target in MAIN_TARGET, *if_tested("gfx1250"):
    program = Program(text, target)
    for number, name in enumerate(NAMES):
        sums, total = program.run(name, [1, 2, 3])
        assert sums.tolist() == [number + 1, 102, 10] and total.tolist() == [6], name
for target in if_tested("gfx942"):
    assert attn_opt(text, "--emit=asm", f"--arch={target}").count(b".end_amdhsa_kernel") == len(
        kernels
    )
