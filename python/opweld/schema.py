"""What a definition says of itself."""

from __future__ import annotations

import inspect
import keyword
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

Kind = Literal["int", "float", "bool", "string", "enum", "ints", "floats"]


@dataclass(frozen=True)
class TensorInfo:
    name: str
    shape: str  # as written; empty where `infer` decides
    doc: str
    optional: bool
    weight: bool  # may be bound as a constant
    is_count: bool  # holds how many rows of other outputs were filled; eager engines hide it
    count: int | None  # the output that holds this one's true first extent
    low: float | None
    high: float | None
    rtol: float | None
    atol: float | None
    follows: tuple[str, ...]  # the inputs whose order of dimensions in memory it may take

    def items(self) -> list[str]:
        """The dimensions and groups of its shape string, without spaces."""
        items, depth = [""], 0
        for letter in self.shape.strip()[1:-1]:
            depth += (letter == "(") - (letter == ")")
            if letter == "," and depth == 0:
                items.append("")
            else:
                items[-1] += letter.strip()
        return list(filter(None, items))

    @property
    def is_flattened(self) -> bool:
        """A weight of one dimension, which as a constant may come in any shape."""
        return self.weight and [is_group(item) for item in self.items()] == [False]

    def notes(self) -> list[str]:
        notes = ["optional" * self.optional, "may be a constant" * self.weight, self.doc]
        if self.follows:
            notes.append(f"laid out like {' or '.join(self.follows)}")
        return list(filter(None, notes))


@dataclass(frozen=True)
class AttributeInfo:
    name: str
    kind: Kind
    doc: str
    default: Any  # None if it is required
    min: float | None
    max: float | None
    choices: tuple[str, ...]


@dataclass(frozen=True)
class KernelInfo:
    name: str
    device: Literal["cpu", "cuda"]
    alignment: int
    strided: bool
    strided_outputs: bool
    packs: bool


@dataclass(frozen=True)
class Variant:
    """One combination of element types."""

    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    kernels: tuple[int, ...]
    oracle: int  # an index into variants + oracles


@dataclass(frozen=True)
class Schema:
    domain: str
    name: str
    snake_name: str
    model_name: str
    paddle_name: str  # of the hand-written Paddle operator that it replaces; else empty
    summary: str
    version: int
    cases: str
    independent: bool
    same_bits: bool  # a row's results are the same bits whatever else is in the batch
    makes_valid: bool
    inputs: tuple[TensorInfo, ...]
    outputs: tuple[TensorInfo, ...]
    attributes: tuple[AttributeInfo, ...]
    requirements: tuple[str, ...]
    kernels: tuple[KernelInfo, ...]  # in the order they are tried; the reference is last
    variants: tuple[Variant, ...]
    oracles: tuple[Variant, ...]  # in double, with only the reference

    @classmethod
    def from_dict(cls, fields: dict[str, Any]) -> Schema:
        parts: dict[str, Any] = {
            "inputs": TensorInfo,
            "outputs": TensorInfo,
            "attributes": AttributeInfo,
            "kernels": KernelInfo,
            "variants": Variant,
            "oracles": Variant,
        }
        built = {key: tuple(part(**item) for item in fields[key]) for key, part in parts.items()}
        return cls(**{**fields, **built})

    @property
    def results(self) -> tuple[TensorInfo, ...]:
        """The outputs that a call returns."""
        return tuple(output for output in self.outputs if not output.is_count)

    def types(self, side: str, index: int) -> list[str]:
        """The element types that one of the "inputs" or "outputs" may have."""
        return list(dict.fromkeys(getattr(variant, side)[index] for variant in self.variants))

    def signature(self) -> inspect.Signature:
        parameter = inspect.Parameter

        def legal(name: str) -> str:
            return f"{name}_" if keyword.iskeyword(name) else name

        inputs = [
            parameter(
                legal(tensor.name),
                parameter.POSITIONAL_ONLY,
                default=None if all(t.optional for t in self.inputs[i:]) else parameter.empty,
            )
            for i, tensor in enumerate(self.inputs)
        ]
        attributes = [
            parameter(
                legal(attribute.name),
                parameter.KEYWORD_ONLY,
                default=parameter.empty if attribute.default is None else attribute.default,
            )
            for attribute in self.attributes
        ]
        return inspect.Signature(inputs + attributes)

    def docstring(self) -> str:
        def tensors(infos: tuple[TensorInfo, ...], side: str) -> list[str]:
            lines = []
            for i, info in enumerate(infos):
                notes = [" or ".join(self.types(side, i)), info.shape, *info.notes()]
                lines.append(f"{info.name}: {', '.join(filter(None, notes))}")
            return lines

        sections = {
            "Inputs": tensors(self.inputs, "inputs"),
            "Attributes": [f"{a.name}: {describe_attribute(a)}" for a in self.attributes],
            "Returns": tensors(self.results, "outputs"),
            "Requires": list(self.requirements),
        }
        blocks = [
            "\n    ".join([f"{title}:", *lines]) for title, lines in sections.items() if lines
        ]
        return "\n\n".join(filter(None, [self.summary, *blocks]))


def is_group(item: str) -> bool:
    """Whether an item of a shape string is "..." or "...a", and no expression."""
    return item.startswith("...") and f"a{item[3:]}".isidentifier()


def by_member_name(keywords: Mapping[str, Any]) -> dict[str, Any]:
    """Undoes the underscore that a name gets in Python if it is a keyword, as in `lambda_`."""
    return {
        name[:-1] if name.endswith("_") and keyword.iskeyword(name[:-1]) else name: value
        for name, value in keywords.items()
    }


def describe_attribute(attribute: AttributeInfo) -> str:
    notes = [" | ".join(attribute.choices) or attribute.kind]
    if attribute.min is not None:
        notes.append(f"at least {attribute.min:.15g}")
    if attribute.max is not None:
        notes.append(f"at most {attribute.max:.15g}")
    notes.append("required" if attribute.default is None else f"default {attribute.default!r}")
    return ", ".join(filter(None, [*notes, attribute.doc]))
