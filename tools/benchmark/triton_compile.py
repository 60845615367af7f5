"""Cross-compile a Triton kernel for an AMD GPU, which needs no GPU.

As a program, `triton_compile.py REQUESTS_JSON` compiles a list of requests and keeps nothing.
That is the cold compile which the benchmark times.
"""

import importlib
import json
import os
import sys
import tempfile
from dataclasses import dataclass, field
from typing import Any
from unittest import mock


@dataclass(frozen=True)
class Request:
    """All that decides a code object, apart from the kernel's source and Triton's version."""

    module: str
    kernel: str
    arch: str
    signature: dict[str, str]
    multiples_of_16: list[str]
    constants: dict[str, Any]
    options: dict[str, Any]
    environment: dict[str, str] = field(default_factory=dict)

    @property
    def wave_size(self) -> int:
        return 64 if self.arch.startswith("gfx9") else 32


def compile_request(request: Request) -> tuple[bytes, int]:
    """The code object and its dynamic LDS, with the hints that the JIT gives to small tensors."""
    import triton
    from triton.backends.compiler import GPUTarget

    kernel = getattr(importlib.import_module(request.module), request.kernel)
    aligned = [["tt.divisibility", 16]]
    pointers = [name for name, kind in request.signature.items() if kind.startswith("*")]
    hints = {
        **{name: [*aligned, ["tt.pointer_range", 32]] for name in pointers},
        **dict.fromkeys(request.multiples_of_16, aligned),
    }
    source = triton.compiler.ASTSource(
        kernel,
        {**request.signature, **dict.fromkeys(request.constants, "constexpr")},
        request.constants,
        {(kernel.arg_names.index(name),): hint for name, hint in hints.items()},
    )
    with (
        tempfile.TemporaryDirectory() as cache,
        mock.patch.dict(os.environ, request.environment, TRITON_CACHE_DIR=cache),
    ):
        compiled = triton.compile(
            source,
            target=GPUTarget("hip", request.arch, request.wave_size),
            options={"enable_fp_fusion": True, **request.options},
        )
        return compiled.asm["hsaco"], compiled.metadata.shared


if __name__ == "__main__":
    for fields in json.loads(sys.argv[1]):
        compile_request(Request(**fields))
