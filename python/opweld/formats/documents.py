"""Reads YAML and JSON within limits. Every value knows its key, for messages."""

from __future__ import annotations

import json
import math
import re
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from opweld import Error

MOST_BYTES = 1 << 18
MOST_DEPTH = 32
MOST_VALUES = 100_000


@dataclass(frozen=True)
class Entry:
    value: Any  # None if the key is not there
    file: Path
    key: str = ""

    def says(self, text: str) -> str:
        return f"{self.key}: {text}" if self.key else text

    def fault(self, text: str) -> Error:
        return Error(f"{self.file}: {self.says(text)}")

    def expected(self, what: str) -> Error:
        got = "nothing" if self.value is None else repr(self.value)[:80]
        return self.fault(f"expected {what}, got {got}")

    def __bool__(self) -> bool:
        return self.value not in (None, "", [], {})

    def __getitem__(self, name: str) -> Entry:
        shown = name if re.fullmatch(r"\w+", name, re.ASCII) else ascii(name)
        return Entry(self._map().get(name), self.file, f"{self.key}.{shown}".lstrip("."))

    def __iter__(self) -> Iterator[Entry]:
        if self and not isinstance(self.value, list):
            raise self.expected("a list")
        return (Entry(v, self.file, f"{self.key}[{i}]") for i, v in enumerate(self.value or []))

    def items(self) -> list[tuple[str, Entry]]:
        """Sorted, with 2 before 10, so that the order of the keys in the file never matters."""
        names = sorted(self._map(), key=lambda n: (re.sub(r"\d+", lambda d: d[0].zfill(20), n), n))
        return [(name, self[name]) for name in names]

    def unknown_keys(self, known: Collection[str]) -> list[str]:
        return [e.says("this key is not understood") for n, e in self.items() if n not in known]

    def text(self) -> str:
        if not isinstance(self.value, str) or re.search("[\0\ud800-\udfff]", self.value):
            raise self.expected("text")
        return self.value

    def name(self) -> str:
        if not isinstance(self.value, str) or not re.fullmatch(
            r"[A-Za-z_]\w{0,63}", self.value, re.ASCII
        ):
            raise self.expected("a name of up to 64 letters, digits and underscores")
        return self.value

    def one_of(self, words: Collection[str]) -> str:
        if not isinstance(self.value, str) or self.value not in words:
            raise self.expected(" or ".join(words))
        return self.value

    def real(self) -> float:
        try:
            number = float(self.value)
        except (TypeError, ValueError, OverflowError):
            number = math.nan
        if math.isnan(number):
            raise self.expected("a number")
        return number

    def whole(self, low: int = 1 - 2**63, high: int = 2**63 - 1) -> int:
        is_digits = re.fullmatch(r"\s*[-+]?[0-9]{1,19}\s*", str(self.value))
        number = int(self.value) if is_digits else self.real()
        if not low <= number <= high or number != int(number):
            limits = f" from {low} to {high}" if high < 2**63 - 1 else ""
            raise self.expected(f"a whole number{limits}")
        return int(number)

    def split(self) -> list[Entry]:
        """The parts of a list, or of text with commas."""
        if isinstance(self.value, list) or not self:
            return list(self)
        return [Entry(part.strip(), self.file, self.key) for part in self.text().split(",")]

    def _map(self) -> dict[str, Any]:
        if isinstance(self.value, dict):
            return self.value
        if not self:
            return {}
        # NVIDIA also writes a map as a list of maps with one entry each.
        if isinstance(self.value, list) and all(isinstance(v, dict) for v in self.value):
            try:
                return _unique(pair for part in self.value for pair in part.items())
            except ValueError as error:
                raise self.fault(str(error)) from None
        raise self.expected("keys with values")


def read_json(path: Path, most_bytes: int = MOST_BYTES) -> Entry:
    content = _read(path, most_bytes)
    try:
        level = [value := json.loads(content, object_pairs_hook=_unique)]
        for _ in range(MOST_DEPTH):
            lists = (
                v.values() if isinstance(v, dict) else v
                for v in level
                if isinstance(v, dict | list)
            )
            level = [item for items in lists for item in items]
        if level:
            raise RecursionError
    except RecursionError:
        raise _too_deep(path) from None
    except ValueError as error:
        raise Error(f"{path}: cannot read it as JSON: {error}") from None
    return Entry(value, path)


def read_yaml(path: Path) -> Entry:
    """Scalars stay text, so `1e-5`, `"1"` and `on` mean the same however they are quoted."""
    content = _read(path, MOST_BYTES)
    count = 0

    def build(node: yaml.Node, depth: int) -> Any:
        nonlocal count
        if (count := count + 1) > MOST_VALUES:
            raise ValueError(f"with its aliases it has more than {MOST_VALUES:,} values")
        if depth >= MOST_DEPTH:
            raise RecursionError
        if isinstance(node, yaml.ScalarNode):
            return None if node.style is None and node.value in ("", "~", "null") else node.value
        if isinstance(node, yaml.SequenceNode):
            return [build(item, depth + 1) for item in node.value]
        if not all(isinstance(key, yaml.ScalarNode) for key, _ in node.value):
            raise ValueError(f"line {node.start_mark.line + 1}: a key must be text")
        own = _unique((key.value, build(item, depth + 1)) for key, item in node.value)
        merged = own.pop("<<", [])
        for other in merged if isinstance(merged, list) else [merged]:
            if not isinstance(other, dict):
                raise ValueError(f"line {node.start_mark.line + 1}: << merges only maps")
            own = other | own
        return own

    try:
        root = _Composer(content).get_single_node()
        return Entry(None if root is None else build(root, 0), path)
    except RecursionError:
        raise _too_deep(path) from None
    except yaml.MarkedYAMLError as error:
        place = f"line {error.problem_mark.line + 1}, column {error.problem_mark.column + 1}"
        reason = ", ".join(filter(None, [error.context, error.problem]))
        raise Error(f"{path}: cannot read it as YAML: {place}: {reason}") from None
    except (yaml.YAMLError, ValueError, OverflowError) as error:
        raise Error(f"{path}: cannot read it as YAML: {error}") from None


class _Composer(yaml.BaseLoader):  # type: ignore[misc]
    """Stops at the first level that is too deep. It builds no objects."""

    depth = 0

    def compose_node(self, parent: Any, index: Any) -> Any:
        self.depth += 1
        if self.depth > MOST_DEPTH:
            raise RecursionError
        node = super().compose_node(parent, index)
        self.depth -= 1
        return node


def _read(path: Path, most_bytes: int) -> bytes:
    with path.open("rb") as file:
        content = file.read(most_bytes + 1)
    if len(content) > most_bytes:
        raise Error(f"{path}: the file may have up to {most_bytes:,} bytes, and has more")
    return content


def _too_deep(path: Path) -> Error:
    return Error(f"{path}: the file is nested more than {MOST_DEPTH} deep")


def _unique(pairs: Iterable[tuple[str, Any]]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for key, value in pairs:
        if key in found:
            raise ValueError(f"the key {key!r} is given twice")
        found[key] = value
    return found
