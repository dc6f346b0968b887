"""Whether a layer goes to opweld in a graph that torch.compile is tracing.

The compiler fuses its own kernels with their neighbours and not ours, so a gain must be large.
"""

from __future__ import annotations

import math
import sys
from typing import Any

import torch

from opweld.torch._layers import LAYERS, Linear, Window
from opweld.torch._router import TYPES

# Inductor reads each window anew. Where windows cover an element this often, as in YOLO's SPPF
# block, that costs more than its fusions save. The reads must also outlast our launch.
_LEAST_OVERLAP = 16
_LEAST_READS = 1 << 26
# With none of these, Inductor calls the kernel of eager mode for a product, so that can be timed.
_OWN_PRODUCTS = ("freezing", "max_autotune", "max_autotune_gemm", "coordinate_descent_tuning")
_ALIGNMENT = 8  # it may pad other products

# Dynamo can take a name as a constant, but not a function.
FORWARDS = {name: layer.forward for name, layer in LAYERS.items()}
FORWARDS |= {f"opweld {name}": layer.traced for name, layer in LAYERS.items()}


def forward_to_trace() -> str:
    """For the `forward` that calls this. Dynamo runs it as plain Python, and guards none of it.

    So a layer that stays PyTorch's has the graph and the guards that it had before.
    """
    from torch._dynamo.symbolic_convert import InstructionTranslator

    graph = InstructionTranslator.current_tx().output
    frame = graph.current_tx
    module, x = frame.symbolic_locals["self"].value, frame.symbolic_locals["input"]
    backend = getattr(graph.compiler_fn, "_torchdynamo_orig_backend", None)
    # Another compiler's graph, or an exported one, may run where opweld is slower or missing.
    is_ours = (
        isinstance(backend, torch._TorchCompileInductorWrapper)
        and x.python_type() is torch.Tensor
        and not frame.symbolic_torch_function_state.mode_stack
        and _wins(module, x.as_proxy().node.meta["example_value"], backend.config)
    )
    # It keeps each object that it is given, in the globals of the compiled code.
    return sys.intern(("opweld " if is_ours else "") + module._opweld.layer.name)


forward_to_trace._dynamo_marked_constant = True  # type: ignore[attr-defined]


def _wins(module: Any, x: Any, options: dict[str, Any]) -> bool:
    layer = module._opweld.layer
    if x.dtype not in TYPES or module._opweld.allowed(module, x) is None:
        return False
    if isinstance(layer, Linear):
        return _is_eagers(module.weight, options) and _product_wins(module, x)
    return isinstance(layer, Window) and _overlaps(layer, module, x)


def _is_eagers(weight: Any, options: dict[str, Any]) -> bool:
    from torch._inductor import config

    is_own = any(options.get(name, getattr(config, name)) for name in _OWN_PRODUCTS)
    return not is_own and all(extent % _ALIGNMENT == 0 for extent in weight.shape)


def _product_wins(module: Any, x: Any) -> bool:
    # A graph for any size would also serve those at which we lose.
    if not all(isinstance(extent, int) for extent in x.shape) or not x.is_contiguous():
        return False
    return bool(module._opweld.choose(module, x, in_graph=True))


def _overlaps(layer: Window, module: Any, x: Any) -> bool:
    from torch.fx.experimental.symbolic_shapes import guard_or_false

    if not x.is_cuda or layer.rank != 2 or layer.attributes(module, x) is None:
        return False
    window, step = math.prod(layer.each(module.kernel_size)), math.prod(layer.strides(module))
    is_large = x.numel() * window >= _LEAST_READS * step
    return window >= _LEAST_OVERLAP * step and guard_or_false(is_large)
