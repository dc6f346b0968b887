"""Whether a node fits an operator, as far as that is the same in every engine."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from onnx import AttributeProto, helper

import opweld
from opweld.doctor.findings import Cause, Problem, nearest
from opweld.doctor.graph import Node, Tensor
from opweld.schema import Schema, Variant

# TensorRT's parser reads the first three itself, and passes the last on to the adapter.
_FOR_TENSORRT = (
    "plugin_version",
    "plugin_namespace",
    "tensorrt_plugin_shape_input_indices",
    "omitted_inputs",
)
_PLAIN_KINDS = (
    AttributeProto.INT,
    AttributeProto.FLOAT,
    AttributeProto.INTS,
    AttributeProto.FLOATS,
)


@dataclass
class Fit:
    problems: list[Problem] = field(default_factory=list)
    inputs: dict[str, Tensor] = field(default_factory=dict)  # those that are given, by name
    variant: Variant | None = None  # if the types are known, and right
    outputs: list[Tensor] = field(default_factory=list)


def fit(node: Node, operator: opweld.Operator) -> Fit:
    schema = operator.schema
    result = Fit()

    def complain(cause: Cause, text: str) -> None:
        result.problems.append(Problem(cause, text.removeprefix(f"{schema.name}: ")))

    @contextlib.contextmanager
    def step(cause: Cause) -> Iterator[None]:
        try:
            yield
        except opweld.Error as error:
            complain(cause, str(error))

    for text in _dropped_attributes(node, schema):
        complain("attribute", text)
    instance = None
    with step("attribute"):
        given = [a.name for a in schema.attributes if a.name in node.attributes]
        instance = operator.bind(**{name: _value(name, node.attributes[name]) for name in given})
    with step("input"):
        result.inputs = _place_inputs(node, schema)
    with step("output"):
        _count_outputs(node, schema)
    if instance is None or not result.inputs:
        return result

    tensors = [result.inputs.get(tensor.name) for tensor in schema.inputs]
    with step("type"):
        result.variant = _choose_variant(instance, schema, tensors)
    types = result.variant.outputs if result.variant else [None] * len(schema.outputs)
    for info, wanted, declared in zip(schema.outputs, types, node.outputs, strict=False):
        if wanted and declared and declared.dtype not in (None, wanted):
            complain("type", f"output {info.name!r} must be {wanted}, got {declared.dtype}")
    shapes: list[Any] = [None] * len(types)
    if all(tensor is None or tensor.shape is not None for tensor in tensors):
        with step("shape"):
            shapes = _output_shapes(instance, schema, tensors)
    result.outputs = [Tensor(*pair) for pair in zip(types, shapes, strict=True)]
    return result


def _dropped_attributes(node: Node, schema: Schema) -> Iterator[str]:
    weights = [tensor.name for tensor in schema.inputs if tensor.weight]
    own = [attribute.name for attribute in schema.attributes] + weights
    known = [*own, *_FOR_TENSORRT, *(f"{name}_shape" for name in weights)]
    for name in node.attributes:
        if name not in known:
            meant = nearest(name, known)
            hint = f"did you mean {meant!r}?" if meant else f"there are {', '.join(own) or 'none'}"
            yield f"{name!r} is not an attribute of {schema.name}, and is silently dropped; {hint}"


def _value(name: str, attribute: AttributeProto) -> Any:
    if attribute.type == AttributeProto.STRING:
        return attribute.s.decode(errors="replace")
    if attribute.type in _PLAIN_KINDS:
        return helper.get_attribute_value(attribute)
    kind = AttributeProto.AttributeType.Name(attribute.type)
    raise opweld.Error(
        f"attribute {name!r} must be a number, a string or a list of numbers, got {kind}"
    )


def _place_inputs(node: Node, schema: Schema) -> dict[str, Tensor]:
    placed = {}
    left = list(node.inputs)
    for info in schema.inputs:
        if info.weight and (attribute := node.attributes.get(info.name)):
            if attribute.type != AttributeProto.TENSOR:
                raise opweld.Error(
                    f"attribute {info.name!r} holds a weight, so it must be a tensor"
                )
            placed[info.name] = Tensor.of_constant(attribute.t)
            if left[:1] == [None]:  # its place is empty, or closed up
                left.pop(0)
        elif left and (tensor := left.pop(0)):
            placed[info.name] = tensor
        elif not info.optional:
            raise opweld.Error(f"input {info.name!r} is required, and the node leaves it out")
    if any(left) or len(node.inputs) > len(schema.inputs):
        names = ", ".join(info.name for info in schema.inputs)
        raise opweld.Error(f"expected each of {names} at most once, got {len(node.inputs)} inputs")
    return placed


def _count_outputs(node: Node, schema: Schema) -> None:
    wanted = len(schema.results)
    if not wanted <= len(node.outputs) <= len(schema.outputs) or None in node.outputs[:wanted]:
        names = ", ".join(o.name + " (optional)" * o.is_count for o in schema.outputs)
        named = sum(output is not None for output in node.outputs)
        raise opweld.Error(f"expected the outputs {names}; the node names {named}")


def _choose_variant(
    instance: opweld.Instance, schema: Schema, tensors: list[Tensor | None]
) -> Variant | None:
    types = [tensor.dtype if tensor else None for tensor in tensors]
    for index, dtype in enumerate(types):
        wanted = dict.fromkeys(variant.inputs[index] for variant in schema.variants)
        if dtype and dtype not in wanted:  # perhaps one that opweld has no name for
            name = schema.inputs[index].name
            raise opweld.Error(f"input {name!r} must be {' or '.join(wanted)}, got {dtype}")
    variant = schema.variants[instance.variant(types)]
    return variant if all(tensor is None or tensor.dtype for tensor in tensors) else None


def _output_shapes(
    instance: opweld.Instance, schema: Schema, tensors: list[Tensor | None]
) -> list[tuple[int, ...]]:
    high = [tensor.shape if tensor else None for tensor in tensors]
    for index, (info, tensor) in enumerate(zip(schema.inputs, tensors, strict=True)):
        if tensor and tensor.is_constant and info.is_flattened:
            high[index] = (-1,)  # such a constant may have any shape
    low = [shape and tuple(max(extent, 0) for extent in shape) for shape in high]
    lows, highs, _ = instance.bound(low, high)
    return [
        tuple(
            most if most == least and (axis > 0 or info.count is None) else -1
            for axis, (least, most) in enumerate(zip(*bounds, strict=True))
        )
        for info, *bounds in zip(schema.outputs, lows, highs, strict=True)
    ]
