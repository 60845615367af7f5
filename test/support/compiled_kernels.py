"""Compiles graphs with attn-opt, and runs them through the public runtime and emulator API."""

import ctypes as c
import json
import os
import subprocess
from dataclasses import dataclass

import numpy as np
from built_libraries import load_library
from tolerances import TOLERANCE

TARGETS = ["gfx90a", "gfx942", "gfx950", "gfx1100", "gfx1151", "gfx1200", "gfx1201", "gfx1250"]
STORAGE = {"i1": "u1", "i8": "i1", "i16": "i2", "i32": "i4", "i64": "i8"}
STORAGE |= {"f16": "f2", "bf16": "u2", "f32": "f4", "f64": "f8"}
CHECK_ORDER = 16  # of AttnEmuCheck
UNWRITTEN = 0xFF  # NaN in every float type
I32_MIN, I32_MAX = -(2**31), 2**31 - 1


def struct(**fields):
    return type("Struct", (c.Structure,), {"_fields_": list(fields.items())})


Pointer, Size, Numbers = c.c_void_p, c.c_size_t, c.POINTER(c.c_int64)
Copy = c.CFUNCTYPE(c.c_bool, Pointer, Pointer, Pointer, Size, Pointer)
Device = struct(
    size=Size,
    target=c.c_char_p,
    used_by_the_runtime=Pointer * 4,
    allocate=c.CFUNCTYPE(Pointer, Pointer, Size, Pointer),
    release=c.CFUNCTYPE(None, Pointer, Pointer),
    upload=Copy,
    download=Copy,
    synchronize=Pointer,
    close=c.CFUNCTYPE(None, Pointer),
)
Parameter = struct(
    type=c.c_char_p, element_bytes=Size, rank=Size, shape=Numbers, strides=Numbers, bytes=c.c_int64
)
Shape = struct(rank=Size, dims=Numbers, strides=Numbers)
Buffer = struct(data=Pointer, bytes=Size)
EmuOptions = struct(
    size=Size,
    target=c.c_char_p,
    num_cu=c.c_uint32,
    skipped_checks=c.c_uint32,
    timing=c.c_bool,
    shuffle_seed=c.c_uint64,
)
COUNTS = ["instructions", "matrix_flops", "bytes_loaded", "lds_conflict_cycles"]
Stats = struct(size=Size, **dict.fromkeys(COUNTS, c.c_uint64))

runtime, emulator = load_library("attn-runtime"), load_library("attn-emu")
error = c.create_string_buffer(1024)


class Refusal(Exception):
    """The compiler, the runtime or the device said no."""


def invoke(function, result, *arguments):
    function.restype = result
    value = function(*(Size(a) if isinstance(a, int) else a for a in arguments))
    return Pointer(value) if result is Pointer else value


def checked(value):
    if not value:
        raise Refusal(error.value.decode())
    return value


def attn_opt(text, *flags):
    done = subprocess.run(["attn-opt", "-", *flags], input=text.encode(), capture_output=True)
    if done.returncode:
        raise Refusal(f"attn-opt {' '.join(flags)}: {done.returncode}: {done.stderr.decode()}")
    return done.stdout


def plans(text, *flags):
    functions = json.loads(attn_opt(text, "--emit=plan", *flags))["functions"]
    return {function["name"]: function for function in functions}


def tensor(element, *dims, strides=None):
    layout = f", strided<[{', '.join(map(str, strides))}]>" if strides else ""
    return f"tensor<{''.join(f'{dim}x' for dim in dims)}{element}{layout}>"


def to_storage(element, values):
    if element != "bf16":
        with np.errstate(over="ignore"):
            return np.asarray(values).astype(STORAGE[element])
    bits = np.asarray(values, "f4").view("u4").astype("u8")
    return np.where(np.isnan(values), 0x7FC0, bits + 0x7FFF + (bits >> 16 & 1) >> 16).astype("u2")


def from_storage(element, array):
    if element == "bf16":
        array = np.asarray(array.astype("u4") << 16, "u4").view("f4")
    with np.errstate(invalid="ignore"):
        return array.astype("f8" if element in TOLERANCE else "i8")


def rounded(element, values):
    return from_storage(element, to_storage(element, values))


def normal(random, element, *shape):
    return rounded(element, random.standard_normal(shape, "f4"))


def assert_close(got, want, tolerance, what=""):
    got, want = np.asarray(got), np.asarray(want)
    assert got.shape == want.shape, f"{what}: got shape {got.shape}, want {want.shape}"
    is_close = np.isclose(got, want, tolerance, tolerance, equal_nan=True)
    wrong = np.argwhere(~is_close if got.dtype.kind == "f" else got != want)
    if len(wrong):
        first = tuple(wrong[0].tolist())
        raise AssertionError(
            f"{what}: {len(wrong)} of {got.size} wrong, from {first} to "
            f"{tuple(wrong[-1].tolist())}; the first is {got[first]}, want {want[first]}"
        )


@dataclass
class Sparse:
    """A huge input, of which only `slices`, by index on the first axis, are ever written."""

    shape: tuple
    slices: dict


