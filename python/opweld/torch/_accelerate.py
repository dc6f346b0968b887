"""Replaces the layers of a model that opweld runs faster."""

from __future__ import annotations

import importlib
import logging
import sys
import warnings
from types import ModuleType
from typing import Any, TypeVar

import torch

from opweld.torch._adapter import Error
from opweld.torch._replacement import Replacement, undo
from opweld.torch._router import Choice

Model = TypeVar("Model")

_logger = logging.getLogger("opweld")


def accelerate(model: Model, *, measure: bool = True) -> Model:
    """Run a model's layers with opweld where that is faster, and return the model.

    It changes the model in place, and keeps every parameter and hook. A pooling or linear layer is
    timed both ways when a new size of input first comes; with `measure=False` opweld takes every
    call that it can. The hyper-connections of transformers' DeepSeek-V4 are always replaced.
    """
    # It uses more of PyTorch's private parts than the operators do, and must not break them.
    from opweld.torch import _routed

    deepseek_v4 = _deepseek_v4()
    for module in _modules("accelerate", model).values():
        _routed.replace(module, measure)
        if deepseek_v4:
            deepseek_v4.replace(module)
    found = replaced(model)
    for name, operators in found.items():
        _logger.info("%s may run %s", name or type(model).__name__, ", ".join(operators))
    if not found:
        warnings.warn(
            f"opweld found nothing to replace in {type(model).__name__}; it knows torch.nn's "
            "pooling and linear layers, and the hyper-connections of transformers' DeepSeek-V4",
            stacklevel=2,
        )
    return model


def restore(model: Model) -> Model:
    """Undo `accelerate` in place, and return the model."""
    deepseek_v4 = _deepseek_v4()
    for module in _modules("restore", model).values():
        undo(module)
        if deepseek_v4:
            deepseek_v4.remove_relay(module)
    return model


def replaced(model: Any) -> dict[str, tuple[str, ...]]:
    """The name of each module that may call opweld, with the operators.

    A layer is left out while PyTorch has been faster on every input that was timed.
    """
    timed = choices(model)
    return {
        name: module.opweld_operators
        for name, module in _modules("replaced", model).items()
        if isinstance(module, Replacement)
        and (name not in timed or any(choice.uses_opweld for choice in timed[name]))
    }


def choices(model: Any) -> dict[str, list[Choice]]:
    """For each pooling or linear layer that has been timed, what was found for each size."""
    return {
        name: list(module._opweld.choices)
        for name, module in _modules("choices", model).items()
        if "_opweld" in vars(module) and module._opweld.choices
    }


def _modules(function: str, model: Any) -> dict[str, Any]:
    if not isinstance(model, torch.nn.Module):
        raise Error(f"{function}: expected a torch.nn.Module, got {type(model).__name__}")
    return dict(model.named_modules())


def _deepseek_v4() -> ModuleType | None:
    """None if no model can hold its layers, which saves importing transformers."""
    if "transformers.models.deepseek_v4.modeling_deepseek_v4" not in sys.modules:
        return None
    return importlib.import_module("opweld.torch._deepseek_v4")
