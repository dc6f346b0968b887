"""What a vendor's file says of an operator, whatever the format. None is what it leaves unsaid."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from opweld.formats.expressions import Binary, Expression, Ref, refs, substitute
from opweld.schema import Kind

MOST_RANK = 8
MOST_TENSORS = 16
MOST_ATTRIBUTES = 64

_MOST_REFS = 32  # in one extent; a chain of equations could double them at each link


@dataclass(frozen=True)
class Range:
    """Inclusive. A strict bound is kept as the next int or float32."""

    low: float = -math.inf
    high: float = math.inf

    def __contains__(self, number: float) -> bool:
        return self.low <= number <= self.high

    def __and__(self, other: Range) -> Range:
        return Range(max(self.low, other.low), min(self.high, other.high))


def hull(ranges: Iterable[Range]) -> Range:
    lows, highs = zip(*((r.low, r.high) for r in list(ranges) or [Range()]), strict=True)
    return Range(min(lows), max(highs))


def beside(number: float, direction: int, is_real: bool) -> float:
    """The next float32 or int, upwards for 1 and downwards for -1."""
    if is_real:
        with np.errstate(over="ignore"):
            return float(np.nextafter(np.float32(number), np.float32(direction * math.inf)))
    if math.isinf(number):
        return number
    return math.floor(number) + 1 if direction > 0 else math.ceil(number) - 1


@dataclass
class Tensor:
    name: str
    rank: int | None = None
    extents: list[Range] = field(default_factory=list)  # none, or one for each dimension
    shape: list[Expression] | None = None  # of an output
    optional: bool = False
    type: str | None = None  # of a weight; the others' are in the combinations
    values: Range = Range()


@dataclass
class Attribute:
    name: str
    kind: Kind
    required: bool = True
    default: Any = None
    length: Range = Range(0)  # of a list
    ranges: list[Range] = field(default_factory=list)  # one for all elements, or one for each
    choices: list[Any] = field(default_factory=list)

    @property
    def is_list(self) -> bool:
        return self.kind in ("ints", "floats")

    @property
    def is_real(self) -> bool:
        return self.kind in ("float", "floats")

    def range_at(self, index: int) -> Range:
        return self.ranges[min(index, len(self.ranges) - 1)] if self.ranges else Range()

    def admits(self, value: Any) -> bool:
        items = value if self.is_list else [value]
        if self.is_list and len(items) not in self.length:
            return False
        if self.choices:
            return all(item in self.choices for item in items)
        return not self.ranges or all(item in self.range_at(i) for i, item in enumerate(items))


@dataclass
class Config:
    """A test set-up."""

    types: dict[str, str]  # of inputs and outputs
    attributes: dict[str, list[Any]]  # the values to try
    shapes: dict[str, tuple[int, ...]]  # of weights


@dataclass
class Description:
    name: str
    version: int | None = None
    inputs: list[Tensor] = field(default_factory=list)
    weights: list[Tensor] = field(default_factory=list)  # tensor attributes
    outputs: list[Tensor] = field(default_factory=list)
    attributes: list[Attribute] = field(default_factory=list)
    combinations: list[dict[str, str]] = field(default_factory=list)  # types by tensor name
    conditions: list[Binary] = field(default_factory=list)
    # (atol, rtol) for "float16" and "bfloat16", and for "" the default
    tolerances: dict[str, tuple[float, float]] = field(default_factory=dict)
    configs: dict[str, Config] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)  # gaps and harmless faults of the file

    def tolerance(self, types: Iterable[str | None]) -> tuple[float, float] | None:
        return self.tolerances.get(precision(types), self.tolerances.get(""))

    def limits(self) -> list[Binary]:
        """The conditions, and the ranges of the extents as more of them."""
        found = []
        for tensor in self.inputs + self.weights:
            for axis, extent in enumerate(tensor.extents):
                ends = [("==", extent.low)]
                if extent.low != extent.high:
                    ends = [(">=", extent.low), ("<=", extent.high)]
                found += [
                    Binary(sign, Ref(tensor.name, axis), int(end))
                    for sign, end in ends
                    if math.isfinite(end) and (sign, end) != (">=", 0)
                ]
        return found + self.conditions

    def solve(self) -> tuple[dict[Ref, Expression], list[Binary]]:
        """The extents that follow from others, and the conditions that this does not use up."""
        order = {tensor.name: i for i, tensor in enumerate(self.inputs + self.weights)}
        optional = {tensor.name for tensor in self.inputs + self.weights if tensor.optional}
        solved: dict[Ref, Expression] = {}
        rest = []
        for condition in self.limits():
            a, b = substitute(condition.a, solved), substitute(condition.b, solved)
            # A tensor that may be absent settles nothing for the others, nor restricts them.
            absent = {ref.name for ref in refs(condition)} & optional
            options = [
                (ref, other)
                for ref, other in ((a, b), (b, a))
                if condition.sign == "=="
                and isinstance(ref, Ref)
                and ref.name in order
                and absent <= {ref.name}
                and ref not in refs(other)
            ]
            if options:
                ref, other = max(options, key=lambda pair: (order[pair[0].name], pair[0].axis))
                then = {r: substitute(e, {ref: other}) for r, e in solved.items()} | {ref: other}
                if all(len(list(refs(e))) <= _MOST_REFS for e in then.values()):
                    solved = then
                    continue
            if condition.sign != "==" or a != b:
                rest.append(condition)
        return solved, rest


def precision(types: Iterable[str | None]) -> str:
    """Which of a file's tolerances serves tensors of these types."""
    present = set(types)
    return next((kind for kind in ("bfloat16", "float16") if kind in present), "")
