"""Reads a plugin's description. A fault in its interface is refused; one in a config is noted."""

from __future__ import annotations

import itertools
import math
from collections.abc import Collection, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from opweld.formats.description import (
    MOST_ATTRIBUTES,
    MOST_RANK,
    Attribute,
    Config,
    Description,
    Range,
    Tensor,
    hull,
)
from opweld.formats.documents import Entry, read_yaml
from opweld.formats.expressions import Binary, Ref
from opweld.formats.tensorrt import grammar
from opweld.schema import Kind

_INPUT_KEYS = ("input_dims", "input_dim_range")
_ATTRIBUTE_KEYS = tuple(
    f"attribute_{k}" for k in ("types", "length", "dims", "dim_range", "options")
)
_KEYS = {
    *("interface", "inputs", "outputs", "input_dim_constraints", "output_dims", "configs"),
    *("supported_input_types", "attributes", "attributes_required", "attribute_constraints"),
    *("golden_io_path", "golden_reference_script", *_INPUT_KEYS, *_ATTRIBUTE_KEYS),
    *itertools.chain(*grammar.TOLERANCE_KEYS.values()),
}
_TENSOR_TYPES = (*grammar.TYPES, "uint8", "bool", "float64", "int16", "uint16", "uint32", "uint64")
_ELEMENT_TYPES = (*grammar.TYPES, "int16", "float64", "char")
_MOST_CONDITIONS = 256


class Specification:
    """One file, with each version of its plugin."""

    def __init__(self, path: Path) -> None:
        self.root = read_yaml(path)
        if not self.root["name"]:
            raise self.root["name"].expected("the plugin's name")
        self.name = self.root["name"].text()
        self.versions = {
            replace(entry, value=key).whole(1, 2**31 - 1): entry
            for key, entry in self.root["versions"].items()
        }
        if not self.versions:
            raise self.root["versions"].expected("at least one version")

    def describe(self, version: int | None = None) -> Description:
        """By default, the highest version."""
        version = max(self.versions) if version is None else version
        if version not in self.versions:
            known = ", ".join(map(str, self.versions))
            raise self.root["versions"].fault(f"there is no version {version}; there are {known}")
        reader = _Reader(self.versions[version], Description(self.name, version))
        reader.made.notes += self.root.unknown_keys(("name", "interface", "versions"))
        return reader.read()


