"""libopweld_torch.so, which puts kernels into PyTorch's dispatcher with no Python in a call."""

import ctypes
import os

import torch

import opweld
from opweld._native import PREFIX


class Error(opweld.Error, RuntimeError):
    """A refusal. It is a RuntimeError too, as PyTorch's own are."""


Error.__module__ = "opweld.torch"

_adapter = ctypes.CDLL(str(PREFIX / "lib" / "libopweld_torch.so"))
_adapter.opweld_torch_register.restype = ctypes.c_char_p
_adapter.opweld_torch_set_python_errors.restype = None
_adapter.opweld_torch_set_python_errors(
    ctypes.pythonapi.PyErr_Format, ctypes.py_object(Error), ctypes.py_object(torch.OutOfMemoryError)
)


def register_kernels(library: opweld.Library) -> None:
    reason = _adapter.opweld_torch_register(os.fsencode(library.path))
    if reason is not None:
        raise Error(os.fsdecode(reason))
