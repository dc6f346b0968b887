"""As much of a shape tape as a plugin's description can say: products, equations and bounds."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass, field, replace

from opweld.formats.description import Range
from opweld.formats.expressions import Binary, Expression, Ref, substitute
from opweld.schema import Schema
from opweld.tape import Opcode, Step

_SIGNS = {
    Opcode.SUM: "+",
    Opcode.SUB: "-",
    Opcode.PROD: "*",
    Opcode.FLOOR_DIV: "/",
    Opcode.EQUAL: "==",
    Opcode.LESS: "<",
}
_OPPOSITES = {"==": "!=", "!=": "==", "<": ">=", ">=": "<"}


@dataclass
class Said:
    values: list[Expression | None] = field(
        default_factory=list
    )  # of each step, if it is a product
    conditions: list[Binary] = field(default_factory=list)
    ranges: dict[Ref, Range] = field(default_factory=dict)
    lost: list[str] = field(default_factory=list)  # the messages of the other checks


def say(schema: Schema, steps: Collection[Step]) -> Said:
    said = Said()
    values: list[Expression | None] = []
    for opcode, a, b, value, message in steps:
        result: Expression | None = None
        if opcode == Opcode.CONSTANT:
            result = value
        elif opcode == Opcode.DIMENSION:
            result = Ref(schema.inputs[a].name, b)
        elif opcode == Opcode.ATTRIBUTE:
            info = schema.attributes[a]
            result = None if info.kind == "ints" else Ref(info.name, 0)
        elif opcode >= Opcode.EXPECT:
            check = values[a] if opcode == Opcode.REQUIRE else _apply("==", values[a], values[b])
            said.lost += [message for part in _conjuncts(check) if not _keep(part, said)]
        elif opcode in _SIGNS:
            result = _apply(_SIGNS[opcode], values[a], values[b])
        values.append(result)
    said.values = [value if _is_product(value) else None for value in values]
    return said


def _apply(sign: str, a: Expression | None, b: Expression | None) -> Expression | None:
    """Undoes how the tape spells `not` and `%`."""
    if a is None or b is None:
        return None
    if sign == "==" and b == 0 and isinstance(a, Binary) and a.sign in _OPPOSITES:
        return replace(a, sign=_OPPOSITES[a.sign])
    if sign == "-" and isinstance(b, Binary):
        if a == 1 and b.sign in _OPPOSITES:
            return replace(b, sign=_OPPOSITES[b.sign])
        for quotient, divisor in ((b.a, b.b), (b.b, b.a)):
            if b.sign == "*" and quotient == Binary("/", a, divisor):
                return Binary("%", a, divisor)
    return substitute(Binary(sign, a, b), {})


def _conjuncts(check: Expression | None) -> list[Expression | None]:
    if isinstance(check, Binary) and check.sign == "*":
        return _conjuncts(check.a) + _conjuncts(check.b)
    if isinstance(check, Binary) and (check.sign, check.b) == ("!=", 0):
        return _conjuncts(check.a)
    return [check]


def _is_product(value: Expression | None) -> bool:
    if isinstance(value, Binary):
        return value.sign == "*" and _is_product(value.a) and _is_product(value.b)
    return isinstance(value, Ref) or (isinstance(value, int) and value >= 0)


def _keep(check: Expression | None, said: Said) -> bool:
    if not isinstance(check, Binary):
        return isinstance(check, int) and check != 0
    sign, a, b = check.sign, check.a, check.b
    if sign == "==" and b == 0 and isinstance(a, Binary) and a.sign == "%":
        b, a = a.b, a.a
    if sign == "==" and _is_product(a) and _is_product(b):
        said.conditions += [check] * (check not in said.conditions)
        return True
    if sign in ("<", ">=") and isinstance(a, Ref) and isinstance(b, int):
        ref, new = a, Range(high=b - 1) if sign == "<" else Range(b)
    elif sign in ("<", ">=") and isinstance(a, int) and isinstance(b, Ref):
        ref, new = b, Range(a + 1) if sign == "<" else Range(high=a)
    else:
        return False
    said.ranges[ref] = said.ranges.get(ref, new) & new
    return True
