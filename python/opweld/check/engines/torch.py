"""PyTorch: `torch.ops.<domain>.<name>`, called eagerly."""

from __future__ import annotations

from collections.abc import Sequence

import torch

import opweld
import opweld.torch
from opweld.check.engines import Array, Engine, Function, Inputs, Node
from opweld.check.engines._tensors import from_torch, to_torch
from opweld.torch._operator import TorchOperator


class Torch(Engine):
    takes_views = True

    def __init__(self, library: opweld.Library) -> None:
        super().__init__(library)
        opweld.torch.register(library)
        torch.set_num_threads(min(torch.get_num_threads(), 2))  # other workers share the cores

    def devices(self) -> Sequence[str]:
        return ("cpu", "cuda") if torch.cuda.is_available() else ("cpu",)

    def prepare(self, node: Node) -> Function:
        op = TorchOperator(node.operator)
        keywords = {
            theirs: node.attributes[ours]
            for theirs, ours in op.our_names.items()
            if ours in node.attributes
        }

        def call(inputs: Inputs) -> list[Array]:
            tensors = [None if x is None else to_torch(x, node.device) for x in inputs]
            return [from_torch(result) for result in op.unpack(op.packet(*tensors, **keywords))]

        return call


ENGINE = Torch
