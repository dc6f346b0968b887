"""The expressions and bounds of a plugin's description."""

from __future__ import annotations

import ast
import math
import re
from collections.abc import Mapping

from opweld.formats.cpp import shortest
from opweld.formats.description import Range, beside
from opweld.formats.documents import Entry
from opweld.formats.expressions import Binary, Expression, Ref, multiple_of, refs, show

TYPES = ("float32", "float16", "bfloat16", "int8", "int32", "int64")
TOLERANCE_KEYS = {
    "": ("abs_tol", "rel_tol"),
    "float16": ("fp16_atol", "fp16_rtol"),
    "bfloat16": ("bf16_atol", "bf16_rtol"),
}

_LONGEST = 200
_SIGNS = {ast.Add: "+", ast.Sub: "-", ast.Mult: "*", ast.Div: "/", ast.FloorDiv: "/", ast.Mod: "%"}
_INFINITIES = {"pinf": math.inf, "ninf": -math.inf}
_SOME = Ref("", 0)  # an undeclared name: "for some integer"


def read_expression(entry: Entry, ranks: Mapping[str, int]) -> Expression:
    """`ranks` has every name that may be used, with how many axes it has."""
    return _parse(entry, entry.text(), ranks, has_bare_names=False)


def read_condition(entry: Entry, ranks: Mapping[str, int], has_bare_names: bool) -> Binary:
    parts = re.split(r"(==|!=|<=|>=|<|>|\bMULTIPLE_OF\b)", entry.text())
    if len(parts) != 3:
        raise entry.expected("a condition like 'a_0 == b_1' or 'a_0 MULTIPLE_OF b_0'")
    a, b = (_parse(entry, part, ranks, has_bare_names) for part in parts[::2])
    unknowns = [*refs(a), *refs(b)].count(_SOME)
    if unknowns == 0:
        return multiple_of(a, b) if parts[1] == "MULTIPLE_OF" else Binary(parts[1], a, b)
    for product, whole in ((a, b), (b, a)) if unknowns == 1 and parts[1] == "==" else ():
        if isinstance(product, Binary) and product.sign == "*" and _SOME in (product.a, product.b):
            return multiple_of(whole, product.b if product.a == _SOME else product.a)
    raise entry.expected("declared attributes, or one unknown factor as in 'a * k == b'")


def _parse(entry: Entry, text: str, ranks: Mapping[str, int], has_bare_names: bool) -> Expression:
    def reference(word: str) -> Ref:
        name, _, axis = word.rpartition("_")
        if has_bare_names and word in ranks:
            return Ref(word, 0)
        if name in ranks and axis.isdigit():
            if int(axis) >= ranks[name]:
                raise entry.fault(f"{word}: '{name}' has no dimension {axis}")
            return Ref(name, int(axis))
        if has_bare_names and len(word) == 1:
            return _SOME
        raise entry.fault(f"{word!r} is no dimension of an input, and no integer attribute")

    def convert(node: ast.expr) -> Expression:
        if isinstance(node, ast.Name):
            return reference(node.id[1:])
        if isinstance(node, ast.Constant) and type(node.value) is int and node.value < 2**62:
            return node.value
        if isinstance(node, ast.BinOp) and type(node.op) in _SIGNS:
            return Binary(_SIGNS[type(node.op)], convert(node.left), convert(node.right))
        raise SyntaxError

    try:
        if len(text) > _LONGEST or not re.fullmatch(r"[\w\s+*/%()-]*", text, re.ASCII):
            raise SyntaxError
        # Parsed, never run. The prefix keeps a name from being one of Python's keywords.
        source = re.sub(r"\b(?=[A-Za-z_])", "_", " ".join(text.split()))
        return convert(ast.parse(source, mode="eval").body)
    except (SyntaxError, MemoryError):
        raise entry.expected(
            f"arithmetic on names like x_0, in up to {_LONGEST} characters"
        ) from None


def write_condition(condition: Binary) -> str:
    if isinstance(condition.a, Binary) and condition.a.sign == "%":
        return f"{show(condition.a.a)} MULTIPLE_OF {show(condition.a.b)}"
    return show(condition)


def read_ranges(entry: Entry, is_real: bool = False) -> list[Range]:
    def bound(part: Entry, inwards: int) -> float:
        word = part.text().removeprefix("=").strip()
        number = _INFINITIES.get(word) or Entry(word, part.file, part.key).real()
        if math.isfinite(number) and not is_real and abs(number) > 2**62:
            raise part.expected("a bound below 2^62, or pinf")
        is_exact = part.text().startswith("=") and (
            is_real or math.isinf(number) or number % 1 == 0
        )
        if not is_exact:
            return beside(number, inwards, is_real)
        return number if is_real or math.isinf(number) else int(number)

    for name, other in entry.items():
        if name not in ("min", "max"):
            raise other.fault("expected only min and max")
    lows = [bound(part, 1) for part in entry["min"].split()] or [-math.inf]
    highs = [bound(part, -1) for part in entry["max"].split()] or [math.inf]
    count = max(len(lows), len(highs))
    if min(len(lows), len(highs)) not in (1, count):
        raise entry.fault(f"min has {len(lows)} bounds, and max has {len(highs)}")
    ranges = [Range(lows[i % len(lows)], highs[i % len(highs)]) for i in range(count)]
    if any(r.low > r.high or r.low == math.inf or r.high == -math.inf for r in ranges):
        raise entry.fault("no value lies between min and max")
    return ranges


def write_ranges(ranges: list[Range]) -> dict[str, str]:
    def bound(number: float, inwards: int) -> str:
        if math.isinf(number):
            return "=pinf" if number > 0 else "=ninf"
        if number == beside(0, inwards, is_real=True):
            return "0"
        return f"={int(number) if number % 1 == 0 else shortest(number)}"

    return {
        "min": ", ".join(bound(r.low, 1) for r in ranges),
        "max": ", ".join(bound(r.high, -1) for r in ranges),
    }
