"""Gives PyTorch all that it needs to know of a library's operators."""

from __future__ import annotations

import functools
import os
import threading
from typing import Any

import torch

import opweld
from opweld.library import Namespace
from opweld.torch import _dtensor, _onnx
from opweld.torch._adapter import Error, register_kernels
from opweld.torch._autograd import refuse_gradients
from opweld.torch._fake import fake_kernel
from opweld.torch._imports import when_imported
from opweld.torch._operator import TorchOperator
from opweld.torch._vmap import vmap_rule

_lock = threading.Lock()
# PyTorch takes registrations back when their registrar is freed.
_registered: dict[int, tuple[Any, Namespace[Any]]] = {}


def register(library: opweld.Library | str | os.PathLike[str]) -> Namespace[Any]:
    """Register a library's operators as `torch.ops.<domain>.<name>`, and return them.

    A path goes through `opweld.load`. Registering a library again does nothing.
    """
    if not isinstance(library, opweld.Library):
        library = opweld.load(library)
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
    torch.library.register_fake(op.overload, functools.partial(fake_kernel, op), lib=registrar)
    torch.library.register_vmap(op.overload, functools.partial(vmap_rule, op), lib=registrar)
    refuse_gradients(op, registrar)
    when_imported(_dtensor.MODULE, functools.partial(_dtensor.add_sharding_rule, op))
    when_imported(_onnx.MODULE, functools.partial(_onnx.add_translation, op))
    op.packet.__doc__ = op.operator.__doc__
    op.packet._opweld = op
    op.packet.__class__ = _Packet


class _Packet(torch._ops.OpOverloadPacket):  # type: ignore[misc]
    """PyTorch refuses a missing or unknown argument before any kernel runs. This says why."""

    def __call__(self, /, *inputs: Any, **keywords: Any) -> Any:
        try:
            return self._op(*inputs, **keywords)
        except RuntimeError as error:
            # Only a failure to match the schema quotes it.
            if str(self.default._schema) not in str(error):
                raise
            raise Error(_explain(self._opweld, keywords, error)) from None


def _explain(op: TorchOperator, keywords: dict[str, Any], error: RuntimeError) -> str:
    tensors = list(op.our_names)[: len(op.schema.inputs)]
    try:
        op.instance({name: value for name, value in keywords.items() if name not in tensors})
    except opweld.Error as refusal:
        return str(refusal)
    return f"{op.schema.name}: {error}"
