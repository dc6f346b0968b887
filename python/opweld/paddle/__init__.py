"""Operators as Paddle functions: `ops` has the built-in ones, and `register` gives a library's.

The first import compiles the adapter against the installed Paddle.
"""

from __future__ import annotations

import ctypes

import paddle
from paddle.jit.marker import unified
from paddle.utils.cpp_extension import load_op_meta_info_and_register_op

from opweld._functions import Function, Loadable, Registry, function_of
from opweld._native._core import Error
from opweld.library import Library, Namespace, builtin
from opweld.paddle._build import HOSTS, build
from opweld.paddle._call import op_type, specialize

__all__ = ["op_type", "ops", "register"]


def register(library: Loadable) -> Namespace[Function]:
    """Make a library's operators known to Paddle, and return them as functions, by name."""
    return _registry.register(library)


def _add(library: Library) -> Namespace[Function]:
    names = [op_type(operator.schema).encode() for operator in library.ops]
    table = ctypes.c_void_p(library.native.address)
    if refusal := _adapter.opweld_paddle_add(table, (ctypes.c_char_p * len(names))(*names)):
        raise Error(refusal.decode())
    load_op_meta_info_and_register_op(_path)
    functions = (function_of(op, specialize, paddle.pir.Value, __name__) for op in library.ops)
    # `unified` has to_static call the function as it is, on tensors or on a program's values.
    return Namespace({function.__name__: unified(function) for function in functions})


_path = str(build(HOSTS / "paddle" / "adapter.cpp"))
_adapter = ctypes.CDLL(_path)
_adapter.opweld_paddle_add.restype = ctypes.c_char_p
_registry = Registry(op_type, _add)
ops = register(builtin())
