# REQUIRES: cuda
# RUN: env LD_LIBRARY_PATH=%{cuda-stand-in} %python %s %t
"""What a host's launch hands to a stand-in for libcuda: context, stream, grid and arguments."""

import ctypes
from concurrent.futures import ThreadPoolExecutor

from c_api import c, checked, refuses
from plans import function, launch, tensor
from ptx_plans import calls, copy, ptx, start

STREAM, INPUT, OUTPUT, WORKSPACE = 77, 1 << 20, 2 << 20, 3 << 20
driver = ctypes.CDLL("libcuda.so.1")


def current_context():
    context = ctypes.c_void_p()
    assert driver.cuCtxGetCurrent(ctypes.byref(context)) == 0
    return context.value


def on_new_thread(work):
    with ThreadPoolExecutor(1) as thread:
        return thread.submit(work).result()


def load(device, image):
    return checked(c.attn_program_load, device, image, len(image))


def launch_again(bound, dims, strides=None, address=INPUT):
    """Gives the words of the one launch, and how many maps were encoded for it.

    It checks that nothing else could break a capture."""
    numbers = ctypes.c_int64 * len(dims)
    shape = c.AttnShape(len(dims), numbers(*dims), strides and numbers(*strides))
    checked(c.attn_call_bind, bound, ctypes.byref(shape), 1)
    buffers = (c.AttnBuffer * 2)(c.AttnBuffer(address, 1 << 60), c.AttnBuffer(OUTPUT, 1 << 60))
    calls()
    checked(c.attn_call_launch, bound, buffers, 2, c.AttnBuffer(WORKSPACE, 4096), STREAM)
    *others, (name, _, grid, _, _, stream, *arguments) = calls()
    assert name == "cuLaunchKernel" and int(stream) == STREAM
    assert all(other == ["cuTensorMapEncodeTiled"] for other in others), others
    return grid, [bytes.fromhex(argument) for argument in arguments], len(others)


def launched(program, dims, strides=None):
    return launch_again(checked(c.attn_call_create, program, None), dims, strides)[:2]


def use_second_gpu():
    context = ctypes.c_void_p()
    assert driver.cuDevicePrimaryCtxRetain(ctypes.byref(context), 1) == 0
    assert driver.cuCtxSetCurrent(context) == 0
    return context.value, checked(c.attn_cuda_open_device)


# With no context, it makes the first GPU's current. Otherwise it takes the host's.
start()
first = checked(c.attn_cuda_open_device)
first_context = current_context()
second_context, second = on_new_thread(use_second_gpu)
assert first_context and first_context != second_context
assert [words[0] for words in calls()].count("cuDevicePrimaryCtxRetain") == 2

# Either device works on any thread, and leaves it as it was. They have 132 and 20 compute units.
looping = ptx(copy(**launch("bare", "s0", 32), workgroups_per_unit=2))
for device, resident in (first, 264), (second, 40):
    program = load(device, looping)
    for size in 1, resident, resident + 1, 100000:
        assert launched(program, [size])[0] == f"{min(size, resident)},1,1"
    assert on_new_thread(lambda p=program: (launched(p, [3]), current_context()))[1] is None
    c.attn_program_destroy(program)
    assert current_context() == first_context
assert launched(load(first, ptx(copy(**launch("bare", "s0", 32)))), [100000])[0] == "100000,1,1"
refuses('"workgroups_per_unit" is missing', load, first, ptx(copy(workgroups_per_unit=0)))

# A context that is current already is not pushed.
pushed = ctypes.c_int.in_dll(driver, "pushed_contexts")
for device, pushes in (first, 0), (second, 1):
    program = load(device, looping)
    pushed.value = 0
    launched(program, [3])
    assert pushed.value == pushes


