"""The shapes and values of a case's inputs."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import ml_dtypes
import numpy as np
from numpy.random import Generator, default_rng  # here, so that no forked worker has to load it

import opweld
from opweld.check.case import Case
from opweld.check.engines import Array, Inputs
from opweld.schema import Schema, TensorInfo

Shape = tuple[int, ...]
Layout = tuple[str, Shape, Sequence[int] | None]

_USUAL_INTEGERS = 100  # small enough that sums and products do not overflow


def is_float(kind: Any) -> bool:
    return "float" in np.dtype(kind).name


def epsilon(kind: Any) -> float:
    return float(ml_dtypes.finfo(kind).eps)


def shapes_of(instance: opweld.Instance, case: Case) -> list[Shape | None]:
    extents = {
        name if axis is None else f"{name}[{axis}]": extent
        for (name, axis), extent in case.extents().items()
    }
    ranks = {name: len(size) for name, size in case.sizes.items() if isinstance(size, tuple)}
    shapes = instance.propose({**extents, **ranks}.__getitem__)
    return [shape if kind else None for shape, kind in zip(shapes, case.types, strict=True)]


def layouts_of(inputs: Inputs) -> list[Layout | None]:
    """What `Instance.plan` takes."""
    return [
        None if x is None else (x.dtype.name, x.shape, [step // x.itemsize for step in x.strides])
        for x in inputs
    ]


def draw_inputs(operator: opweld.Operator, case: Case, salt: int = 0) -> list[Array | None]:
    """An input depends only on the seed and on its own shape, so resized cases share weights."""
    instance = operator.bind(**case.attributes)
    tensors = zip(operator.schema.inputs, case.types, shapes_of(instance, case), strict=True)
    inputs = [
        None
        if kind is None or shape is None
        else draw_tensor(default_rng([case.seed, salt, i]), info, kind, shape)
        for i, (info, kind, shape) in enumerate(tensors)
    ]
    return repaired(operator, case, inputs)


def repaired(operator: opweld.Operator, case: Case, inputs: Inputs) -> list[Array | None]:
    """The inputs after the definition's `make_valid`, in the case's layout."""
    if not operator.schema.makes_valid:
        return laid_out(operator.schema, case, inputs)
    copies = [None if x is None else np.array(x, order="C") for x in inputs]
    reference = len(operator.schema.kernels) - 1
    plan = operator.bind(**case.attributes).plan(layouts_of(copies), "cpu", reference)
    plan.make_valid([0 if x is None else x.ctypes.data for x in copies])
    return laid_out(operator.schema, case, copies)


def laid_out(schema: Schema, case: Case, inputs: Inputs) -> list[Array | None]:
    return [
        channels_last(x) if x is not None and info.name in case.channels_last else x
        for info, x in zip(schema.inputs, inputs, strict=True)
    ]


def channels_last(x: Array) -> Array:
    return x if x.ndim < 3 else np.moveaxis(np.moveaxis(x, 1, -1).copy(), -1, 1)


def channels_last_strides(shape: Shape) -> list[int] | None:
    """In elements."""
    if len(shape) < 3:
        return None
    spatial = [shape[1] * math.prod(shape[axis + 1 :]) for axis in range(2, len(shape))]
    return [math.prod(shape[1:]), 1, *spatial]


def draw_tensor(random: Generator, info: TensorInfo, kind: str, shape: Shape) -> Array:
    low, high = info.low, info.high
    values: Any
    if kind == "bool":
        values = random.integers(0, 2, shape)
    elif not is_float(kind):
        limits = np.iinfo(kind)
        if low is None:
            low = min(high or 0, 0) - _USUAL_INTEGERS
        if high is None:
            high = max(low, 0) + _USUAL_INTEGERS
        ends = [
            min(max(int(end), limits.min), limits.max) for end in (np.ceil(low), np.floor(high))
        ]
        values = random.integers(min(ends), max(ends), shape, np.dtype(kind), endpoint=True)
    elif low is not None and high is not None:
        values = low + (high - low) * random.random(shape)
    else:
        values = random.standard_normal(shape, np.float64 if kind == "float64" else np.float32)
        if low is not None:
            values = low + abs(values)
        elif high is not None:
            values = high - abs(values)
    return np.asarray(values).astype(kind)
