"""Puts the binding's `torch_call` between Python and PyTorch's dispatcher."""

from __future__ import annotations

import ctypes
import functools
import operator
from types import SimpleNamespace
from typing import Any

import torch
from torch.autograd import forward_ad

import opweld
from opweld._native._core import torch_call
from opweld.torch._adapter import Error
from opweld.torch._operator import TorchOperator

_TENSOR_IMPL_BYTES = 208


def take_calls(op: TorchOperator) -> None:
    explain = functools.partial(_explain, op)
    # A subclass of its own, so that a call has no Python frame.
    base = type(op.packet)
    call = torch_call(_facts(), op.operator, op.packet.op, explain)
    op.packet.__class__ = type(base.__name__, (base,), {"__call__": call})
    # Compiled graphs call the overload, whose class some passes compare.
    op.overload._op = torch_call(_facts(), op.operator, op.overload._op, explain)


def _explain(op: TorchOperator, error: BaseException, keywords: dict[str, Any]) -> None:
    """PyTorch refuses a missing or unknown argument before any kernel runs. Give our reason."""
    # Only a failure to match the schema quotes it.
    if type(error) is not RuntimeError or str(op.overload._schema) not in str(error):
        return
    tensors = op.our_names.keys() - op.attribute_names
    try:
        op.instance({name: value for name, value in keywords.items() if name not in tensors})
    except opweld.Error as refusal:
        raise Error(str(refusal)) from None
    raise Error(f"{op.schema.name}: {error}")


@functools.cache
def _facts() -> SimpleNamespace:
    """What this release of PyTorch keeps where. With an offset of -1, every call is dispatched."""
    samples = [torch.empty(0, device=device) for device in ("cpu", "meta")]
    autocast = _keys("AutocastCPU", "AutocastCUDA")
    return SimpleNamespace(
        tensor=torch.Tensor,
        parameter=torch.nn.Parameter,
        forward_ad=vars(forward_ad),
        refusal=Error,
        out_of_memory=torch.OutOfMemoryError,
        # Of the C++ tensor inside the Python object, and of the dispatch keys inside that.
        handle_offset=_offset({id(x): x._cdata for x in samples}, torch.Tensor.__basicsize__),
        keys_offset=_offset(
            {x._cdata: torch._C._dispatch_keys(x).raw_repr() for x in samples}, _TENSOR_IMPL_BYTES
        ),
        # Those that a plain tensor has, and those that a thread has in or out of inference mode.
        idle_keys=_keys("CPU", "CUDA", "AutogradCPU", "ADInplaceOrView") | autocast,
        idle_thread_keys=_keys("ADInplaceOrView"),
        autocast_keys=autocast,
    )


def _keys(*names: str) -> int:
    sets = (torch.DispatchKeySet(getattr(torch.DispatchKey, name)) for name in names)
    return int(functools.reduce(operator.or_, sets).raw_repr())


def _offset(words: dict[int, int], size: int) -> int:
    """How far from each address its word lies."""
    for offset in range(0, size, 8):
        if all(ctypes.c_uint64.from_address(at + offset).value == w for at, w in words.items()):
            return offset
    return -1
