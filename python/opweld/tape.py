"""Runs an operator's shape rule over an engine's symbolic sizes."""

from __future__ import annotations

import enum
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from opweld._native._core import Error, Instance


class Opcode(enum.IntEnum):
    """OpweldOpcode in abi.h."""

    CONSTANT = 0
    DIMENSION = 1
    ATTRIBUTE = 2
    SUM = 3
    PROD = 4
    MAX = 5
    MIN = 6
    SUB = 7
    EQUAL = 8
    LESS = 9
    FLOOR_DIV = 10
    CEIL_DIV = 11
    BROADCAST = 12
    EXPECT = 13
    REQUIRE = 14


class Step(NamedTuple):
    opcode: Opcode
    a: int
    b: int
    value: int
    message: str


class Arithmetic:
    """The operations of the tape on plain integers. An engine overrides what its symbols lack."""

    def maximum(self, a: Any, b: Any) -> Any:
        return max(a, b)

    def minimum(self, a: Any, b: Any) -> Any:
        return min(a, b)

    def equal(self, a: Any, b: Any) -> Any:
        return int(a == b)

    def less(self, a: Any, b: Any) -> Any:
        return int(a < b)

    def broadcast(self, a: Any, b: Any) -> Any:
        return b if a == 1 else a

    def may_equal(self, a: Any, b: Any) -> bool:
        """False if a check that a equals b must fail. Kernels check again when they run."""
        return bool(a == b)

    def may_hold(self, condition: Any) -> bool:
        return bool(condition != 0)


@dataclass(frozen=True)
class Tape:
    """The shape rule for one set of input ranks."""

    steps: tuple[Step, ...]
    outputs: tuple[tuple[int, ...], ...]  # each extent is a step; counted rows are the bound
    leading_inputs: tuple[int, ...]  # the rank of each tensor's leading "...", or -1
    leading_outputs: tuple[int, ...]

    @classmethod
    def trace(cls, instance: Instance, shapes: Sequence[Sequence[Any] | None]) -> Tape:
        fields = instance.trace([-1 if shape is None else len(shape) for shape in shapes])
        steps = tuple(Step(Opcode(opcode), *rest) for opcode, *rest in fields["steps"])
        return cls(**{**fields, "steps": steps})

    def evaluate(
        self, name: str, shapes: Sequence[Any], arithmetic: Arithmetic
    ) -> list[tuple[Any, ...]]:
        """The shape of every output. `name` is the operator's, for messages."""
        binary: dict[Opcode, Callable[[Any, Any], Any]] = {
            Opcode.SUM: operator.add,
            Opcode.PROD: operator.mul,
            Opcode.SUB: operator.sub,
            Opcode.FLOOR_DIV: operator.floordiv,
            Opcode.CEIL_DIV: lambda a, b: -(-a // b),
            Opcode.MAX: arithmetic.maximum,
            Opcode.MIN: arithmetic.minimum,
            Opcode.EQUAL: arithmetic.equal,
            Opcode.LESS: arithmetic.less,
            Opcode.BROADCAST: arithmetic.broadcast,
        }

        def refusal(message: str) -> Error:
            given = ", ".join(str(list(shape)) for shape in shapes if shape is not None)
            return Error(f"{name}: {message} (the inputs are {given})")

        values: list[Any] = []
        for opcode, a, b, value, message in self.steps:
            if opcode == Opcode.EXPECT and not arithmetic.may_equal(values[a], values[b]):
                raise refusal(f"{message}: expected {values[b]}, got {values[a]}")
            if opcode == Opcode.REQUIRE and not arithmetic.may_hold(values[a]):
                raise refusal(message)
            if opcode in binary:
                try:
                    values.append(binary[opcode](values[a], values[b]))
                except ZeroDivisionError:
                    raise refusal("the shape rule divides by 0") from None
            else:
                values.append(shapes[a][b] if opcode == Opcode.DIMENSION else value)
        results = [tuple(values[step] for step in output) for output in self.outputs]
        for shape in results:
            if any(isinstance(extent, int) and extent < 0 for extent in shape):
                raise refusal(f"an output's extents must not be negative, got {list(shape)}")
        return results
