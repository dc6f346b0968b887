"""torch.vmap: one call where the batch can join the independent dimensions, else a loop."""

from __future__ import annotations

from typing import Any

import torch

from opweld.torch._adapter import Error
from opweld.torch._fake import fake_kernel
from opweld.torch._operator import TorchOperator

MOST_DIMENSIONS = 8


def vmap_rule(
    op: TorchOperator, info: Any, axes: tuple[int | None, ...], /, *given: Any, **keywords: Any
) -> tuple[Any, Any]:
    if op.is_counted:
        raise Error(f"{op.schema.name}: vmap cannot stack outputs whose size depends on the data")
    size = info.batch_size
    mapped = [axis is not None for axis in op.inputs(axes)]
    inputs = op.inputs(
        [x if axis is None else x.movedim(axis, 0) for x, axis in zip(given, axes, strict=True)]
    )
    pairs = list(zip(inputs, mapped, strict=True))
    shapes = [None if x is None else x.shape[is_mapped:] for x, is_mapped in pairs]
    tape = op.tape(shapes, keywords)
    leads = [x is not None and n >= 0 for x, n in zip(inputs, tape.leading_inputs, strict=True)]
    ranks = [len(shape) for shape in (*shapes, *tape.outputs) if shape is not None]

    if (
        op.schema.independent
        and max(ranks) < MOST_DIMENSIONS
        and all(lead for lead, is_mapped in zip(leads, mapped, strict=True) if is_mapped)
    ):
        batched = [
            x.expand(size, *x.shape) if lead and not is_mapped else x
            for (x, is_mapped), lead in zip(pairs, leads, strict=True)
        ]
        results = op.unpack(op.overload(*batched, **keywords))
    elif size == 0:
        blank = [x.new_empty(x.shape[1:]) if is_mapped else x for x, is_mapped in pairs]
        results = tuple(
            y.new_empty(0, *y.shape) for y in op.unpack(fake_kernel(op, *blank, **keywords))
        )
    else:
        calls = [
            op.unpack(
                op.overload(*[x[i] if is_mapped else x for x, is_mapped in pairs], **keywords)
            )
            for i in range(size)
        ]
        results = tuple(torch.stack(parts) for parts in zip(*calls, strict=True))
    return op.pack(results), op.pack([0] * len(results))
