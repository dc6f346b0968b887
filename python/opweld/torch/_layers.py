"""torch.nn's linear and pooling layers, as calls of opweld's operators."""

from __future__ import annotations

import math
from typing import Any

import torch
from torch import nn


class Layer:
    """One for each of torch.nn's classes. Its methods read the module that they are given."""

    operator: str

    def __init__(self, rank: int = 0) -> None:
        self.rank, self.name = rank, type(self).__name__ + (f"{rank}d" if rank else "")
        self.forward = getattr(nn, self.name).forward
        self.ours = getattr(torch.ops.opweld, self.operator)

    def __reduce__(self) -> tuple[Any, ...]:
        return _named, (self.name,)

    def weights(self, module: Any) -> tuple[Any, ...] | None:
        """The operator's other inputs. None if PyTorch must run this call."""
        raise NotImplementedError

    def settings(self, module: Any) -> Any:
        """All of the layer that the attributes or the choice depend on."""
        raise NotImplementedError

    def attributes(self, module: Any, x: Any) -> dict[str, Any] | None:
        """None if the operator does not compute what the layer does."""
        raise NotImplementedError

    def extents(self, x: Any) -> tuple[int, ...]:
        """The sizes that a call's time depends on."""
        return tuple(x.shape)

    def theirs(self, module: Any, x: Any) -> Any:
        """PyTorch's kernel on a plain tensor. The Python that it skips pays for the choosing."""
        return self.forward(module, x)

    def traced(self, module: Any, x: Any) -> Any:
        """Our call in a graph. The compiler guards all that it reads of the module."""
        return self.ours(x, **self.attributes(module, x) or {})


class Linear(Layer):
    operator = "fully_connected"

    def weights(self, module: Any) -> tuple[Any, ...] | None:
        # Autocast keeps its casts of the weights, and a weight that is no parameter is computed.
        own = module._parameters
        if torch._C._is_any_autocast_enabled() or "weight" not in own or "bias" not in own:
            return None
        return (own["weight"],) if own["bias"] is None else (own["weight"], own["bias"])

    def settings(self, module: Any) -> Any:
        own = module._parameters
        return own["weight"].shape, own["weight"].is_contiguous(), own["bias"] is None

    def attributes(self, module: Any, x: Any) -> dict[str, Any] | None:
        return {"transposed": True}

    def extents(self, x: Any) -> tuple[int, ...]:
        return (math.prod(x.shape[:-1]),)

    def traced(self, module: Any, x: Any) -> Any:
        return self.ours(x, module.weight, module.bias, transposed=True)


class Pool(Layer):
    names: tuple[str, ...]  # of the layer's settings

    def weights(self, module: Any) -> tuple[Any, ...] | None:
        # On the CPU, autocast pools volumes in float32.
        return None if self.rank == 3 and torch.is_autocast_enabled("cpu") else ()

    def settings(self, module: Any) -> Any:
        return list(map(vars(module).get, self.names))

    def each(self, setting: Any) -> tuple[Any, ...]:
        """One value for each spatial dimension."""
        values = tuple(setting) if isinstance(setting, (tuple, list)) else (setting,)
        return values * self.rank if len(values) == 1 else values


class Window(Pool):
    names: tuple[str, ...] = ("kernel_size", "stride", "padding", "ceil_mode")

    def strides(self, module: Any) -> tuple[Any, ...]:
        return self.each(module.stride or module.kernel_size)

    def window(self, module: Any, x: Any, **more: Any) -> dict[str, Any] | None:
        given = {
            "strides": self.strides(module),
            "pads": self.each(module.padding) * 2,
            "ceil_mode": bool(module.ceil_mode),
            **more,
        }
        # A list that is left to its default saves each call half a microsecond.
        ones = self.each(1)
        defaults = {"strides": ones, "dilations": ones, "pads": self.each(0) * 2}
        needed = {name: v for name, v in given.items() if v != defaults.get(name, False)}
        is_batch = x.ndim == self.rank + 2
        return {"kernel_shape": self.each(module.kernel_size), **needed} if is_batch else None


class MaxPool(Window):
    operator = "max_pool"
    names = (*Window.names, "dilation", "return_indices")

    def attributes(self, module: Any, x: Any) -> dict[str, Any] | None:
        if module.return_indices:
            return None
        return self.window(module, x, dilations=self.each(module.dilation))

    def theirs(self, module: Any, x: Any) -> Any:
        if module.return_indices or module.stride is None:
            return self.forward(module, x)
        return _MAX_POOLS[self.rank](
            x, module.kernel_size, module.stride, module.padding, module.dilation, module.ceil_mode
        )


class AvgPool(Window):
    operator = "avg_pool"
    names = (*Window.names, "count_include_pad", "divisor_override")

    def attributes(self, module: Any, x: Any) -> dict[str, Any] | None:
        if self.rank > 1 and module.divisor_override is not None:
            return None
        return self.window(module, x, count_include_pad=bool(module.count_include_pad))


class AdaptiveAvgPool(Pool):
    operator = "adaptive_avg_pool"
    names = ("output_size",)

    def attributes(self, module: Any, x: Any) -> dict[str, Any] | None:
        wanted = self.each(module.output_size)
        if not x.ndim - 2 == self.rank == len(wanted):
            return None
        sizes = tuple(x.shape[axis] if n is None else n for axis, n in enumerate(wanted, 2))
        return {} if sizes == self.each(1) else {"output_size": sizes}

    def theirs(self, module: Any, x: Any) -> Any:
        size = module.output_size
        if self.rank == 2 and (type(size) is int or size == (1, 1)):
            return torch._C._nn.adaptive_avg_pool2d(x, size)
        return self.forward(module, x)


_MAX_POOLS = {1: torch.max_pool1d, 2: torch.max_pool2d, 3: torch.max_pool3d}

_POOLS = (kind(rank) for kind in (MaxPool, AvgPool, AdaptiveAvgPool) for rank in (1, 2, 3))
LAYERS = {layer.name: layer for layer in (Linear(), *_POOLS)}


def _named(name: str) -> Layer:
    return LAYERS[name]
