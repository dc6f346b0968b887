"""Sends each call of a layer to opweld or to PyTorch, whichever was faster on inputs like it."""

from __future__ import annotations

import copy
import functools
import logging
from collections.abc import Callable, Hashable
from typing import TYPE_CHECKING, Any, NamedTuple

import torch
from torch import Tensor
from torch.autograd import forward_ad
from torch.utils._device import DeviceContext

from opweld.torch import _race
from opweld.torch._adapter import Error

if TYPE_CHECKING:
    from opweld.torch._layers import Layer

TYPES = frozenset((torch.float32, torch.float16, torch.bfloat16))
_PLAIN = (Tensor, torch.nn.Parameter)
_STRIDED = torch.strided
_MOST_SHAPES = 4096  # that a layer remembers; to forget one costs a look-up, not a timing

_logger = logging.getLogger("opweld")


class Choice(NamedTuple):
    """How a layer runs inputs of about this shape. Times are the device's, or None if not taken."""

    operator: str
    shape: tuple[int, ...]
    dtype: Any
    device: Any
    uses_opweld: bool
    pytorch_seconds: float | None = None
    opweld_seconds: float | None = None


# For the whole process, so that layers which are alike are timed once and copies of a model agree.
_choices: dict[Hashable, Choice] = {}


class _Route(NamedTuple):
    settings: Any  # of the layer, when the route was made
    ours: Callable[..., Any] | None  # of the input and the weights; None if PyTorch has won


class Router:
    """One for each module. It keeps no tensor, and each call of ours compares the settings."""

    def __init__(self, layer: Layer, measures: bool) -> None:
        self.layer, self.measures = layer, measures
        self.choices: dict[Choice, None] = {}
        self.routes: dict[tuple[Any, ...], _Route] = {}
        # The inputs' numbers of elements. No other test would cost a call of PyTorch's so little.
        self.won: set[int] = set()
        self.lost: set[int] = set()

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.layer, self.measures)  # timings do not hold on another machine

    def run(self, module: Any, x: Any) -> Any:
        if (weights := self.allowed(module, x)) is not None:
            situation = _situation(x)
            route = self.routes.get(situation)
            if route is None or route.settings != self.layer.settings(module):
                route = self._add_route(module, x, situation)
            if route.ours:
                try:
                    return route.ours(x, *weights)
                except Error:  # PyTorch takes the call, or says in its own words why not
                    pass
        return self.layer.theirs(module, x)

    def allowed(self, module: Any, x: Any) -> tuple[Any, ...] | None:
        """The weights, if opweld may take this call."""
        trains = torch.is_grad_enabled()
        if trains and (module.training or x.requires_grad):
            return None
        # Another process might time it otherwise, and round otherwise.
        if self.measures and torch._C._get_deterministic_algorithms():
            return None
        weights = self.layer.weights(module)
        for weight in weights or ():
            is_plain = type(weight) in _PLAIN and weight.layout is _STRIDED
            if not is_plain or (trains and weight.requires_grad):
                return None
        if weights is None or x.is_nested or x.layout is not _STRIDED or _is_observed():
            return None
        return weights

    def choose(self, module: Any, x: Any, in_graph: bool = False) -> Callable[..., Any] | None:
        """Our call, if it is the faster on inputs like this one."""
        layer = self.layer
        is_taken = x.dtype in TYPES and (x.is_cuda or x.is_cpu) and x.numel() > 0
        if not is_taken or (attributes := layer.attributes(module, x)) is None:
            return None
        ours = functools.partial(layer.ours, **attributes)
        # Sizes up to the same power of two share a choice, or a model whose shapes keep changing
        # would keep being timed.
        sizes = tuple((extent - 1).bit_length() for extent in layer.extents(x))
        order = tuple(sorted(range(x.ndim), key=x.stride, reverse=True))
        alike = layer.operator, self.measures, repr(layer.settings(module)), in_graph
        key = alike, sizes, order, x.is_contiguous(), _situation(x)[2:]
        if key not in _choices:
            # Of threads that time it at once, the first to finish decides.
            _choices.setdefault(key, self._time(module, x, ours, in_graph))
        self.choices[_choices[key]] = None
        return ours if _choices[key].uses_opweld else None

    def _add_route(self, module: Any, x: Any, situation: tuple[Any, ...]) -> _Route:
        if len(self.routes) >= _MOST_SHAPES:
            self.routes, self.won, self.lost = {}, set(), set()
        try:
            route = _Route(copy.deepcopy(self.layer.settings(module)), self.choose(module, x))
        except _CapturingError:
            return _Route(None, None)
        self.routes[situation] = route
        if route.ours:
            self.won.add(x.numel())
        elif x.numel() not in self.won:  # an input that opweld has taken must keep its bits
            self.lost.add(x.numel())
        return route

    def _time(self, module: Any, x: Any, call: Callable[..., Any], in_graph: bool) -> Choice:
        if x.is_cuda and torch.cuda.is_current_stream_capturing():
            raise _CapturingError
        layer, weights = self.layer, self.layer.weights(module) or ()
        if in_graph:  # it has no data
            x = torch.randn(x.shape, dtype=x.dtype, device=x.device)

        def theirs() -> Any:
            return layer.theirs(module, x)

        def ours() -> Any:
            if in_graph:  # a step that the compiler would have fused becomes a pass of its own
                return call(x, *weights).neg_()
            self.allowed(module, x), _situation(x), layer.settings(module)  # as in every call
            return call(x, *weights)

        choice = Choice(layer.operator, tuple(x.shape), x.dtype, x.device, uses_opweld=False)
        try:
            if _form(theirs()) != _form(ours()):
                return choice
            if not self.measures:
                return choice._replace(uses_opweld=True)
            result = _race.race(theirs, ours, x.device)
        except (Error, torch.OutOfMemoryError):
            return choice
        choice = Choice(*choice[:4], result.is_won(in_graph), result.theirs, result.ours)
        _logger.info("%s", choice)
        return choice


class _CapturingError(Exception):
    """Nothing can be timed while a CUDA graph is captured."""


def _is_observed() -> bool:
    """Whether a tracer, a transform or a mode expects to see PyTorch's own operator."""
    if torch._C._len_torch_function_stack():
        modes = torch.overrides._get_current_function_mode_stack()
        if not all(isinstance(mode, DeviceContext) for mode in modes):  # set_default_device
            return True
    return bool(
        torch._C._len_torch_dispatch_stack()
        or torch._C._are_functorch_transforms_active()
        or torch._C._is_tracing()
        or forward_ad._current_level >= 0
    )


def _situation(x: Any) -> tuple[Any, ...]:
    """The input's shape and strides, and what else than the layer decides which way is faster."""
    precision = torch._C._get_fp32_precision_getter
    if x.is_cuda:
        return x.shape, x.stride(), x.dtype, x.device, precision("cuda", "matmul")
    return x.shape, x.stride(), x.dtype, torch.get_num_threads(), precision("mkldnn", "matmul")


def _form(y: Any) -> Hashable:
    """The layers that follow may count on PyTorch's strides, for `view` or for their speed."""
    strides = tuple(step for step, extent in zip(y.stride(), y.shape, strict=True) if extent > 1)
    return y.dtype, y.shape, strides
