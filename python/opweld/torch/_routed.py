"""The class that a linear or pooling layer gets."""

from __future__ import annotations

import functools
from typing import Any

import torch
from torch import Tensor
from torch._C import _is_any_autocast_enabled as is_autocast
from torch._C import _is_tracing as is_tracing
from torch._C._dynamo import eval_frame
from torch.compiler import is_dynamo_compiling
from torch.nn import functional
from torch.nn.modules import module as everywhere
from torch.nn.modules.lazy import LazyModuleMixin
from torch.nn.utils import parametrize

from opweld.torch._compiled import FORWARDS, forward_to_trace
from opweld.torch._layers import LAYERS, Layer, Linear
from opweld.torch._replacement import Replacement, change_class, undo
from opweld.torch._router import Router

# By `forward`, so that a subclass is known unless it computes something else.
_KNOWN = {layer.forward: layer for layer in LAYERS.values()}


def forward(self: Any, input: Any) -> Any:
    if is_dynamo_compiling():
        return FORWARDS[forward_to_trace()](self, input)
    router = self._opweld
    if type(input) is not Tensor:
        return router.layer.forward(self, input)
    if input.numel() in router.lost:
        return router.layer.theirs(self, input)
    return router.run(self, input)


def _call_linear(self: Any, *inputs: Any, **keywords: Any) -> Any:
    """A call that is surely PyTorch's, and has no hook to run, goes straight to the kernel.

    That pays for part of the look-up, which adds up over a model's hundreds of linear layers.
    """
    if not is_dynamo_compiling() and not keywords and len(inputs) == 1:
        x, state = inputs[0], self.__dict__
        own = state["_parameters"]
        if (
            type(x) is Tensor
            and "weight" in own
            and "bias" in own
            and (
                x.numel() in self._opweld.lost
                or is_autocast()
                or (torch.is_grad_enabled() and own["weight"].requires_grad)
            )
            and "forward" not in state
            and type(self).forward is forward
            and not (state["_forward_hooks"] or state["_forward_pre_hooks"] or is_tracing())
            and not (state["_backward_hooks"] or state["_backward_pre_hooks"])
            and not (everywhere._global_forward_hooks or everywhere._global_forward_pre_hooks)
            and not (everywhere._global_backward_hooks or everywhere._global_backward_pre_hooks)
        ):
            return functional.linear(x, own["weight"], own["bias"])
    return self._call_impl(*inputs, **keywords)


# torch.compile follows a layer into its caller's graph. Where it has given up on the caller, it
# does not make a graph of each of PyTorch's layers, which would only add its own overhead.
_SKIP = eval_frame._FrameAction.SKIP
for _code in (forward.__code__, _call_linear.__code__):
    eval_frame.set_code_exec_strategy(_code, eval_frame._FrameExecStrategy(_SKIP, _SKIP))


class Routed(Replacement):
    _dynamo_marked_static = True  # guarded as lightly as PyTorch's own layers are
    _opweld_layer: Layer

    @functools.cached_property
    def _opweld(self) -> Router:
        """For a layer that was made as `type(other)(...)`. `replace` sets that of the others."""
        return Router(self._opweld_layer, measures=True)

    def _apply(self, *arguments: Any, **keywords: Any) -> Any:
        """Of `.to()`. The number of elements says nothing of another type, device or layout."""
        self._opweld.lost.clear()
        return super()._apply(*arguments, **keywords)  # type: ignore[misc]

    def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
        """Pickle cannot find a class that was made at run time."""
        return _blank, (type(self).__bases__[-1],), self.__getstate__()

    def __prepare_scriptable__(self) -> Routed:
        """TorchScript compiles the source of `forward`, so it gets PyTorch's layer back."""
        undo(self)
        return self


@functools.cache
def _routed(stock: Any) -> type[Any]:
    layer = _KNOWN[stock.forward]
    members = {"forward": forward, "_opweld_layer": layer, "opweld_operators": (layer.operator,)}
    if isinstance(layer, Linear) and stock._call_impl is torch.nn.Module._call_impl:
        members["_compiled_call_impl"] = _call_linear  # which `__call__` prefers to `_call_impl`
    return type(stock.__name__, (Routed, stock), members)


def _blank(stock: Any) -> Any:
    return object.__new__(_routed(stock))


def replace(module: Any, measures: bool) -> None:
    if isinstance(module, Routed):
        if module._opweld.measures != measures:
            module._opweld = Router(module._opweld.layer, measures)
        return
    stock: Any = type(module)
    # These two change their own class later, and count on what it is now.
    if isinstance(module, LazyModuleMixin) or parametrize.is_parametrized(module):
        return
    if isinstance(module, torch.jit.ScriptModule) or stock.forward not in _KNOWN:
        return
    if change_class(module, _routed(stock)):
        module._opweld = Router(module._opweld_layer, measures)
