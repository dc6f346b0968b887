"""Arithmetic and conditions on extents and integer attributes."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

# By precedence, then by what they compute.
OPERATORS: dict[str, tuple[int, Callable[[int, int], int]]] = {
    "==": (0, operator.eq),
    "!=": (0, operator.ne),
    "<=": (0, operator.le),
    ">=": (0, operator.ge),
    "<": (0, operator.lt),
    ">": (0, operator.gt),
    "+": (1, operator.add),
    "-": (1, operator.sub),
    "*": (2, operator.mul),
    "/": (2, operator.floordiv),
    "%": (2, operator.mod),
}


class Ref(NamedTuple):
    """An extent of a tensor; at axis 0, also a scalar attribute's value and a list's length."""

    name: str
    axis: int

    def __str__(self) -> str:
        return f"{self.name}_{self.axis}"


@dataclass(frozen=True)
class Binary:
    sign: str
    a: Expression
    b: Expression


Expression = int | Ref | Binary


def multiple_of(a: Expression, b: Expression) -> Binary:
    return Binary("==", Binary("%", a, b), 0)


def refs(expression: Expression) -> Iterator[Ref]:
    if isinstance(expression, Ref):
        yield expression
    elif isinstance(expression, Binary):
        yield from refs(expression.a)
        yield from refs(expression.b)


def substitute(expression: Expression, known: Mapping[Ref, Any]) -> Expression:
    """A number if `known` settles it. A division by 0 is left as it is."""
    if not isinstance(expression, Binary):
        return known.get(expression, expression) if isinstance(expression, Ref) else expression
    a, b = substitute(expression.a, known), substitute(expression.b, known)
    if isinstance(a, int) and isinstance(b, int) and (b != 0 or expression.sign not in "/%"):
        return int(OPERATORS[expression.sign][1](a, b))
    return Binary(expression.sign, a, b)


def show(expression: Expression, spell: Callable[[Ref], str] = str, within: int = 0) -> str:
    if not isinstance(expression, Binary):
        return spell(expression) if isinstance(expression, Ref) else str(expression)
    level = OPERATORS[expression.sign][0]
    a, b = show(expression.a, spell, level), show(expression.b, spell, level + 1)
    return f"{a} {expression.sign} {b}" if level >= within else f"({a} {expression.sign} {b})"