class _Reader:
    def __init__(self, entry: Entry, made: Description) -> None:
        self.entry, self.made = entry, made
        self.inputs, self.outputs, self.attributes = (
            [item.name() for item in entry[key]] for key in ("inputs", "outputs", "attributes")
        )

    def read(self) -> Description:
        entry, made = self.entry, self.made
        made.notes += entry.unknown_keys(_KEYS)
        self._check_names()
        made.inputs = [
            _tensor(name, *(entry[key][name] for key in _INPUT_KEYS)) for name in self.inputs
        ]
        for name in self.attributes:
            self._attribute(name)
        self._shapes()
        for kind, keys in grammar.TOLERANCE_KEYS.items():
            if any(entry[key] for key in keys):
                # Half of a pair takes the other half from the defaults.
                rest = made.tolerances.get("", (0.0, 0.0))
                atol, rtol = (
                    _tolerance(entry[key]) if entry[key] else other
                    for key, other in zip(keys, rest, strict=True)
                )
                made.tolerances[kind] = (atol, rtol)
        made.configs = {name: self._config(config) for name, config in entry["configs"].items()}
        self._combinations()
        return made

    def _check_names(self) -> None:
        entry = self.entry
        if len(self.attributes) > MOST_ATTRIBUTES:
            raise entry["attributes"].fault(f"there may be up to {MOST_ATTRIBUTES}")
        for keys, known, what in (
            (_INPUT_KEYS, self.inputs, "inputs"),
            (("output_dims",), self.outputs, "outputs"),
            (_ATTRIBUTE_KEYS, self.attributes, "attributes"),
        ):
            for key in keys:
                for other, text in _strangers(entry[key], known, what):
                    raise other.fault(text)
        for item in entry["attributes_required"]:
            item.one_of(self.attributes)

    def _attribute(self, name: str) -> None:
        types, length, dims, dim_range, options = (self.entry[k][name] for k in _ATTRIBUTE_KEYS)
        element = types.one_of(_ELEMENT_TYPES)
        is_real = "float" in element
        required = any(item.value == name for item in self.entry["attributes_required"])
        tensor = _tensor(name, dims, dim_range)
        sizes = tensor.extents[0] if tensor.extents else Range(0)
        count = length.whole(-1, 2**31 - 1) if length else -1
        if count >= 0 and tensor.rank in (None, 1):
            if count not in sizes:
                raise length.fault(f"{count} is outside attribute_dim_range")
            sizes = Range(count, count)

        has_choices = isinstance(options.value, list) and not any(
            isinstance(item.value, dict) for item in options
        )
        has_ranges = options and not has_choices and not options["from_shape"]
        ranges = grammar.read_ranges(options, is_real) if has_ranges and element != "char" else []
        is_scalar = sizes == Range(1, 1) or (not length and tensor.rank is None)
        if element != "char" and (
            (tensor.rank or 1) > 1 or (is_real and not length and not is_scalar)
        ):
            self.made.weights.append(
                replace(tensor, optional=not required, type=element, values=hull(ranges))
            )
            return

        kinds: tuple[Kind, Kind] = ("floats", "float") if is_real else ("ints", "int")
        made = Attribute(name, "string" if element == "char" else kinds[is_scalar], required)
        made.length, made.ranges = sizes, ranges
        if len(ranges) > 1 and (is_scalar or sizes != Range(len(ranges), len(ranges))):
            raise options.fault(
                f"there are {len(ranges)} bounds, which is not the attribute's length"
            )
        if has_choices:
            made.choices = list(dict.fromkeys(_element(item, made) for item in options))
        if element != "char" and not length and tensor.rank is None:
            self.made.notes.append(f"The file gives no length for '{name}'. One number stands in.")
        self.made.attributes.append(made)

    def _shapes(self) -> None:
        entry, made = self.entry, self.made
        ranks = {
            t.name: MOST_RANK if t.rank is None else t.rank for t in made.inputs + made.weights
        }
        ranks |= {a.name: 1 for a in made.attributes if a.kind == "int" or a.is_list}
        for key in ("input_dim_constraints", "attribute_constraints"):
            if len(items := list(entry[key])) > _MOST_CONDITIONS:
                raise entry[key].fault(f"there may be up to {_MOST_CONDITIONS}")
            has_bare_names = key == "attribute_constraints"
            made.conditions += [grammar.read_condition(i, ranks, has_bare_names) for i in items]
        for name, options in entry["attribute_options"].items():
            if isinstance(options.value, dict) and (source := options["from_shape"]):
                if not any(a.name == name and a.kind == "int" for a in made.attributes):
                    raise source.fault("only one integer can equal a dimension")
                extent = grammar.read_expression(source, ranks)
                made.conditions.append(Binary("==", extent, Ref(name, 0)))
        for name in self.outputs:
            dims = entry["output_dims"][name]
            shape = [grammar.read_expression(part, ranks) for part in dims.split()]
            if len(shape) > MOST_RANK:
                raise dims.fault(f"a tensor may have up to {MOST_RANK} dimensions")
            made.outputs.append(Tensor(name, shape=None if dims.value is None else shape))

    def _config(self, entry: Entry) -> Config:
        config = Config({}, {}, {})
        options = entry["attribute_options"]
        for key, known, what in (
            ("input_types", self.inputs, "inputs"),
            ("output_types", self.outputs, "outputs"),
            ("attribute_options", self.attributes, "attributes"),
        ):
            self.made.notes += [e.says(text) for e, text in _strangers(entry[key], known, what)]
            if what != "attributes":
                named = (name for name in known if entry[key][name])
                config.types |= {name: entry[key][name].one_of(_TENSOR_TYPES) for name in named}
        for weight in self.made.weights:
            if shape := options[weight.name]["shape"]:
                config.shapes[weight.name] = tuple(part.whole(0) for part in shape.split())
        for attribute in self.made.attributes:
            option = options[attribute.name]
            entries = list(option) if isinstance(option.value, list) else [option]
            if isinstance(option.value, dict):
                entries = [option["value"]]
            values = [_value(item, attribute) for item in entries if item.value is not None]
            if admitted := [value for value in values if attribute.admits(value)]:
                config.attributes[attribute.name] = admitted
            if len(admitted) < len(values):
                self.made.notes.append(option.says("its value is outside attribute_options"))
        return config

    def _combinations(self) -> None:
        made = self.made
        for _, entry in self.entry["supported_input_types"].items():
            for other, text in _strangers(entry, self.inputs, "inputs"):
                raise other.fault(text)
            made.combinations.append({n: kind.one_of(_TENSOR_TYPES) for n, kind in entry.items()})
        tested = [
            ({n: kind for n, kind in config.types.items() if n in self.inputs}, config.types)
            for config in made.configs.values()
        ]
        if not made.combinations and any(inputs for inputs, _ in tested):
            made.notes.append(
                "The file has no supported_input_types, so the types are its configs'."
            )
            unique = {tuple(inputs.items()): inputs for inputs, _ in tested if inputs}
            made.combinations = [dict(inputs) for inputs in unique.values()]
        for combination in made.combinations:
            for inputs, types in tested:
                if inputs and inputs.items() <= combination.items():
                    combination.update(types | combination)


def _strangers(entry: Entry, known: Collection[str], what: str) -> Iterator[tuple[Entry, str]]:
    for name, other in entry.items():
        if name not in known:
            yield (
                other,
                f"{name!r} is not among the {what} ({', '.join(known) or 'there are none'})",
            )


def _tensor(name: str, dims: Entry, dim_range: Entry) -> Tensor:
    extents = grammar.read_ranges(dim_range) if dim_range else []
    rank = dims.whole(0, MOST_RANK) if dims else len(extents) or None
    if extents and (len(extents) != rank or len(extents) > MOST_RANK):
        raise dim_range.fault(
            f"it bounds {len(extents)} dimensions, and {dims.key} says {dims.value}"
        )
    if any(extent.high < 0 for extent in extents):
        raise dim_range.fault("an extent cannot be negative")
    return Tensor(name, rank, [extent & Range(0) for extent in extents])


def _tolerance(entry: Entry) -> float:
    if not 0 <= entry.real() < math.inf:
        raise entry.expected("a finite number that is not negative")
    return entry.real()


def _value(entry: Entry, attribute: Attribute) -> Any:
    if attribute.is_list:
        return tuple(_element(part, attribute) for part in entry.split())
    is_wrapped = isinstance(entry.value, list) and len(entry.value) == 1
    return _element(next(iter(entry)) if is_wrapped else entry, attribute)


def _element(entry: Entry, attribute: Attribute) -> Any:
    if attribute.kind == "string":
        return entry.text()
    if str(entry.value).lower() in ("false", "true"):
        return int(entry.text().lower() == "true")
    return entry.real() if attribute.is_real else entry.whole()
