"""The structs of the public headers, and calls to the three libraries. No other file declares them."""

import ctypes as c

from built_libraries import load_library

Pointer, Size, Numbers = c.c_void_p, c.c_size_t, c.POINTER(c.c_int64)


def struct(**fields):
    """The fields at the end that no test uses may be left out."""
    return type("Struct", (c.Structure,), {"_fields_": list(fields.items())})


def sized(kind, **fields):
    return kind(size=c.sizeof(kind), **fields)


# <attn/ir.h>
DYNAMIC = -1
Diagnostic = struct(severity=c.c_int, message=c.c_char_p)
OnDiagnostic = c.CFUNCTYPE(None, c.POINTER(Diagnostic), Pointer)
Write = c.CFUNCTYPE(c.c_bool, Pointer, Size, Pointer)
ContextOptions = struct(size=Size, on_diagnostic=OnDiagnostic)
Type = struct(element=c.c_int, rank=c.c_int, dims=c.c_int64 * 8)

# <attn/passes.h>
MASK_NAMES = {"causal": 1, "kv_cache": 2, "sliding_window": 4}
PassOptions = struct(size=Size, passes=c.POINTER(c.c_char_p), pass_count=Size)
GradientOptions = struct(size=Size, bias_gradient=c.c_bool)
Length = struct(input=Size, is_clipped=c.c_bool, min=c.c_int64, max=c.c_int64)
AttentionInfo = struct(size=Size, masks=c.c_uint, length_count=Size, lengths=c.POINTER(Length))
Ranges = struct(begin=c.c_int64 * 2, end=c.c_int64 * 2)
Row = struct(
    size=Size, batch=c.c_int64, head=c.c_int64, query=c.c_int64, visible=Ranges, certain=Ranges
)

# <attn/device.h> and <attn/runtime.h>
Copy = c.CFUNCTYPE(c.c_bool, Pointer, Pointer, Pointer, Size, Pointer)
Device = struct(
    size=Size,
    target=c.c_char_p,
    used_by_the_runtime=Pointer * 4,
    allocate=c.CFUNCTYPE(Pointer, Pointer, Size, Pointer),
    release=c.CFUNCTYPE(None, Pointer, Pointer),
    upload=Copy,
    download=Copy,
    synchronize=c.CFUNCTYPE(c.c_bool, Pointer, Pointer, Pointer),
)
Parameter = struct(
    type=c.c_char_p, element_bytes=Size, rank=Size, shape=Numbers, strides=Numbers, bytes=c.c_int64
)
Shape = struct(rank=Size, dims=Numbers, strides=Numbers)
Buffer = struct(data=Pointer, bytes=Size)

# <attn/emulator.h>
CHECK_ORDER = 16
EmuOptions = struct(
    size=Size,
    target=c.c_char_p,
    num_cu=c.c_uint32,
    skipped_checks=c.c_uint32,
    timing=c.c_bool,
    shuffle_seed=c.c_uint64,
)
EmuLaunch = struct(
    size=Size,
    grid=c.c_uint32 * 3,
    block=c.c_uint32 * 3,
    dynamic_lds_bytes=c.c_uint32,
    kernarg=c.c_char_p,
    kernarg_bytes=Size,
    only_workgroups=c.POINTER(c.c_uint64),
    only_workgroup_count=Size,
)
COUNTS = ["instructions", "matrix_flops", "bytes_loaded", "lds_conflict_cycles", "cycles"]
EmuStats = struct(size=Size, **dict.fromkeys(COUNTS, c.c_uint64))


class Refusal(Exception):
    """The compiler, the runtime or the device said no."""


LIBRARIES = [load_library(name) for name in ("attn", "attn-runtime", "attn-emu")]
diagnosed = []


@OnDiagnostic
def keep_errors(diagnostic, _):
    if diagnostic.contents.severity == 0:
        diagnosed.append(diagnostic.contents.message.decode())


def function_named(name):
    for library in LIBRARIES:
        if hasattr(library, f"attn_{name}"):
            return getattr(library, f"attn_{name}")
    raise AttributeError(f"no library has attn_{name}")


def call(name, result, *arguments):
    """Calls attn_NAME, with integers as size_t. An error that the compiler reports is raised."""
    function = function_named(name)
    function.restype = result
    diagnosed.clear()
    value = function(*(Size(a) if isinstance(a, int) else a for a in arguments))
    if diagnosed:
        raise Refusal("; ".join(diagnosed))
    return Pointer(value) if result is Pointer else value


def checked(function, *arguments):
    """For a function whose last argument is an AttnError, which is raised if the call fails."""
    error = c.create_string_buffer(1024)
    value = function(*arguments, error)
    if not value:
        raise Refusal(error.value.decode())
    return value


def listed(name):
    """The strings that attn_NAME gives for 0, 1 and so on, until NULL."""
    names = []
    while text := call(name, c.c_char_p, len(names)):
        names.append(text.decode())
    return names
