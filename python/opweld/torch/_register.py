"""Gives PyTorch all that it needs to know of a library's operators."""

from __future__ import annotations

import functools
import threading
from typing import Any

import torch

from opweld.library import Loadable, Namespace, as_library
from opweld.torch import _dtensor, _onnx
from opweld.torch._adapter import register_kernels
from opweld.torch._autograd import refuse_gradients
from opweld.torch._call import take_calls
from opweld.torch._fake import fake_kernel
from opweld.torch._imports import when_imported
from opweld.torch._operator import TorchOperator
from opweld.torch._vmap import vmap_rule

_lock = threading.Lock()
# PyTorch takes registrations back when their registrar is freed.
_registered: dict[int, tuple[Any, Namespace[Any]]] = {}


def register(library: Loadable) -> Namespace[Any]:
    """Register a library's operators as `torch.ops.<domain>.<name>`, and return them.

    A path goes through `opweld.load`. Registering a library again does nothing.
    """
    library = as_library(library)
    with _lock:
        if library.native.address not in _registered:
            register_kernels(library)
            registrar = torch.library.Library(library.domain, "FRAGMENT")
            ops = [TorchOperator(operator) for operator in library.ops]
            for op in ops:
                _add_rules(op, registrar)
            packets = Namespace({op.schema.snake_name: op.packet for op in ops})
            _registered[library.native.address] = (registrar, packets)
        return _registered[library.native.address][1]


def _add_rules(op: TorchOperator, registrar: Any) -> None:
    take_calls(op)  # first, since it changes the hash of the overload
    torch.library.register_fake(op.overload, functools.partial(fake_kernel, op), lib=registrar)
    torch.library.register_vmap(op.overload, functools.partial(vmap_rule, op), lib=registrar)
    refuse_gradients(op, registrar)
    when_imported(_dtensor.MODULE, functools.partial(_dtensor.add_sharding_rule, op))
    when_imported(_onnx.MODULE, functools.partial(_onnx.add_translation, op))
    when_imported(_onnx.LEGACY_MODULE, functools.partial(_onnx.add_legacy_translation, op))
    op.packet.__doc__ = op.operator.__doc__
