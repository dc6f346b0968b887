"""The JSON from which msopgen makes a project."""

from __future__ import annotations

import json
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from opweld.formats.cpp import shortest
from opweld.formats.description import MOST_ATTRIBUTES, Attribute, Description, Tensor
from opweld.formats.documents import Entry, read_json
from opweld.schema import AttributeInfo, Kind, Schema, TensorInfo, Variant

_INTEGERS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
_TYPES = {"float32": "float", "float16": "float16", "bfloat16": "bfloat16", "float64": "double"}
_TYPES |= {name: name for name in (*_INTEGERS, "bool")}
_SPELLINGS = {theirs: ours for ours, theirs in _TYPES.items()} | {ours: ours for ours in _TYPES}
_SPELLINGS |= {"fp32": "float32", "fp16": "float16", "half": "float16", "bf16": "bfloat16"}
_KINDS: dict[str, Kind] = {
    "int": "int",
    "float": "float",
    "bool": "bool",
    "string": "string",
    "str": "string",
    "list_int": "ints",
    "list_float": "floats",
}


def write(schema: Schema, variants: Sequence[Variant]) -> str:
    def tensors(infos: Sequence[TensorInfo], side: str) -> list[dict[str, Any]]:
        return [
            {
                "name": info.name,
                "param_type": "optional" if info.optional else "required",
                "format": ["ND"] * len(variants),
                "type": [_TYPES[getattr(variant, side)[i]] for variant in variants],
            }
            for i, info in enumerate(infos)
        ]

    operator = {
        "op": schema.name,
        "language": "cpp",
        "input_desc": tensors(schema.inputs, "inputs"),
        "output_desc": tensors(schema.outputs, "outputs"),
        "attr": [_write_attribute(attribute) for attribute in schema.attributes],
    }
    # JSON has no infinity, which a default may be, so it becomes a string.
    return json.dumps(json.loads(json.dumps([operator]), parse_constant=str), indent=2) + "\n"


def _write_attribute(info: AttributeInfo) -> dict[str, Any]:
    kind = next((theirs for theirs, ours in _KINDS.items() if ours == info.kind), "string")
    if info.default is None:
        return {"name": info.name, "param_type": "required", "type": kind}
    default = info.default
    if info.kind.startswith("float"):
        default = shortest(default) if info.kind == "float" else list(map(shortest, default))
    return {"name": info.name, "param_type": "optional", "type": kind, "default_value": default}


def read(path: Path, name: str | None = None) -> Description:
    root = read_json(path)
    operators = [root] if isinstance(root.value, dict) else list(root)
    names = [operator["op"].name() for operator in operators]
    chosen = [op for op, own in zip(operators, names, strict=True) if name in (None, own)]
    if len(chosen) != 1:
        raise root.fault(f"choose one operator with --op; it has {', '.join(names) or 'none'}")
    entry = chosen[0]
    made = Description(entry["op"].name())
    made.notes += entry.unknown_keys(("op", "language", "input_desc", "output_desc", "attr"))
    inputs, outputs = list(entry["input_desc"]), list(entry["output_desc"])
    made.inputs = [_tensor(item, made) for item in inputs]
    made.outputs = [_tensor(item, made) for item in outputs]
    made.notes += [
        f"The output '{output.name}' is optional, and a definition's never are."
        for output in made.outputs
        if output.optional
    ]
    made.attributes = [_attribute(item, made) for item in entry["attr"]]
    if len(made.attributes) > MOST_ATTRIBUTES:
        raise entry["attr"].fault(f"there may be up to {MOST_ATTRIBUTES}")
    _combinations([item for item in inputs + outputs if item["type"]], made)
    return made


def _is_optional(entry: Entry) -> bool:
    given = entry["param_type"]
    if not given:
        return False
    return replace(given, value=given.text().lower()).one_of(("required", "optional")) == "optional"


def _tensor(entry: Entry, made: Description) -> Tensor:
    made.notes += entry.unknown_keys(("name", "param_type", "format", "type"))
    if others := sorted({item.text().strip().upper() for item in entry["format"].split()} - {"ND"}):
        text = f"tensors are dense and row-major, so {others!a} is not kept"
        made.notes.append(entry["format"].says(text))
    return Tensor(entry["name"].name(), optional=_is_optional(entry))


def _combinations(tensors: list[Entry], made: Description) -> None:
    """Entry i of every tensor's list makes combination i. A single type serves them all."""
    columns = {item["name"].name(): item["type"].split() for item in tensors}
    count = max(map(len, columns.values()), default=0)
    for item in tensors:
        if (own := len(item["type"].split())) not in (1, count):
            raise item["type"].fault(f"it has {own} types, and another tensor has {count}")
    refusal = None
    for i in range(count):
        row = {name: column[i % len(column)] for name, column in columns.items()}
        words = {name: e.text().lower().removeprefix("dt_") for name, e in row.items()}
        if odd := [row[name] for name, word in words.items() if word not in _SPELLINGS]:
            refusal = odd[0].expected(f"one of {', '.join(_TYPES.values())}")
            text = f"opweld has no {odd[0].value!a}, so this combination is left out"
            made.notes.append(odd[0].says(text))
        else:
            made.combinations.append({name: _SPELLINGS[word] for name, word in words.items()})
    if refusal and not made.combinations:
        raise refusal


def _attribute(entry: Entry, made: Description) -> Attribute:
    made.notes += entry.unknown_keys(("name", "param_type", "type", "default_value"))
    spelled = entry["type"].text().lower().replace("_", "").replace("list", "list_")
    kind = _KINDS[replace(entry["type"], value=spelled).one_of(_KINDS)]
    attribute = Attribute(entry["name"].name(), kind, required=not _is_optional(entry))
    default = entry["default_value"]
    if attribute.required or default.value is None or (default.value == "" and kind != "string"):
        return attribute
    if kind == "string":
        attribute.default = default.text()
    elif kind == "bool":
        word = replace(default, value=str(default.value).lower()).one_of(
            ("true", "false", "1", "0")
        )
        attribute.default = word in ("true", "1")
    else:
        number = Entry.real if attribute.is_real else Entry.whole
        if attribute.is_list and isinstance(default.value, str):
            default = replace(default, value=default.value.strip("[]{} "))
        attribute.default = (
            tuple(map(number, default.split())) if attribute.is_list else number(default)
        )
    return attribute
