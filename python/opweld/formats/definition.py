"""Writes the definition that a description stands for."""

from __future__ import annotations

import math
import re
from collections import Counter
from dataclasses import replace

from opweld import Error
from opweld.formats import cpp
from opweld.formats.description import MOST_TENSORS, Attribute, Description, Range, Tensor, hull
from opweld.formats.expressions import Expression, Ref, refs, show, substitute
from opweld.formats.folder import Generated

_TYPES = {"float32": "float", "float64": "double", "float16": "opweld::f16", "bool": "bool"}
_TYPES |= {"bfloat16": "opweld::bf16"}
_KINDS = {"ints": "opweld::Ints", "floats": "opweld::Floats", "string": "std::string_view"}
_KINDS |= {"int": "int64_t", "float": "float", "bool": "bool"}
_MEMBERS = ("about", "reference", "infer", "setup", "validate", "make_valid")
_LONGEST_STRING = 1024
_LONGEST_NAME = 100


def write_definition(description: Description, domain: str | None = None) -> Generated:
    writer = _Writer(description)
    stem = re.sub(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])", "_", writer.struct).lower()
    header = writer.header(domain or stem)
    return Generated(
        {f"{stem}.hpp": header, f"{stem}.cpp": f'#include "{stem}.hpp"\n'}, writer.notes
    )


def _struct_name(name: str) -> str:
    words = re.findall("[A-Za-z0-9]+", name)
    joined = "".join(w.capitalize() if w.isupper() else w[0].upper() + w[1:] for w in words)
    # One in capitals could be a macro's or a type parameter's.
    return (joined if joined[:1].isalpha() and not joined.isupper() else f"Op{joined}")[
        :_LONGEST_NAME
    ]


def _type(name: str) -> str:
    return _TYPES.get(name, f"{name}_t")


def _options(**given: str | None) -> list[str]:
    said = [f".{key} = {value}" for key, value in given.items() if value]
    return [cpp.braces(said)] if said else []


