"""The public C API of libattn, for tests that make many calls."""

import ctypes as c

import numpy as np
from built_libraries import load_library

ELEMENTS = ["i1", "i8", "i16", "i32", "i64", "f16", "bf16", "f32", "f64"]
STORAGE = dict(zip(ELEMENTS, ["u1", "i1", "i2", "i4", "i8", "f2", "u2", "f4", "f8"], strict=True))
MASK_NAMES = {"causal": 1, "kv_cache": 2, "sliding_window": 4}
DYNAMIC = -1


def struct(**fields):
    return type("Struct", (c.Structure,), {"_fields_": list(fields.items())})


Diagnostic = struct(severity=c.c_int, message=c.c_char_p)
OnDiagnostic = c.CFUNCTYPE(None, c.POINTER(Diagnostic), c.c_void_p)
Write = c.CFUNCTYPE(c.c_bool, c.c_void_p, c.c_size_t, c.c_void_p)
ContextOptions = struct(size=c.c_size_t, on_diagnostic=OnDiagnostic)
Type = struct(element=c.c_int, rank=c.c_int, dims=c.c_int64 * 8)
PassOptions = struct(
    size=c.c_size_t,
    passes=c.POINTER(c.c_char_p),
    pass_count=c.c_size_t,
    after_pass=c.c_void_p,
    user=c.c_void_p,
    exact_fill=c.c_bool,
)
Length = struct(input=c.c_size_t, is_clipped=c.c_bool, min=c.c_int64, max=c.c_int64)
Info = struct(size=c.c_size_t, masks=c.c_uint, length_count=c.c_size_t, lengths=c.POINTER(Length))
Ranges = struct(begin=c.c_int64 * 2, end=c.c_int64 * 2)
Row = struct(
    size=c.c_size_t,
    batch=c.c_int64,
    head=c.c_int64,
    query=c.c_int64,
    visible=Ranges,
    certain=Ranges,
)

library = load_library("attn")
errors = []


class AttnError(Exception):
    pass


@OnDiagnostic
def keep_errors(diagnostic, _):
    if diagnostic.contents.severity == 0:
        errors.append(diagnostic.contents.message.decode())


def sized(kind, **fields):
    return kind(size=c.sizeof(kind), **fields)


def call(name, result, *arguments):
    function = getattr(library, "attn_" + name)
    function.restype = result
    errors.clear()
    value = function(*(c.c_size_t(a) if isinstance(a, int) else a for a in arguments))
    if errors:
        raise AttnError("; ".join(errors))
    return c.c_void_p(value) if result is c.c_void_p else value


context = call(
    "context_create", c.c_void_p, c.byref(sized(ContextOptions, on_diagnostic=keep_errors))
)


def pass_names():
    return [
        call("pass_name", c.c_char_p, k).decode() for k in range(call("pass_count", c.c_size_t))
    ]


def to_storage(element, values):
    if element == "bf16":
        return (np.array(values, "f4", order="C").view("u4") >> 16).astype("u2")
    return np.array(values, STORAGE[element], order="C")


def from_storage(element, array):
    return (array.astype("u4") << 16).view("f4") if element == "bf16" else array


def pointers(arrays):
    return (c.c_void_p * len(arrays))(*(np.asarray(a).ctypes.data for a in arrays))


class Inputs:
    """Arrays in the form that the API takes."""

    def __init__(self, elements, arrays):
        self.arrays = [np.asarray(to_storage(e, a)) for e, a in zip(elements, arrays, strict=True)]
        self.pointers = pointers(self.arrays)
        self.types = (Type * len(arrays))(
            *(
                Type(ELEMENTS.index(e), a.ndim, a.shape)
                for e, a in zip(elements, self.arrays, strict=True)
            )
        )


class Function:
    def __init__(self, module, index):
        self.module = module
        self.handle = call("module_function", c.c_void_p, module.handle, index)
        self.name = call("function_name", c.c_char_p, self.handle).decode()

    def call(self, name, *arguments, result=c.c_bool):
        return call("function_" + name, result, self.handle, *arguments)

    def input_types(self):
        types = [Type() for _ in range(self.call("input_count", result=c.c_size_t))]
        for index, entry in enumerate(types):
            self.call("input_type", index, c.byref(entry))
        return [(ELEMENTS[t.element], t.dims[: t.rank]) for t in types]

    def result_types(self, inputs):
        types = (Type * self.call("result_count", result=c.c_size_t))()
        self.call("infer_results", inputs.types, types)
        return [(ELEMENTS[t.element], t.dims[: t.rank]) for t in types]

    def interpret(self, inputs, as_reference=False):
        types = self.result_types(inputs)
        results = [np.empty(dims, STORAGE[element]) for element, dims in types]
        call = ("reference", None) if as_reference else ("interpret",)
        self.call(*call, inputs.types, inputs.pointers, pointers(results))
        return [from_storage(e, r) for (e, _), r in zip(types, results, strict=True)]

    def attention_count(self):
        return self.call("attention_count", result=c.c_size_t)

    def masks(self, attention):
        """The names of its masks, and its lengths as (input, clip or None)."""
        info = sized(Info)
        self.call("attention_info", attention, c.byref(info))
        lengths = info.lengths[: info.length_count]
        return (
            {name for name, bit in MASK_NAMES.items() if info.masks & bit},
            {(n.input, (n.min, n.max) if n.is_clipped else None) for n in lengths},
        )

    def row_keys(self, attention, inputs, batch, head, query):
        """The visible and the certain keys, each as a list of ranges."""
        row = sized(Row, batch=batch, head=head, query=query)
        self.call("row_keys", attention, inputs.types, inputs.pointers, c.byref(row))
        return [list(zip(r.begin, r.end, strict=True)) for r in (row.visible, row.certain)]


class Module:
    def __init__(self, text):
        self.handle = None
        data = text.encode()
        self.handle = call("module_parse", c.c_void_p, context, b"<test>", data, len(data))
        self.destroy = library.attn_module_destroy

    def __del__(self):
        if self.handle:
            self.destroy(self.handle)

    def functions(self):
        count = call("module_function_count", c.c_size_t, self.handle)
        return [Function(self, index) for index in range(count)]

    def run_passes(self, names):
        array = (c.c_char_p * len(names))(*(name.encode() for name in names))
        options = sized(PassOptions, passes=array, pass_count=len(names))
        call("module_run_passes", c.c_bool, self.handle, c.byref(options))
        return self

    def text(self):
        pieces = []
        write = Write(lambda data, size, _: pieces.append(c.string_at(data, size)) is None)
        call("module_print", c.c_bool, self.handle, write, None)
        return b"".join(pieces).decode()