def with_maps(**changes):
    keys = {"input": 0, "offset": 32, "type": "bf16", "shape": [64, "s1", "s0"]}
    keys |= {"strides": ["s3 * 2", "s2 * 2"], "box": [64, 128, 1], "swizzle": 128, **changes}
    scratch = {"workspace": 256, "offset": 16, "type": "f32", "shape": [8], "strides": []}
    scratch |= {"box": [4], "swizzle": 0}
    keys = {name: value for name, value in keys.items() if value is not None}
    arguments = (
        {"i32": -2},
        {"tensor_map": keys},
        {"i32": 3},
        {"output": 0},
        {"tensor_map": scratch},
    )
    return ptx(
        function(
            sizes=[{"input": 0, kind: axis} for kind in ("dim", "stride") for axis in (0, 1)],
            inputs=[tensor("bf16", "s0", "s1", 64, strides=["s2", "s3", 1])],
            outputs=[tensor("bf16", 1)],
            workspace_bytes=4096,
            launches=[launch("maps", 1, 32, *arguments)],
        )
    )


def keys_map(dims=(2, 5, 64), strides=(800, 72, 1), **changes):
    return launched(load(first, with_maps(**changes)), dims, strides)[1][1].decode().strip()


# The stand-in writes a map as its address, type and swizzle, and each dim:stride:box.
assert launched(load(first, with_maps()), [2, 5, 64], [800, 72, 1])[1] == [
    b"\xfe\xff\xff\xff",
    f"{INPUT + 32} bf16 128 64:0:64 5:144:128 2:1600:1".encode().ljust(128),
    b"\3\0\0\0",
    OUTPUT.to_bytes(8, "little"),
    f"{WORKSPACE + 256 + 16} f32 0 8:0:4".encode().ljust(128),
]
assert keys_map(input=None, output=0, type="f16", swizzle=64).startswith(f"{OUTPUT + 32} f16 64 ")
for ours, theirs in {
    "i1": "u8",
    "i8": "u8",
    "i16": "u16",
    "i32": "i32",
    "i64": "i64",
    "f64": "f64",
}.items():
    assert keys_map(type=ours, swizzle=32).split()[1:3] == [theirs, "32"]
assert keys_map(dims=(2, 0, 64), offset=-1) == "\0" * 128
assert keys_map(strides=(0, 72, 1)).endswith(" 2:0:1")
assert keys_map(dims=(1, 5, 64), strides=(2**45 + 1, 72, 1)).endswith(" 1:0:1")
for message, changes in [
    ("a tensor map's stride is 140 bytes, but must be a multiple of 16", {"strides": (800, 70, 1)}),
    ("a tensor map's stride is 1099511627776, outside", {"strides": (2**39, 72, 1)}),
    ("a tensor map's offset is 8 bytes", {"offset": 8}),
    ("a tensor map's box is 257", {"box": [64, 257, 1]}),
    ("cuTensorMapEncodeTiled failed: CUDA_ERROR_INVALID_VALUE", {"box": [3, 1, 1]}),
    ('"box" is missing or invalid', {"box": [64]}),
    ('"shape" is missing or invalid', {"shape": []}),
    ('"shape" is missing or invalid', {"shape": [1] * 6}),
    ('"swizzle" is missing or invalid', {"swizzle": 96}),
    ('"tensor_map" is missing or invalid', {"input": None, "i32": 0}),
]:
    refuses(message, lambda changes=changes: keys_map(**changes))

# A call encodes a map again exactly when it differs from that of its last launch.
bound = checked(c.attn_call_create, load(first, with_maps()), None)
for keys, stride, address, wanted_count in [
    (5, 72, INPUT, 2),
    (5, 72, INPUT, 0),
    (5, 72, INPUT + 16, 1),
    (6, 72, INPUT + 16, 1),
    (6, 80, INPUT + 16, 1),
    (0, 80, INPUT + 16, 0),
    (6, 80, INPUT + 16, 1),
]:
    _, arguments, count = launch_again(bound, (2, keys, 64), (800, stride, 1), address)
    wanted = f"{address + 32} bf16 128 64:0:64 {keys}:{2 * stride}:128 2:1600:1"
    assert arguments[1].decode().strip() == (wanted if keys else "\0" * 128)
    assert count == wanted_count

# A host's device from release 0.1.0 ends before its compute units and the encoder.
first[0].size = 96
refuses("the plan has tensor maps, which the device cannot encode", load, first, with_maps())
assert launched(load(first, looping), [100000])[0] == "100000,1,1"

# Only the last newline can be cut off without notice.
whole = ptx(copy())
for size in range(len(whole) - 1):
    message = "not a code object or PTX" if size < whole.index(b" 8.0") else "truncated"
    refuses(message, load, None, whole[:size])
