"""PyTorch refuses a missing or unknown argument before any kernel runs. This gives our reason."""

from __future__ import annotations

import functools
from typing import Any

import opweld
from opweld._native._core import on_error
from opweld.torch._adapter import Error
from opweld.torch._operator import TorchOperator


def explain_mismatches(op: TorchOperator) -> None:
    """Give `torch.ops.<domain>.<name>` a subclass of its own, whose call has no Python frame."""
    call = on_error(op.packet.op, functools.partial(_explain, op))
    base = type(op.packet)
    op.packet.__class__ = type(base.__name__, (base,), {"__call__": call})


def _explain(op: TorchOperator, error: BaseException, keywords: dict[str, Any]) -> None:
    # Only a failure to match the schema quotes it.
    if type(error) is not RuntimeError or str(op.overload._schema) not in str(error):
        return
    tensors = op.our_names.keys() - op.attribute_names
    try:
        op.instance({name: value for name, value in keywords.items() if name not in tensors})
    except opweld.Error as refusal:
        raise Error(str(refusal)) from None
    raise Error(f"{op.schema.name}: {error}")
