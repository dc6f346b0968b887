"""PyTorch, in its default grad mode."""

import functools
from pathlib import Path

import torch
from torch.utils import cpp_extension

import opweld
import opweld.torch


@torch.library.custom_op("in_python::twice", mutates_args=())
def twice(x: torch.Tensor) -> torch.Tensor:
    return x + x


@torch.library.custom_op("in_python::hc_pre", mutates_args=())
def hc_pre(
    x: torch.Tensor,
    hc_fn: torch.Tensor,
    hc_scale: torch.Tensor,
    hc_base: torch.Tensor,
    *,
    hc_mult: int = 4,
    hc_sinkhorn_iters: int = 20,
    hc_eps: float = 1e-6,
    norm_eps: float = 1e-6,
) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
    return opweld.ops.hc_pre(
        x,
        hc_fn,
        hc_scale,
        hc_base,
        hc_mult=hc_mult,
        hc_sinkhorn_iters=hc_sinkhorn_iters,
        hc_eps=hc_eps,
        norm_eps=norm_eps,
    )


def calls_of(functions, *inputs):
    return {name: functools.partial(function, *inputs) for name, function in functions.items()}


def contenders():
    features = opweld.load(Path(opweld.cmake_prefix()) / "testing" / "libfeatures.so")
    source = str(Path(__file__).with_name("pytorch_native.cpp"))
    cpp_extension.load("opweld_by_hand", [source], extra_cflags=["-O3"], is_python_module=False)
    packet = opweld.torch.register(features).twice
    functions = {
        "opweld, torch.ops": packet,
        "opweld, through the dispatcher": packet.op,
        "opweld.ops": features.ops.twice,
        "hand-written C++ operator": torch.ops.by_hand.twice,
        "torch.library.custom_op": twice,
    }
    x = torch.ones(8)
    return {**calls_of(functions, x), "built-in add": functools.partial(torch.add, x, x)}


def hc_pre_contenders():
    """HcPre on one token of width 8. The same kernel does the work in each."""
    functions = {
        "opweld, torch.ops": torch.ops.opweld.hc_pre,
        "opweld.ops": opweld.ops.hc_pre,
        "torch.library.custom_op": hc_pre,
    }
    x = torch.ones(1, 4, 8, dtype=torch.bfloat16)
    return calls_of(functions, x, torch.zeros(24, 32), torch.ones(3), torch.zeros(24))
