"""The functions of hosts/paddle/adapter.cpp."""

from __future__ import annotations

import ctypes
from collections.abc import Sequence

from paddle.utils.cpp_extension import load_op_meta_info_and_register_op

from opweld._functions import Function
from opweld._native._core import Error, Instance
from opweld.library import Library, Operator
from opweld.paddle._build import HOSTS, build

_path = str(build(HOSTS / "paddle" / "adapter.cpp"))
_native = ctypes.PyDLL(_path)


def add(library: Library, names: Sequence[str]) -> None:
    _native.opweld_paddle_add.restype = ctypes.c_char_p
    encoded = (ctypes.c_char_p * len(names))(*(name.encode() for name in names))
    if refusal := _native.opweld_paddle_add(ctypes.c_void_p(library.native.address), encoded):
        raise Error(refusal.decode())
    load_op_meta_info_and_register_op(_path)


def direct(operator: Operator, instance: Instance) -> Function:
    """`call_directly` in hosts/paddle/direct.hpp."""
    if not hasattr(_native, "opweld_paddle_direct"):  # Python's headers are not installed
        return lambda *_: None
    _native.opweld_paddle_direct.restype = ctypes.py_object
    table, state = ctypes.c_void_p(operator.library.native.address), instance.save()
    function: Function = _native.opweld_paddle_direct(
        table, operator.schema.name.encode(), state, ctypes.c_size_t(len(state))
    )
    return function
