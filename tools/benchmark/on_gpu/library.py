"""libattn and libattn-runtime, through ctypes. Threads may compile and load at once."""

import ctypes as c
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from on_gpu.rows import Ours

Pointer = c.c_void_p
SEVERITY_ERROR = 0


class Diagnostic(c.Structure):
    _fields_ = (("severity", c.c_int), ("message", c.c_char_p))


class IgnoredOption(c.Structure):
    _fields_ = (("offset", c.c_size_t), ("part", c.c_char_p), ("reason", c.c_char_p))


OnDiagnostic = c.CFUNCTYPE(None, c.POINTER(Diagnostic), Pointer)
OnIgnored = c.CFUNCTYPE(None, c.POINTER(IgnoredOption), Pointer)


class ContextOptions(c.Structure):
    _fields_ = (("size", c.c_size_t), ("on_diagnostic", OnDiagnostic), ("others", Pointer * 3))


class CompileOptions(c.Structure):
    _fields_ = (
        ("size", c.c_size_t),
        ("target", c.c_char_p),
        ("schedule", c.c_char_p),
        ("linker", c.c_char_p),
        ("num_cu", c.c_int),
        ("split_kv", c.c_int),
        ("switches", c.c_bool * 4),
        ("on_ignored", OnIgnored),
        ("user", Pointer),
    )


class Device(c.Structure):
    _fields_ = (
        ("size", c.c_size_t),
        ("target", c.c_char_p),
        ("operations", Pointer * 10),
        ("compute_units", c.c_int),
    )


class Shape(c.Structure):
    _fields_ = (
        ("rank", c.c_size_t),
        ("dims", c.POINTER(c.c_int64)),
        ("strides", c.POINTER(c.c_int64)),
    )


class Buffer(c.Structure):
    _fields_ = (("data", Pointer), ("bytes", c.c_size_t))


# Each function's result, and then its parameters.
COMPILER: dict[str, list[Any]] = {
    "attn_context_create": [Pointer, Pointer],
    "attn_context_destroy": [None, Pointer],
    "attn_module_parse": [Pointer, Pointer, c.c_char_p, c.c_char_p, c.c_size_t],
    "attn_module_destroy": [None, Pointer],
    "attn_target_emit": [c.c_int, c.c_char_p],
    "attn_compile_to_memory": [Pointer, Pointer, Pointer, c.c_int, Pointer],
}
RUNTIME: dict[str, list[Any]] = {
    "attn_cuda_open_device": [Pointer, Pointer],
    "attn_program_load": [Pointer, Pointer, c.c_char_p, c.c_size_t, Pointer],
    "attn_call_create": [Pointer, Pointer, c.c_char_p, Pointer],
    "attn_call_bind": [c.c_bool, Pointer, Pointer, c.c_size_t, Pointer],
    "attn_call_workspace_bytes": [c.c_int64, Pointer],
    "attn_call_launch": [c.c_bool, Pointer, Pointer, c.c_size_t, Buffer, Pointer, Pointer],
}


def open_library(path: Path, functions: dict[str, list[Any]]) -> c.CDLL:
    library = c.CDLL(str(path))
    for name, (result, *parameters) in functions.items():
        function = getattr(library, name)
        function.restype, function.argtypes = result, parameters
    return library


def checked(function: Any, *arguments: object) -> int:
    """Calls a function whose last parameter is an AttnError."""
    error = c.create_string_buffer(1024)
    result: int = function(*arguments, error)
    if not result:
        raise RuntimeError(error.value.decode(errors="replace"))
    return result


class Library:
    """Programs and calls are addresses, and last as long as the process."""

    def __init__(self, build: Path) -> None:
        self.compiler = open_library(build / "lib" / "libattn.so", COMPILER)
        self.runtime = open_library(build / "lib" / "libattn-runtime.so", RUNTIME)
        # With no context current this takes the first GPU's primary one, as PyTorch does.
        self.device = checked(self.runtime.attn_cuda_open_device)

    def compile(self, graph: str, ours: Ours) -> bytes:
        errors = []

        def on_diagnostic(diagnostic: Any, _: object) -> None:
            if diagnostic[0].severity == SEVERITY_ERROR:
                errors.append(diagnostic[0].message.decode())

        def on_ignored(option: Any, _: object) -> None:
            part, reason = option[0].part, option[0].reason.decode()
            if num_cu or option[0].offset != CompileOptions.num_cu.offset:
                what = part.decode() if part else "an option"
                print(f"{ours.name}: {what} has no effect: {reason}", file=sys.stderr)

        schedule, split_kv, num_cu = ours.options()
        options = CompileOptions(
            size=c.sizeof(CompileOptions),
            target=ours.target.encode(),
            schedule=schedule.encode() or None,
            num_cu=num_cu or Device.from_address(self.device).compute_units,
            split_kv=split_kv,
            on_ignored=OnIgnored(on_ignored),
        )
        handlers = ContextOptions(c.sizeof(ContextOptions), OnDiagnostic(on_diagnostic))
        compiler, text, size = self.compiler, graph.encode(), c.c_size_t()
        context = compiler.attn_context_create(c.byref(handlers))
        module = compiler.attn_module_parse(context, b"graph", text, len(text))
        emit = compiler.attn_target_emit(options.target)
        output = compiler.attn_compile_to_memory(module, c.byref(options), emit, c.byref(size))
        image = c.string_at(output, size.value) if output else b""
        compiler.attn_module_destroy(module)
        compiler.attn_context_destroy(context)
        if not image:
            raise RuntimeError("; ".join(errors))
        return image

    def load(self, graph: str, ours: Ours) -> int:
        """Runs both compilers, ours and the driver's."""
        image = self.compile(graph, ours)
        return checked(self.runtime.attn_program_load, self.device, image, len(image))

    def bind(self, program: int, layouts: list[tuple[Sequence[int], Sequence[int]]]) -> int:
        """Makes a call, for the dims and strides of each input."""
        shapes = (Shape * len(layouts))()
        for i, (dims, strides) in enumerate(layouts):
            numbers = c.c_int64 * len(dims)
            shapes[i] = Shape(len(dims), numbers(*dims), numbers(*strides))
        call = checked(self.runtime.attn_call_create, program, None)
        checked(self.runtime.attn_call_bind, call, shapes, len(shapes))
        return call

    def workspace_bytes(self, call: int) -> int:
        return int(self.runtime.attn_call_workspace_bytes(call))

    def launch(self, call: int, buffers: list[Buffer], workspace: Buffer, stream: int) -> None:
        array = (Buffer * len(buffers))(*buffers)
        checked(self.runtime.attn_call_launch, call, array, len(array), workspace, stream)
