"""An operator as both opweld and PyTorch know it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import torch

import opweld
from opweld.tape import Tape


class TorchOperator:
    def __init__(self, operator: opweld.Operator) -> None:
        self.operator = operator
        self.schema = operator.schema
        self.packet = getattr(getattr(torch.ops, self.schema.domain), self.schema.snake_name)
        self.overload = self.packet.default
        # PyTorch's names differ where ours are Python's keywords.
        members = [member.name for member in self.schema.inputs + self.schema.attributes]
        arguments = [argument.name for argument in self.overload._schema.arguments]
        self.our_names = dict(zip(arguments, members, strict=True))
        self.attribute_names = arguments[len(self.schema.inputs) :]
        self.is_counted = len(self.schema.results) < len(self.schema.outputs)

    def inputs(self, given: Sequence[Any]) -> list[Any]:
        """One entry per input; the dispatcher leaves out those at the end that are None."""
        return [*given, *[None] * (len(self.schema.inputs) - len(given))]

    def attributes(self, keywords: Mapping[str, Any]) -> dict[str, Any]:
        return {
            self.our_names.get(name, name): value
            for name, value in keywords.items()
            if value is not None
        }

    def instance(self, keywords: Mapping[str, Any]) -> opweld.Instance:
        return self.operator.bind(**self.attributes(keywords))

    def tape(self, shapes: Sequence[Sequence[Any] | None], keywords: Mapping[str, Any]) -> Tape:
        return Tape.trace(self.instance(keywords), shapes)

    def pack(self, results: Sequence[Any]) -> Any:
        """What a call returns: one tensor, or a tuple of several."""
        return results[0] if len(self.schema.results) == 1 else tuple(results)

    def unpack(self, returned: Any) -> tuple[Any, ...]:
        return (returned,) if len(self.schema.results) == 1 else tuple(returned)
