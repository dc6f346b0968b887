"""Makes `backward` through an operator an error, in a graph that is being traced.

An eager call gets PyTorch's own kernel for operators without a derivative, from the adapter. That
will not do for torch.compile, which traces the backward graph even if it never runs. So here the
error is itself an operator, which traces well and raises when it is run.
"""

from __future__ import annotations

from typing import Any

import torch

from opweld.torch._operator import TorchOperator

_helpers = torch.library.Library("opweld_autograd", "DEF")
_helpers.define("refuse(Tensor[] gradients, SymInt[] size, ScalarType dtype, str name) -> Tensor")


def _refuse(gradients: list[Any], size: list[int], dtype: Any, name: str) -> None:
    raise RuntimeError(f"derivative for {name} is not implemented")


def _fake_refuse(gradients: list[Any], size: list[int], dtype: Any, name: str) -> Any:
    return gradients[0].new_empty(size, dtype=dtype)


_helpers.impl("refuse", _refuse, "CompositeExplicitAutograd")
torch.library.register_fake("opweld_autograd::refuse", _fake_refuse, lib=_helpers)


def _below_autograd(op: TorchOperator, keywords: dict[str, Any], inputs: tuple[Any, ...]) -> Any:
    with torch._C._AutoDispatchBelowAutograd():
        return op.overload(*inputs, **keywords)


class NotDifferentiable(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(ctx: Any, op: TorchOperator, keywords: dict[str, Any], *inputs: Any) -> Any:
        ctx.operator = op.overload.name()
        ctx.layouts = [None if x is None else (x.shape, x.dtype) for x in inputs]
        return _below_autograd(op, keywords, inputs)

    @staticmethod
    def backward(ctx: Any, *gradients: Any) -> tuple[Any, ...]:
        refusals = [
            torch.ops.opweld_autograd.refuse(gradients, *layout, ctx.operator) if wanted else None
            for layout, wanted in zip(ctx.layouts, ctx.needs_input_grad[2:], strict=True)
        ]
        return None, None, *refusals


def refuse_gradients(op: TorchOperator, registrar: Any) -> None:
    def kernel(*inputs: Any, **keywords: Any) -> Any:
        if torch.is_grad_enabled() and any(x is not None and x.requires_grad for x in inputs):
            return NotDifferentiable.apply(op, keywords, *inputs)
        return _below_autograd(op, keywords, inputs)

    if not torch._C._dispatch_has_kernel_for_dispatch_key(op.overload.name(), "Autograd"):
        registrar.impl(op.overload, kernel, "Autograd")  # slower, and as right
    # Only tracing turns on the Python dispatcher, which reads this table.
    for key in (torch.DispatchKey.AutogradCPU, torch.DispatchKey.AutogradCUDA):
        op.overload.py_impl(key)(kernel)