def elements_of(parameter, memory):
    rank, size = parameter.rank, parameter.element_bytes
    strides = [size * stride for stride in parameter.strides[:rank]]
    return np.ndarray(parameter.shape[:rank], STORAGE[parameter.type.decode()], memory, 0, strides)


def open_gpu(target):
    if os.environ.get("ATTN_TEST_DEVICE", "emu") == "emu":
        return None
    handle = checked(invoke(runtime.attn_hip_open_device, Pointer, error))
    device = Device.from_address(handle.value)
    if device.target.decode().split(":")[0] == target:
        return handle
    device.close(handle)
    return None


class Program:
    """A compiled file. With `counts` or the emulator's options it is emulated, and runs set `counts`."""

    def __init__(self, text, target="gfx942", flags=(), counts=False, **emulation):
        self.image = attn_opt(text, "--emit=hsaco", f"--arch={target}", *flags)
        options = EmuOptions(size=c.sizeof(EmuOptions), shuffle_seed=1, **emulation)
        self.is_counted = counts or bool(emulation)
        self.handle = None if self.is_counted else open_gpu(target)
        self.handle = self.handle or checked(
            invoke(emulator.attn_emu_open_device, Pointer, c.byref(options), error)
        )
        self.device = Device.from_address(self.handle.value)
        image = self.image, len(self.image)
        self.program = checked(
            invoke(runtime.attn_program_load, Pointer, self.handle, *image, error)
        )

    def totals(self):
        stats = Stats(size=c.sizeof(Stats))
        inside = invoke(emulator.attn_emu_of_device, Pointer, self.handle)
        invoke(emulator.attn_emu_stats, None, inside, c.byref(stats))
        return np.array([getattr(stats, name) for name in COUNTS])

    def bind(self, name, shapes, strides=None):
        """Without `strides`, the function's own are taken, and run-time ones get gaps."""
        call = checked(
            invoke(runtime.attn_call_create, Pointer, self.program, name.encode(), error)
        )

        def numbers(values):
            return (c.c_int64 * (len(values) + 1))(*values) if values is not None else None

        given = (Shape * len(shapes))(
            *(
                Shape(len(shape), numbers(shape), numbers(strides[n] if strides else None))
                for n, shape in enumerate(shapes)
            )
        )
        bind = runtime.attn_call_bind if strides else runtime.attn_call_bind_sample
        checked(invoke(bind, c.c_bool, call, given, len(shapes), error))
        return call

    def upload(self, address, array):
        array = np.ascontiguousarray(array)
        checked(self.device.upload(self.handle, address, array.ctypes.data, array.nbytes, error))

    def allocate(self, size, parameter=None, values=None):
        buffer = Buffer(checked(self.device.allocate(self.handle, size, error)), size)
        if isinstance(values, Sparse):
            for index, part in values.slices.items():
                offset = index * parameter.strides[0] * parameter.element_bytes
                self.upload(buffer.data + offset, to_storage(parameter.type.decode(), part))
            return buffer
        memory = np.full(size, UNWRITTEN, "u1")
        if values is not None and size:
            elements_of(parameter, memory)[...] = to_storage(parameter.type.decode(), values)
        self.upload(buffer.data, memory)
        return buffer

    def read_result(self, parameter, buffer):
        memory = np.empty(buffer.bytes, "u1")
        if not buffer.bytes:
            return np.empty(parameter.shape[: parameter.rank])
        destination = memory.ctypes.data
        checked(self.device.download(self.handle, destination, buffer.data, buffer.bytes, error))
        elements = elements_of(parameter, memory)
        result = from_storage(parameter.type.decode(), elements)
        elements[...] = np.full(parameter.element_bytes, UNWRITTEN, "u1").view(elements.dtype)[0]
        assert (memory == UNWRITTEN).all(), "a kernel wrote between a result's elements"
        return result

    def run(self, name, *inputs, strides=None):
        """Results, the workspace and the gaps between elements all start as NaN."""
        inputs = [x if isinstance(x, Sparse) else np.asarray(x) for x in inputs]
        call = self.bind(name, [x.shape for x in inputs], strides)
        values = inputs + [None] * invoke(runtime.attn_call_output_count, Size, call)
        parameters = [
            invoke(runtime.attn_call_parameter, c.POINTER(Parameter), call, n).contents
            for n in range(len(values))
        ]
        buffers = [self.allocate(p.bytes, p, x) for p, x in zip(parameters, values)]
        workspace = self.allocate(invoke(runtime.attn_call_workspace_bytes, c.c_int64, call))
        before = self.totals() if self.is_counted else None
        launch = call, (Buffer * len(buffers))(*buffers), len(buffers), workspace, None, error
        checked(invoke(runtime.attn_call_launch, c.c_bool, *launch))
        if self.is_counted:
            self.counts = dict(zip(COUNTS, (self.totals() - before).tolist()))
        results = [
            self.read_result(*pair) for pair in list(zip(parameters, buffers))[len(inputs) :]
        ]
        for buffer in buffers + [workspace]:
            self.device.release(self.handle, buffer.data)
        invoke(runtime.attn_call_destroy, None, call)
        return results
