"""Replaces the layers of a model that opweld runs faster."""

from __future__ import annotations

import logging
import sys
import warnings
from typing import Any, TypeVar

import torch

from opweld.torch._adapter import Error

Model = TypeVar("Model")

_DEEPSEEK_V4 = "transformers.models.deepseek_v4.modeling_deepseek_v4"
_logger = logging.getLogger("opweld")


def accelerate(model: Model) -> Model:
    """Run the hyper-connections of transformers' DeepSeek-V4 with opweld, and return the model.

    It changes the model in place, and keeps every parameter and hook. `replaced` lists the changes.
    """
    if not isinstance(model, torch.nn.Module):
        raise Error(f"accelerate: expected a torch.nn.Module, got {type(model).__name__}")
    if _DEEPSEEK_V4 in sys.modules:  # else the model cannot hold its layers
        from opweld.torch import _deepseek_v4

        _deepseek_v4.replace_layers(model)
    found = replaced(model)
    for name, operators in found.items():
        _logger.info("%s runs %s", name or type(model).__name__, ", ".join(operators))
    if not found:
        warnings.warn(
            f"opweld found nothing to replace in {type(model).__name__}; it knows the "
            "hyper-connections of transformers' DeepSeek-V4, with up to 8 streams",
            stacklevel=2,
        )
    return model


def replaced(model: Any) -> dict[str, tuple[str, ...]]:
    """The name of each module that `accelerate` replaced, with the operators that it may call."""
    return {
        name: module.opweld_operators
        for name, module in model.named_modules()
        if hasattr(type(module), "opweld_operators")
    }
