"""The files of an Ascend operator."""

from __future__ import annotations

import json
import math
import re
from collections.abc import Sequence
from typing import Any

import numpy as np

import opweld
from opweld.check.engines import Array
from opweld.check.sample import Sample
from opweld.formats import cpp, samples
from opweld.formats.ascend import msopgen
from opweld.formats.ascend.inference import ge_type, write_inference
from opweld.formats.folder import Generated
from opweld.formats.rules import Forms, find_forms
from opweld.schema import AttributeInfo, Schema, TensorInfo, Variant
from opweld.tape import Opcode

SOCS = ("ascend910b", "ascend910_93", "ascend950")

_SETTERS = {"enum": "String", "ints": "ListInt", "floats": "ListFloat"}


def export(
    operator: opweld.Operator,
    variants: Sequence[Variant],
    cases: Sequence[str] = (),
    socs: Sequence[str] = SOCS,
) -> Generated:
    schema, made = operator.schema, Generated()
    for soc in socs:
        if not re.fullmatch(r"[a-z][a-z0-9_-]*", soc):
            raise opweld.Error(f"a chip is named like {SOCS[0]}, got {soc!r}")
    drawn = samples.draw_samples(operator, variants, cases)
    forms = find_forms(operator, [samples.attributes_of(sample) for sample in drawn])
    made.notes += _notes(schema, forms)

    stem, names = (
        schema.snake_name,
        cpp.Names(("workspace", "tiling", "AscendC", schema.snake_name)),
    )
    tensors = "".join(f"GM_ADDR {names.new(t.name)}, " for t in schema.inputs + schema.outputs)
    made.files |= {
        f"{stem}.json": msopgen.write(schema, variants),
        f"op_host/{stem}_def.cpp": _definition(schema, variants, socs),
        f"op_host/{stem}_infershape.cpp": write_inference(schema, variants, forms),
        f"op_host/{stem}_infershape.h": cpp.template("ascend/infershape.h"),
        f"op_host/{stem}_tiling.cpp": cpp.template(
            "ascend/tiling.cpp", Name=schema.name, stem=stem
        ),
        f"op_kernel/{stem}.cpp": cpp.template("ascend/kernel.cpp", stem=stem, tensors=tensors),
    }
    index = [
        _golden(sample, f"case{number}", made)
        for number, sample in enumerate(samples.with_results(drawn, made.notes), 1)
    ]
    made.files[f"golden/{stem}/cases.json"] = json.dumps(index, indent=2) + "\n"
    return made


def _notes(schema: Schema, forms: Forms) -> list[str]:
    notes = []
    for position, index in enumerate(forms.by_value):
        info = schema.attributes[index]
        values = sorted({key[position] for key in forms.rules})
        span = math.inf if info.min is None or info.max is None else info.max - info.min
        if info.kind in ("bool", "enum") or (info.kind == "int" and len(values) > span):
            continue
        notes.append(
            f"`infer` reads '{info.name}' as a plain value, so shape inference takes only "
            f"{', '.join(map(ascii, values))} and refuses the rest. Add values with --case."
        )
    read = {
        s.a
        for rules in forms.rules.values()
        for r in rules.values()
        for s in r.steps
        if s.opcode == Opcode.ATTRIBUTE
    }
    if unchecked := [
        info.name
        for i, info in enumerate(schema.attributes)
        if (info.choices or (info.min, info.max) != (None, None))
        and i not in {*read, *forms.by_value}
    ]:
        notes.append(
            f"An OpDef has no ranges or choices. Check {', '.join(unchecked)} in the tiling."
        )
    notes += [
        f"'{info.name}' has room for the most rows, and '{schema.outputs[info.count].name}' says "
        "how many are filled. The golden data holds only those."
        for info in schema.outputs
        if info.count is not None
    ]
    return notes


def _definition(schema: Schema, variants: Sequence[Variant], socs: Sequence[str]) -> str:
    formats = cpp.braces(["ge::FORMAT_ND"] * len(variants))

    def tensor(side: str, index: int, info: TensorInfo) -> str:
        types = cpp.braces(
            ge_type(getattr(variant, f"{side.lower()}s")[index]) for variant in variants
        )
        calls = [
            f"this->{side}({cpp.string(info.name)})",
            f"ParamType({'OPTIONAL' if info.optional else 'REQUIRED'})",
            f"DataType({types})",
            f"Format({formats})",
            f"UnknownShapeFormat({formats});",
        ]
        return "\n        .".join(calls)

    lines = [tensor("Input", i, info) for i, info in enumerate(schema.inputs)]
    lines += [tensor("Output", i, info) for i, info in enumerate(schema.outputs)]
    lines += map(_attribute, schema.attributes)
    for number, soc in enumerate(dict.fromkeys(socs)):
        if not soc.startswith("ascend950"):
            lines.append(f"this->AICore().AddConfig({cpp.string(soc)});")
            continue
        flags = [
            f"Dynamic{what}Flag(true)" for what in ("CompileStatic", "RankSupport", "ShapeSupport")
        ]
        file = f'ExtendCfgInfo("opFile.value", {cpp.string(schema.snake_name)});'
        lines += [
            f"OpAICoreConfig config{number};",
            "\n        .".join([f"config{number}", *flags, file]),
            f"this->AICore().AddConfig({cpp.string(soc)}, config{number});",
        ]
    return cpp.template(
        "ascend/def.cpp",
        Name=schema.name,
        summary=cpp.comment(schema.summary or schema.name),
        body="\n".join(f"    {line}" for line in lines),
    )


def _attribute(info: AttributeInfo) -> str:
    setter, start = (
        _SETTERS.get(info.kind, info.kind.title()),
        f"this->Attr({cpp.string(info.name)})",
    )
    if info.default is None:
        return f"{start}.AttrType(REQUIRED).{setter}();"
    default = cpp.literal(info.default, info.kind.startswith("float"))
    return f"{start}.AttrType(OPTIONAL).{setter}({default});"


def _golden(sample: Sample, label: str, made: Generated) -> dict[str, Any]:
    """Adds one file of raw bytes for each tensor, and returns their index."""
    schema = sample.oracle.operator.schema

    def stored(info: TensorInfo, array: Array) -> dict[str, Any]:
        file = f"{label}/{info.name}.bin"
        made.files[f"golden/{schema.snake_name}/{file}"] = array.tobytes()
        return {"name": info.name, "type": array.dtype.name, "shape": array.shape, "file": file}

    results = samples.results(sample)
    outputs = [
        stored(info, result)
        | dict(zip(("atol", "rtol"), samples.tolerance_of(sample, i), strict=True))
        for i, (info, result) in enumerate(zip(schema.results, results, strict=True))
    ]
    rows = {
        i.count: len(r) for i, r in zip(schema.results, results, strict=True) if i.count is not None
    }
    outputs += [stored(schema.outputs[i], np.array(rows[i], np.int64)) for i in sorted(rows)]
    given = zip(schema.inputs, sample.inputs, strict=True)
    return {
        "case": sample.case.text(schema),
        "attributes": samples.attributes_of(sample),
        "inputs": [stored(info, array) for info, array in given if array is not None],
        "outputs": outputs,
    }
