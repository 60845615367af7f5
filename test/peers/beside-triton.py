# ruff: noqa: E402
# REQUIRES: triton
# UNSUPPORTED: shared-llvm, sanitizers
# RUN: env LD_PRELOAD=%{build}/lib/libattn.so:%{build}/lib/libattn-emu.so %python %s %{build}
# RUN: %python %s %{build}
"""Triton and libattn both compile in one process, with all that they export in the global scope.

Preloading puts libattn first, as linking it does. Without that, Triton comes first."""

import ctypes as c
import os
import subprocess
import sys
import tempfile
from pathlib import Path

sys.setdlopenflags(os.RTLD_NOW | os.RTLD_GLOBAL)

import triton
import triton.language as tl
from triton.backends.compiler import GPUTarget

BUILD = Path(sys.argv[1])
GRAPH = Path(__file__).parents[2] / "docs" / "examples" / "sliding-window.ir"


@triton.jit
def double(x):
    at = x + tl.arange(0, 64)
    tl.store(at, 2 * tl.load(at))


def compile_with_triton():
    with tempfile.TemporaryDirectory() as cache:
        os.environ["TRITON_CACHE_DIR"] = cache
        source = triton.compiler.ASTSource(double, {"x": "*fp32"})
        return triton.compile(source, target=GPUTarget("hip", "gfx942", 64)).asm["hsaco"]


def compile_with_libattn():
    c.CDLL(BUILD / "lib" / "libattn-emu.so", c.RTLD_GLOBAL)
    library = c.CDLL(BUILD / "lib" / "libattn.so", c.RTLD_GLOBAL)

    def call(name, *arguments):
        getattr(library, name).restype = c.c_void_p
        return c.c_void_p(getattr(library, name)(*arguments))

    text, size = GRAPH.read_bytes(), c.c_size_t()
    context = call("attn_context_create", None)
    module = call("attn_module_parse", context, b"graph", text, c.c_size_t(len(text)))
    code = call("attn_compile_to_memory", module, None, 0, c.byref(size))
    return c.string_at(code, size.value)


before = compile_with_triton()
assert before.startswith(b"\x7fELF")
assert compile_with_libattn() == subprocess.check_output(["attn-opt", GRAPH, "--emit=hsaco"])
assert compile_with_triton() == before
