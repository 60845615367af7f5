"""Modules and functions of libattn, for tests of the passes and the interpreter."""

import ctypes as c

import numpy as np
from c_api import (
    MASK_NAMES,
    AttentionInfo,
    ContextOptions,
    GradientOptions,
    PassOptions,
    Row,
    Type,
    Write,
    call,
    function_named,
    keep_errors,
    sized,
)
from elements import ELEMENTS, STORAGE, from_storage, to_storage

context = call(
    "context_create", c.c_void_p, c.byref(sized(ContextOptions, on_diagnostic=keep_errors))
)


def pass_names():
    return [
        call("pass_name", c.c_char_p, k).decode() for k in range(call("pass_count", c.c_size_t))
    ]


def pointers(arrays):
    return (c.c_void_p * len(arrays))(*(a.ctypes.data for a in arrays))


class Inputs:
    """Arrays in the form that the API takes."""

    def __init__(self, elements, arrays):
        self.arrays = [to_storage(e, a) for e, a in zip(elements, arrays, strict=True)]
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
        info = sized(AttentionInfo)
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
        self.destroy = function_named("module_destroy")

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

    def differentiate(self, bias_gradient=False):
        options = sized(GradientOptions, bias_gradient=bias_gradient)
        call("module_differentiate", c.c_bool, self.handle, c.byref(options))

    def text(self):
        pieces = []
        write = Write(lambda data, size, _: pieces.append(c.string_at(data, size)) is None)
        call("module_print", c.c_bool, self.handle, write, None)
        return b"".join(pieces).decode()
