"""Shape and type inference as C++."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from opweld.formats import cpp
from opweld.formats.rules import Forms, Ranks, Rule, Values
from opweld.schema import AttributeInfo, Schema, Variant
from opweld.tape import Opcode

_TYPES = {"float32": "FLOAT", "bfloat16": "BF16", "float64": "DOUBLE"}
_INT64 = 2**63 - 1


def ge_type(name: str) -> str:
    return f"ge::DT_{_TYPES.get(name, name.upper())}"


def write_inference(schema: Schema, variants: Sequence[Variant], forms: Forms) -> str:
    numbers: dict[Rule, int] = {}
    choices = []
    for key, rules in forms.rules.items():
        tests = list(_guards(schema, forms, key))
        indent = "  " * (1 + bool(tests))
        lines = [
            f"{indent}if (call.HasRanks({cpp.literal(ranks)})) "
            f"return Rule{numbers.setdefault(rule, len(numbers))}(call);"
            for ranks, rule in rules.items()
        ]
        choices += [f"  if ({' && '.join(tests)}) {{", *lines, "  }"] if tests else lines
    rank_sets = {ranks for rules in forms.rules.values() for ranks in rules}
    inputs = [
        cpp.braces([cpp.literal(info.optional), str(_only_rank(rank_sets, i))])
        for i, info in enumerate(schema.inputs)
    ]
    rows = [cpp.braces(map(ge_type, variant.inputs + variant.outputs)) for variant in variants]
    return cpp.template(
        "ascend/infershape.cpp",
        Name=schema.name,
        stem=schema.snake_name,
        inputs=cpp.braces(inputs),
        output_count=len(schema.outputs),
        rules="\n".join(_function(schema, rule, number) for rule, number in numbers.items()),
        choices="\n".join(choices),
        variants=",\n".join(f"      {row}" for row in rows),
    )


def _only_rank(rank_sets: set[Ranks], index: int) -> int:
    ranks = {ranks[index] for ranks in rank_sets} - {-1}
    return ranks.pop() if len(ranks) == 1 else -1


def _guards(schema: Schema, forms: Forms, key: Values) -> Iterator[str]:
    for position, (index, value) in enumerate(
        zip(forms.by_value + forms.by_length, key, strict=True)
    ):
        kind = schema.attributes[index].kind
        element = {"int": "int64_t", "enum": "string"}.get(
            kind.removesuffix("s"), kind.removesuffix("s")
        )
        given = cpp.literal(value, element == "float")
        if position >= len(forms.by_value):
            yield f"call.HasLength<{element}>({index}, {value})"
        elif element == "string":
            yield f"call.HasText({index}, {given})"
        else:
            test = "HasList" if isinstance(value, tuple) else "HasValue"
            yield f"call.{test}<{element}>({index}, {given})"


def _attribute(info: AttributeInfo, index: int, element: int) -> str:
    if info.kind == "bool":
        return f"call.Flag({index})"
    low = -_INT64 if info.min is None else max(int(info.min), -_INT64)
    high = _INT64 if info.max is None else min(int(info.max), _INT64)
    bounds = f"{low}, {high}".replace(str(_INT64), "INT64_MAX")
    place = f"Element({index}, {element}" if info.kind == "ints" else f"Int({index}"
    return f"call.{place}, {cpp.string(info.name)}, {bounds})"


def _function(schema: Schema, rule: Rule, number: int) -> str:
    lines = [f"ge::graphStatus Rule{number}(Call &call) {{"]
    for index, (opcode, a, b, value, message) in enumerate(rule.steps):
        if opcode >= Opcode.EXPECT:
            check = f"Expect(v{a}, v{b}" if opcode == Opcode.EXPECT else f"Require(v{a}"
            lines.append(f"  call.{check}, {cpp.string(message)});")
            continue
        if opcode == Opcode.CONSTANT:
            result = f"Known({cpp.literal(value)})"
        elif opcode == Opcode.DIMENSION:
            result = f"call.Extent({a}, {b})"
        elif opcode == Opcode.ATTRIBUTE:
            result = _attribute(schema.attributes[a], a, b)
        else:
            result = f"call.{opcode.name.title().replace('_', '')}(v{a}, v{b})"
        lines.append(f"  const Size v{index} = {result};")
    for index, output in enumerate(rule.outputs):
        lines.append(f"  call.SetOutput({index}, {cpp.braces(f'v{step}' for step in output)});")
    return "\n".join([*lines, "  return call.Status();", "}", ""])
