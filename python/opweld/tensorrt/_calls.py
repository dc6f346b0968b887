"""The C functions of hosts/tensorrt/host/exports.cpp, and the structs that they take."""

from __future__ import annotations

import ctypes as c
import functools
from collections.abc import Sequence
from typing import Any

import ml_dtypes  # noqa: F401  (it teaches NumPy the name bfloat16)
import numpy as np

from opweld._native import PREFIX
from opweld._native._core import Error
from opweld.tensorrt.fields import ELEMENTS, Field

# nvinfer1::DataType, in order
TYPES = ("float32", "float16", "int8", "int32", "bool", "uint8", "float8", "bfloat16", "int64")
CHANNELS = ("logger", "recorder", "host")
MAX_RANK = 8


class Refusal(Error):
    """A call failed. `channel` says where the reason was reported."""

    channel: str


class Dims(c.Structure):
    _fields_ = (("rank", c.c_int32), ("extents", c.c_int64 * MAX_RANK))

    def shape(self) -> tuple[int, ...]:
        return tuple(self.extents[: self.rank])


class Descriptor(c.Structure):
    """nvinfer1::DynamicPluginTensorDesc"""

    _fields_ = (
        ("dims", Dims),
        ("type", c.c_int32),
        ("format", c.c_int32),
        ("scale", c.c_float),  # then four bytes of padding, as at the end of PluginTensorDesc
        ("min", Dims),
        ("max", Dims),
        ("opt", Dims),
    )


class Tensors(c.Structure):
    _fields_ = (("all", c.POINTER(Descriptor)), ("inputs", c.c_int32), ("outputs", c.c_int32))


class Arguments(c.Structure):
    _fields_ = (
        ("inputs", c.POINTER(c.c_void_p)),
        ("outputs", c.POINTER(c.c_void_p)),
        ("workspace", c.c_void_p),
        ("stream", c.c_void_p),
    )


class Request(c.Structure):
    _fields_ = (
        ("path", c.c_char_p),
        ("namespace", c.c_char_p),
        ("name", c.c_char_p),
        ("version", c.c_char_p),
        ("safety", c.c_bool),
        ("on_cpu", c.c_bool),
    )


class PluginField(c.Structure):
    _fields_ = (
        ("name", c.c_char_p),
        ("data", c.c_void_p),
        ("type", c.c_int32),
        ("length", c.c_int32),
    )


class Fields(c.Structure):
    _fields_ = (("count", c.c_int32), ("fields", c.POINTER(PluginField)))

    def copy(self) -> list[Field]:
        copies = []
        for given in self.fields[: self.count]:
            element = np.dtype(ELEMENTS[given.type])
            data = c.string_at(given.data, given.length * element.itemsize) if given.data else b""
            copies.append(Field(given.name.decode(), given.type, np.frombuffer(data, element)))
        return copies


class Step(c.Structure):
    _fields_ = (("opcode", c.c_int32), ("a", c.c_int32), ("b", c.c_int32), ("value", c.c_int64))


class Message(c.Structure):
    _fields_ = (("channel", c.c_int32), ("text", c.c_char * 2048))


@functools.cache
def function(name: str) -> Any:
    found = c.CDLL(str(PREFIX / "lib" / "libopweld_tensorrt_host.so"))[f"host_{name}"]
    found.restype = c.POINTER(Message) if name == "message" else c.c_bool
    return found


def call(name: str, *arguments: Any) -> None:
    """Structs and handles go as they are typed: a handle by value, and a struct by address."""
    passed = [c.byref(a) if isinstance(a, c.Structure) else a for a in arguments]
    if not function(name)(*passed):
        message = function("message")().contents
        refusal = Refusal(message.text.decode(errors="replace"))
        refusal.channel = CHANNELS[message.channel]
        raise refusal


def ask(name: str, kind: Any, *arguments: Any) -> Any:
    """Call a function whose last parameter receives a result of that ctypes type."""
    result = kind()
    call(name, *arguments, c.byref(result))
    return result


def dims(shape: Sequence[int]) -> Dims:
    if len(shape) > MAX_RANK:
        raise Error(f"TensorRT's tensors have up to {MAX_RANK} dimensions, got {list(shape)}")
    return Dims(len(shape), tuple(shape))


def describe(dtype: str, low: Sequence[int], high: Sequence[int], layout: int = 0) -> Descriptor:
    """Extents that differ between `low` and `high` are wildcards."""
    if dtype not in TYPES:
        raise Error(f"TensorRT has no tensors of {dtype}")
    known = [a if a == b else -1 for a, b in zip(low, high, strict=True)]
    return Descriptor(
        dims(known), TYPES.index(dtype), layout, -1, dims(low), dims(high), dims(high)
    )


def tensors(inputs: Sequence[Descriptor], outputs: Sequence[Descriptor]) -> Tensors:
    both = (Descriptor * (len(inputs) + len(outputs)))(*inputs, *outputs)
    return Tensors(both, len(inputs), len(outputs))


def addresses(values: Sequence[int]) -> Any:
    return (c.c_void_p * len(values))(*values)


def collect(fields: Sequence[Field]) -> Fields:
    """The fields' arrays must outlive the result."""
    items = [PluginField(f.name.encode(), f.data.ctypes.data, f.type, f.data.size) for f in fields]
    return Fields(len(items), (PluginField * len(items))(*items))
