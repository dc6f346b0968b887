"""One way to call an operator, and its text: `...=[2,65] n=7 scale=2 x:float16 bias:none`."""

from __future__ import annotations

import ast
import contextlib
import json
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from opweld._native._core import Error
from opweld.schema import Schema

Size = int | tuple[int, ...]  # a name's extent, or a group's
Slot = tuple[str, int | None]  # a name, or one axis of a group

_ITEM = re.compile(
    r"""\s*(?:(?P<end>;|$)
      |(?P<name>(?:\.\.\.)?\w*)(?P<sign>[=:])(?P<value>"(?:\\.|[^"\\])*"|\[[^\]]*\]|\([^)]*\)|[^\s;]+))""",
    re.VERBOSE,
)
_SHORT_TYPES = {"f16": "float16", "bf16": "bfloat16", "f32": "float32", "f64": "float64"}


def full_type_name(word: str) -> str:
    """NumPy's name for "f16" or "fp16", as definitions and other tools spell types."""
    return _SHORT_TYPES.get(word.replace("fp", "f"), word)


@dataclass(frozen=True)
class Case:
    sizes: Mapping[str, Size]
    attributes: Mapping[str, Any]  # those that are not left at their defaults
    types: tuple[str | None, ...]  # of each input; None leaves it out
    constants: tuple[str, ...] = ()  # the weights that are bound
    channels_last: tuple[str, ...] = ()  # the inputs whose axis 1 is innermost in memory
    seed: int = 0

    def __hash__(self) -> int:
        return hash((frozenset(self.sizes.items()), self.types, self.seed))

    def extents(self) -> dict[Slot, int]:
        found: dict[Slot, int] = {}
        for name, size in self.sizes.items():
            if isinstance(size, int):
                found[name, None] = size
            else:
                found.update({(name, axis): extent for axis, extent in enumerate(size)})
        return found

    def resized(self, extents: Mapping[Slot, int]) -> Case:
        def new(name: str, size: Size) -> Size:
            if isinstance(size, int):
                return extents.get((name, None), size)
            return tuple(extents.get((name, axis), old) for axis, old in enumerate(size))

        return replace(self, sizes={name: new(name, size) for name, size in self.sizes.items()})

    def without(self, index: int, schema: Schema) -> Case:
        """The same case with an optional input left out."""
        types = tuple(None if i == index else kind for i, kind in enumerate(self.types))
        kept = tuple(name for name in self.constants if name != schema.inputs[index].name)
        return replace(self, types=types, constants=kept)

    def text(self, schema: Schema) -> str:
        words = [f"{name}={_show(v)}" for name, v in {**self.sizes, **self.attributes}.items()]
        variants = list(schema.variants)
        for i, (info, kind) in enumerate(zip(schema.inputs, self.types, strict=True)):
            # A type that follows from the earlier ones goes without saying.
            if kind is None or any(variant.inputs[i] != kind for variant in variants):
                words.append(f"{info.name}:{kind or 'none'}")
            variants = [variant for variant in variants if kind in (None, variant.inputs[i])]
        words += [f"{name}:constant" for name in self.constants]
        return " ".join(words + [f"{name}:channels_last" for name in self.channels_last])


@dataclass
class Outline:
    """A case as a person writes it. What it leaves open is drawn."""

    text: str = ""
    sizes: dict[str, Size] = field(default_factory=dict)
    attributes: dict[str, Any] = field(default_factory=dict)
    types: dict[str, str | None] = field(default_factory=dict)
    constants: list[str] = field(default_factory=list)
    channels_last: list[str] = field(default_factory=list)


def parse(text: str, schema: Schema) -> Iterator[Outline]:
    """Read cases that semicolons separate."""
    outline, start, at = Outline(), 0, 0
    while True:
        item = _ITEM.match(text, at)
        if item is None:
            rest = text[at:].strip()
            raise Error(f"{schema.name}: a case is like 'n=7 ...=[2,3] x:float16', got {rest!r}")
        at = item.end()
        if item["end"] is None:
            _assign(outline, item["name"], item["sign"], item["value"], schema)
            continue
        outline.text = text[start : item.start()].strip()
        if outline.text:
            yield outline
        if not item["end"]:
            return
        outline, start = Outline(), at


def _assign(outline: Outline, name: str, sign: str, word: str, schema: Schema) -> None:
    def refusal(expected: str) -> Error:
        return Error(f"{schema.name}: in the case, {name}{sign}{word}: expected {expected}")

    if sign == ":":
        names = [info.name for info in schema.inputs]
        if name not in names:
            raise refusal(f"the name of an input: {', '.join(names)}")
        index = names.index(name)
        info = schema.inputs[index]
        known = list(dict.fromkeys(variant.inputs[index] for variant in schema.variants))
        known += ["none"] * info.optional + ["constant" if info.weight else "channels_last"]
        if full_type_name(word) not in known:
            raise refusal(" or ".join(known))
        if word == "constant":
            outline.constants.append(name)
        elif word == "channels_last":
            outline.channels_last.append(name)
        else:
            outline.types[name] = None if word == "none" else full_type_name(word)
        return

    kind = next((attribute.kind for attribute in schema.attributes if attribute.name == name), None)
    value: Any = word if kind in ("string", "enum") and not word.startswith('"') else _read(word)
    if kind:
        outline.attributes[name] = value
        return
    is_group = name.startswith("...")
    extents = value if isinstance(value, tuple) else (value,)
    if isinstance(value, tuple) != is_group or not all(
        type(extent) is int and 0 <= extent < 1 << 62 for extent in extents
    ):
        raise refusal("a list of sizes, like [2,3]" if is_group else "an attribute, or a size")
    outline.sizes[name] = value


def _read(word: str) -> Any:
    """A value as JSON or Python writes it; else the word, for the caller to refuse."""
    for reader in (json.loads, ast.literal_eval):
        with contextlib.suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            value = reader(word)
            return tuple(value) if isinstance(value, list) else value
    return word


def _show(value: Any) -> str:
    if isinstance(value, str) and value.isidentifier():
        return value
    return json.dumps(value, separators=(",", ":"))