class _Writer:
    def __init__(self, given: Description) -> None:
        self.notes = list(given.notes)
        self.struct = _struct_name(given.name)
        names = [m.name for m in given.inputs + given.weights + given.outputs] + [
            attribute.name for attribute in given.attributes
        ]
        for name, count in Counter(names).items():
            if count > 1:
                raise Error(f"{self.struct}: the name '{name}' is used twice")
        self.words = cpp.Names(names)  # what shape strings call things
        self.said = said = replace(
            given,
            inputs=given.inputs or [self._stand_in("input")],
            outputs=given.outputs or [self._stand_in("output")],
        )
        if max(len(said.inputs + said.weights), len(said.outputs)) > MOST_TENSORS:
            raise Error(
                f"{self.struct}: there may be up to {MOST_TENSORS} inputs and as many outputs"
            )
        self.types, self.parameters = self._types()
        self.members = cpp.Names([*_MEMBERS, self.struct, *self.parameters.values()])
        self.solved, self.conditions = said.solve()
        self.spellings = {
            Ref(a.name, 0): f"len({a.name})" if a.is_list else a.name for a in said.attributes
        }

    def header(self, domain: str) -> str:
        said = self.said
        lines = [self._input(tensor) for tensor in said.inputs + said.weights]
        tolerances = self._tolerances()
        lines += [self._output(tensor, tolerances) for tensor in said.outputs]
        for attribute in said.attributes:
            lines += self._attribute(attribute)
        lines += self._requirements()
        functions = ""
        if unshaped := ", ".join(f"'{t.name}'" for t in said.outputs if t.shape is None):
            self.notes.append(
                f"The file gives no shape for {unshaped}. Calls fail until it has one."
            )
            message = cpp.string(
                f"the shape of {unshaped} is not written yet: give it a shape string"
            )
            body = f"    throw opweld::Error({message});"
            functions = f"  void infer(opweld::Shapes&) const {{\n{body}\n  }}\n"
        rows = [", ".join(map(_type, row)) for row in zip(*self.parameters, strict=True)]
        rows = [f"opweld::Types<{row}>" if len(self.parameters) > 1 else row for row in rows]
        gaps = "".join(cpp.comment(f"- {note}", hang="  ") + "\n" for note in self.notes)
        return cpp.template(
            "imported.hpp",
            gaps=gaps and f"//\n// To settle:\n{gaps}",
            parameters=", ".join(f"class {name}" for name in self.parameters.values()),
            Name=self.struct,
            version=said.version or 1,
            model_name=cpp.string(said.name),
            members="\n".join(f"  {line}" for line in lines),
            functions=functions,
            domain=cpp.string(domain),
            variants=", ".join(rows),
        )

    def _stand_in(self, what: str) -> Tensor:
        name = self.words.new(what)
        self.notes.append(f"The file names no {what}s. One, '{name}', stands in.")
        return Tensor(name)

    def _types(self) -> tuple[dict[str, str], dict[tuple[str, ...], str]]:
        """Each tensor's C++ type, and the name of each column of types that is a parameter."""
        said = self.said
        rows: dict[tuple[str | None, ...], dict[str, str]] = {}
        for row in said.combinations or [{}]:
            if rows.setdefault(tuple(row.get(t.name) for t in said.inputs), row) != row:
                listed = ", ".join(f"{name} {kind}" for name, kind in row.items())
                self.notes.append(f"The inputs' types select a variant, so {listed} is left out.")
        columns: dict[str, tuple[str, ...]] = {}
        for tensor in said.inputs + said.outputs:
            stated = [row.get(tensor.name) for row in rows.values()]
            kinds = [kind for kind in stated if kind] or ["float32"]
            # What stands in agrees with whatever is stated.
            options = [*columns.values(), tuple(kind or kinds[0] for kind in stated)]
            columns[tensor.name] = column = next(
                o for o in options if all(s in (None, k) for s, k in zip(stated, o, strict=True))
            )
            if unsaid := dict.fromkeys(k for s, k in zip(stated, column, strict=True) if not s):
                self.notes.append(
                    f"The file does not give the type of '{tensor.name}' in every case. "
                    f"What stands in is {', '.join(unsaid)}."
                )
        # Rows that left different inputs out may have become the same.
        keys = list(zip(*(columns[t.name] for t in said.inputs), strict=True))
        kept = [keys.index(key) for key in dict.fromkeys(keys)]
        columns = {name: tuple(column[i] for i in kept) for name, column in columns.items()}
        varying = [c for i, c in enumerate(columns.values()) if i == 0 or len(set(c)) > 1]
        parameters = {c: f"T{i or ''}" for i, c in enumerate(dict.fromkeys(varying))}
        return {n: parameters.get(c, _type(c[0])) for n, c in columns.items()}, parameters

    def _spell(self, ref: Ref) -> str:
        if ref not in self.spellings:
            self.spellings[ref] = self.words.new(str(ref))
        return self.spellings[ref]

    def _show(self, expression: Expression) -> str:
        return show(substitute(expression, self.solved), self._spell)

    def _string(self, text: str) -> str:
        if len(text) > _LONGEST_STRING:
            raise Error(f"{self.struct}: a shape or condition is over {_LONGEST_STRING} characters")
        return cpp.string(text)

    def _member(self, kind: str, name: str, *arguments: str) -> str:
        listed = cpp.braces([cpp.string(name), *arguments])
        return f"opweld::{kind} {self.members.new(name)}{listed};"

    def _input(self, tensor: Tensor) -> str:
        said, rank, group = self.said, tensor.rank, []
        if rank is None:
            self.notes.append(f"The file gives no rank for '{tensor.name}', so any is taken.")
            used = [*said.conditions, *(e for t in said.outputs for e in t.shape or [])]
            axes = [ref.axis for e in used for ref in refs(e) if ref.name == tensor.name]
            rank, group = max(axes, default=-1) + 1, [f"...{tensor.name}"]
        items = [self._show(Ref(tensor.name, axis)) for axis in range(rank)] + group
        low, high = self._bounds(tensor.values, is_real=True)
        return self._member(
            f"Weight<{_type(tensor.type)}>" if tensor.type else f"In<{self.types[tensor.name]}>",
            tensor.name,
            self._string(f"[{', '.join(items)}]"),
            *_options(optional="true" * tensor.optional, low=low, high=high),
        )

    def _tolerances(self) -> list[str]:
        found = [self.said.tolerance(row.values()) for row in self.said.combinations or [{}]]
        stated = {pair for pair in found if pair}
        if None in found:
            self.notes.append("The file lacks tolerances, so `opweld check` derives them.")
            return []
        if len(stated) > 1:
            self.notes.append(
                "The file's tolerances differ by type, and an output has one pair: the widest. "
                "`opweld check --spec` holds each type to its own."
            )
        atol, rtol = map(max, zip(*stated, strict=True))
        return _options(rtol=repr(rtol), atol=repr(atol))

    def _output(self, tensor: Tensor, tolerances: list[str]) -> str:
        kind = self.types[tensor.name]
        shape = "" if tensor.shape is None else f"[{', '.join(map(self._show, tensor.shape))}]"
        is_exact = "int" in kind or kind == "bool"
        options = [] if is_exact else tolerances
        return self._member(f"Out<{kind}>", tensor.name, self._string(shape), *options)

    def _bounds(self, values: Range, is_real: bool) -> list[str | None]:
        return [
            cpp.literal(end, is_real) if math.isfinite(end) else None
            for end in (values.low, values.high)
        ]

    def _attribute(self, attribute: Attribute) -> list[str]:
        name, choices = attribute.name, attribute.choices
        default = "opweld::required"
        if attribute.default is not None:
            default = cpp.literal(attribute.default, attribute.is_real)
        elif not attribute.required:
            self.notes.append(f"The file gives no default for '{name}', so it is required for now.")
        if attribute.kind == "string" and choices and all(re.fullmatch(r"\S+", c) for c in choices):
            kind, values = self.members.new(f"{_struct_name(name)}Choice"), cpp.Names()
            listed = ", ".join(values.new(_struct_name(choice)) for choice in choices)
            options = _options(choices=cpp.string(" ".join(choices)))
            return [
                f"enum class {kind} {{ {listed} }};",
                self._member(f"Attr<{kind}>", name, default, *options),
            ]

        ranges = attribute.ranges or [Range()]
        widest = hull(ranges)
        if choices and attribute.kind != "string":
            widest = Range(min(choices), max(choices))
        low, high = self._bounds(widest, attribute.is_real)
        member = self._member(
            f"Attr<{_KINDS[attribute.kind]}>", name, default, *_options(min=low, max=high)
        )

        conditions = _within(f"len({name})", attribute.length, Range(0)) * attribute.is_list
        has_gaps = bool(choices) and (
            attribute.kind[:3] != "int" or len(choices) <= widest.high - widest.low
        )
        if has_gaps and attribute.kind == "int":
            conditions.append(" || ".join(f"{name} == {choice}" for choice in choices))
        elif attribute.kind == "ints" and not has_gaps:
            conditions += [
                c for i, r in enumerate(ranges) for c in _within(f"{name}[{i}]", r, widest)
            ]
        elif has_gaps or len(set(ranges)) > 1:
            allowed = choices or [(r.low, r.high) for r in ranges]
            self.notes.append(f"Check in `setup` that '{name}' keeps to {allowed!a}.")
        return [member, *(self._require(f"{name}_rule", condition) for condition in conditions)]

    def _require(self, name: str, condition: str) -> str:
        return f"opweld::Require {self.members.new(name)}{{{self._string(condition)}}};"

    def _requirements(self) -> list[str]:
        optional = {t.name for t in self.said.inputs + self.said.weights if t.optional}
        texts = []
        for condition in self.conditions:
            left = substitute(condition, self.solved)
            if left == 0:
                raise Error(
                    f"{self.struct}: no shapes satisfy {show(condition)} and the other rules"
                )
            # The extents of an absent tensor are 0.
            absent = [f"{self._spell(r)} == 0" for r in refs(left) if r.name in optional]
            texts += [" || ".join([*absent, self._show(condition)])] * (left != 1)
        return [self._require(f"rule{i + 1}", text) for i, text in enumerate(dict.fromkeys(texts))]


def _within(what: str, values: Range, known: Range) -> list[str]:
    """The conditions by which `values` is narrower than `known`."""
    if values.low == values.high and values != known:
        return [f"{what} == {values.low}"]
    return [f"{what} >= {values.low}"] * (values.low > known.low) + [f"{what} <= {values.high}"] * (
        values.high < known.high
    )
