"""DTensor: any independent dimension may stay sharded; whatever else is sharded is gathered."""

from __future__ import annotations

import functools
from typing import Any

from opweld.torch._operator import TorchOperator

MODULE = "torch.distributed.tensor"


def add_sharding_rule(op: TorchOperator) -> None:
    # The public `register_sharding` keys its cache by int attributes alone, so it would give one
    # call the output shape of another.
    from torch.distributed.tensor import DTensor
    from torch.distributed.tensor._op_schema import RuntimeSchemaInfo

    if op.is_counted:
        return
    cache_key = RuntimeSchemaInfo(static_kwargkey=op.attribute_names or None)
    DTensor._op_dispatcher.sharding_propagator.register_op_strategy(
        op.overload, functools.partial(_strategy, op), cache_key
    )


def _strategy(op: TorchOperator, call: Any) -> Any:
    from torch.distributed.tensor import Replicate, Shard
    from torch.distributed.tensor._ops.utils import expand_to_full_mesh_op_strategy

    shapes = [None if x is None else x.shape for x in op.inputs(call.args_schema)]
    tape = op.tape(shapes, call.kwargs_schema)
    # A choice places each output, then each input that is given.
    leading = [
        *tape.leading_outputs,
        *(n for n, shape in zip(tape.leading_inputs, shapes, strict=True) if shape is not None),
    ]
    choices = [[Replicate()] * len(leading)]
    for axis in range(leading[0] if op.schema.independent else 0):
        choices.append([Shard(axis) if rank >= 0 else Replicate() for rank in leading])
    return expand_to_full_mesh_op_strategy(
        call.get_mesh_from_args(), call, choices, input_index=len(op.schema.results)
    )
