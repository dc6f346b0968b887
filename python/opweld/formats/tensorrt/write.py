"""Writes a plugin's description and golden data, and lists what they cannot say."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import yaml

import opweld
from opweld.check.data import layouts_of
from opweld.check.sample import Sample
from opweld.formats import samples
from opweld.formats.cpp import shortest
from opweld.formats.description import Range, precision
from opweld.formats.expressions import Ref, show
from opweld.formats.folder import Generated
from opweld.formats.rules import Rule, find_forms
from opweld.formats.tensorrt import grammar
from opweld.formats.tensorrt.golden import GoldenCase, write_golden
from opweld.formats.tensorrt.shapes import Said, say
from opweld.schema import AttributeInfo, TensorInfo, Variant

_FEW = 16
_ELEMENTS = {"int": "int32", "bool": "int32", "float": "float32", "string": "char", "enum": "char"}


def export(
    operator: opweld.Operator, variants: Sequence[Variant], cases: Sequence[str] = ()
) -> Generated:
    return _Writer(operator, variants, cases).write()


def _ranks(sample: Sample) -> tuple[int, ...]:
    return tuple(-1 if x is None else x.ndim for x in sample.inputs)


def _plain(value: Any) -> Any:
    if isinstance(value, tuple):
        return [_plain(item) for item in value]
    if isinstance(value, float):
        return shortest(value)
    return int(value) if isinstance(value, bool) else value


def _range(low: float | None, high: float | None) -> Range:
    return Range(-math.inf if low is None else low, math.inf if high is None else high)


class _Writer:
    def __init__(
        self, operator: opweld.Operator, variants: Sequence[Variant], cases: Sequence[str]
    ) -> None:
        self.schema = schema = operator.schema
        self.notes: list[str] = []
        self.variants = [v for v in variants if set(v.inputs + v.outputs) <= set(grammar.TYPES)]
        if odd := sorted({t for v in variants for t in v.inputs + v.outputs} - set(grammar.TYPES)):
            self.notes.append(f"The combinations with {', '.join(odd)}.")
        # Better a type that NVIDIA's files never use than no description at all.
        if not self.variants:
            self.variants, self.notes = (
                list(variants),
                [f"NVIDIA's own files have no {', '.join(odd)}."],
            )
        drawn = samples.draw_samples(operator, self.variants, cases)
        self.ranks = _ranks(
            max(drawn, key=lambda sample: sum(x is not None for x in sample.inputs))
        )
        self.drawn = [sample for sample in drawn if _ranks(sample) == self.ranks]
        forms = find_forms(operator, [samples.attributes_of(sample) for sample in self.drawn])
        if len({ranks for rules in forms.rules.values() for ranks in rules}) > 1:
            self.notes.append("Inputs of other ranks, or left out. Choose the ranks with --case.")
        self.rules = list(
            dict.fromkeys(r[self.ranks] for r in forms.rules.values() if self.ranks in r)
        )
        self.baked = {schema.attributes[index].name for index in forms.by_value}
        self.lengths = {
            schema.attributes[index].name: {key[len(forms.by_value) + i] for key in forms.rules}
            for i, index in enumerate(forms.by_length)
        }
        present = [info for info, rank in zip(schema.inputs, self.ranks, strict=True) if rank >= 0]
        self.weights = [
            info for info in present if info.weight and self._types(info) == ["float32"]
        ]
        self.inputs = [info for info in present if info not in self.weights]

    def _types(self, info: TensorInfo) -> list[str]:
        index = self.schema.inputs.index(info)
        return list(dict.fromkeys(variant.inputs[index] for variant in self.variants))

    def _rank(self, info: TensorInfo) -> int:
        return self.ranks[self.schema.inputs.index(info)]

    def write(self) -> Generated:
        schema = self.schema
        stem = "".join(c if c.isascii() and c.isalnum() else "_" for c in schema.model_name)[:100]
        said, output_dims = self._shapes()
        computed = samples.with_results(self.drawn, self.notes)
        labels = {sample: f"config{i}" for i, sample in enumerate(self.drawn, 1)}
        ranged = [info for info in self.inputs if any(ref.name == info.name for ref in said.ranges)]
        version = {
            "inputs": [info.name for info in self.inputs],
            "outputs": [info.name for info in schema.results],
            "input_dims": {info.name: self._rank(info) for info in self.inputs},
            "input_dim_constraints": [grammar.write_condition(c) for c in said.conditions],
            "input_dim_range": {info.name: self._extents(info, said) for info in ranged},
            "supported_input_types": {
                f"combination{i}": self._input_types(v) for i, v in enumerate(self.variants, 1)
            },
            "output_dims": output_dims,
            **self._attributes(said),
            "golden_io_path": f"{stem}_PluginGoldenIO.json" * bool(computed),
            **self._tolerances(computed),
            "configs": {label: self._config(sample) for sample, label in labels.items()},
        }
        always = ("attributes", "attribute_types", "attribute_options", "attributes_required")
        version = {k: v for k, v in version.items() if k in always or v not in ("", [], {})}
        root = {
            "name": schema.model_name,
            "interface": "IPluginV3",
            "versions": {str(schema.version): version},
        }
        text = yaml.safe_dump(root, sort_keys=False, explicit_start=True, explicit_end=True)
        made = Generated({f"{stem}_PluginConfig.yaml": text}, self.notes + self._other_losses())
        if computed:
            golden = {labels[sample]: [self._golden(sample)] for sample in computed}
            made.files[f"{stem}_PluginGoldenIO.json"] = write_golden(golden)
        return made

    def _shapes(self) -> tuple[Said, dict[str, str]]:
        """What holds in every form that the rule takes at these ranks."""
        forms = [say(self.schema, rule.steps) for rule in self.rules]
        said = Said(
            conditions=[c for c in forms[0].conditions if all(c in f.conditions for f in forms)],
            ranges={
                k: r for k, r in forms[0].ranges.items() if all(f.ranges.get(k) == r for f in forms)
            },
        )
        self.notes += [f"The check: {message}." for form in forms for message in form.lost]
        if any((form.conditions, form.ranges) != (said.conditions, said.ranges) for form in forms):
            self.notes.append("Checks that hold for only some values of the attributes.")

        def shape(rule: Rule, form: Said, index: int) -> str | None:
            extents = [form.values[step] for step in rule.outputs[index]]
            known = [show(extent) for extent in extents if extent is not None]
            return ", ".join(known) if len(known) == len(extents) else None

        output_dims = {}
        for index, info in enumerate(self.schema.results):
            text, *others = {shape(*pair, index) for pair in zip(self.rules, forms, strict=True)}
            if text is None or others or info.count is not None:
                self.notes.append(f"The shape of '{info.name}', which is no list of products.")
            else:
                output_dims[info.name] = text
        return said, output_dims

    def _extents(self, info: TensorInfo, said: Said) -> dict[str, str]:
        refs = (Ref(info.name, axis) for axis in range(self._rank(info)))
        return grammar.write_ranges([said.ranges.get(ref, Range()) & Range(0) for ref in refs])

    def _input_types(self, variant: Variant) -> dict[str, str]:
        return {
            i.name: t
            for i, t in zip(self.schema.inputs, variant.inputs, strict=True)
            if i in self.inputs
        }

    def _choices(self, info: AttributeInfo) -> list[Any]:
        """If there are few values: those that go with the file's types and ranks."""
        span = _range(info.min, info.max)
        values: list[Any] = [0, 1] if info.kind == "bool" else list(info.choices)
        if info.kind == "int" and info.name in self.baked and span.high - span.low <= _FEW:
            values = list(range(int(span.low), int(span.high) + 1))
        elif info.kind != "enum":
            return values

        def fits(sample: Sample, value: Any) -> bool:
            try:
                instance = sample.oracle.operator.bind(
                    **{**sample.case.attributes, info.name: value}
                )
                instance.variant(sample.case.types)
                instance.trace(self.ranks)
                # Extents that suit one axis need not suit another, but a choice should take them.
                if info.kind == "enum":
                    instance.plan(layouts_of(sample.inputs))
            except opweld.Error:
                return False
            return True

        kept = [value for value in values if any(fits(sample, value) for sample in self.drawn)]
        if lost := [ascii(value) for value in values if value not in kept]:
            self.notes.append(f"That {info.name} may be {', '.join(lost)} for other inputs.")
        return kept

    def _attributes(self, said: Said) -> dict[str, Any]:
        infos, weights = self.schema.attributes, self.weights

        def options(info: AttributeInfo) -> Any:
            if choices := self._choices(info):
                return choices
            narrower = said.ranges.get(Ref(info.name, 0), Range())
            return grammar.write_ranges([_range(info.min, info.max) & narrower])

        def length(info: AttributeInfo) -> int:
            if info.kind in ("int", "float", "bool"):
                return 1
            lengths = self.lengths.get(info.name, ())
            return min(lengths) if len(lengths) == 1 else -1

        return {
            "attributes": [info.name for info in infos] + [info.name for info in weights],
            "attribute_types": {a.name: _ELEMENTS[a.kind.removesuffix("s")] for a in infos}
            | {info.name: "float32" for info in weights},
            "attribute_length": {info.name: length(info) for info in infos},
            "attribute_dims": {info.name: self._rank(info) for info in weights},
            "attribute_dim_range": {
                w.name: self._extents(w, said) for w in weights if self._rank(w)
            },
            "attribute_options": {a.name: options(a) for a in infos if a.kind != "string"}
            | {w.name: grammar.write_ranges([_range(w.low, w.high)]) for w in weights},
            "attributes_required": [a.name for a in infos if a.default is None]
            + [info.name for info in weights if not info.optional],
        }

    def _tolerances(self, computed: Sequence[Sample]) -> dict[str, float]:
        found: dict[str, float] = {}
        is_stated = all(info.atol is not None for info in self.schema.results)
        # The file's tolerances hold for all of its types, also those that no case has.
        others = samples.in_other_types(self.drawn, self.variants)
        for sample in self.drawn + others if is_stated else [*computed, *others]:
            pairs = [samples.tolerance_of(sample, i) for i in range(len(self.schema.results))]
            keys = grammar.TOLERANCE_KEYS[precision(sample.variant.inputs + sample.variant.outputs)]
            for key, column in zip(keys, zip(*pairs, strict=True), strict=True):
                found[key] = max(found.get(key, 0.0), *column)
        if len({(info.atol, info.rtol) for info in self.schema.results}) > 1:
            self.notes.append("A tolerance for each output. The widest serves them all.")
        return found

    def _config(self, sample: Sample) -> dict[str, Any]:
        options = {n: {"value": _plain(v)} for n, v in samples.attributes_of(sample).items()}
        for info, array in zip(self.schema.inputs, sample.inputs, strict=True):
            if info in self.weights and array is not None:
                options[info.name] = {"shape": ", ".join(map(str, array.shape))}
        outputs = zip(self.schema.results, sample.variant.outputs, strict=False)
        return {
            "input_types": self._input_types(sample.variant),
            "attribute_options": options or [],
            "output_types": {info.name: kind for info, kind in outputs},
        }

    def _golden(self, sample: Sample) -> GoldenCase:
        arrays = {
            i.name: x
            for i, x in zip(self.schema.inputs, sample.inputs, strict=True)
            if x is not None
        }
        attributes = {name: _plain(value) for name, value in samples.attributes_of(sample).items()}
        for info in self.schema.attributes:
            if info.kind in ("ints", "floats"):
                attributes[info.name] = np.array(attributes[info.name], _ELEMENTS[info.kind[:-1]])
        return GoldenCase(
            {info.name: arrays[info.name] for info in self.inputs},
            attributes | {info.name: arrays[info.name] for info in self.weights},
            {i.name: x for i, x in zip(self.schema.results, samples.results(sample), strict=True)},
        )

    def _other_losses(self) -> list[str]:
        schema = self.schema
        losses = {
            "The defaults of {}.": [a.name for a in schema.attributes if a.default is not None],
            "That {} is a bool.": [a.name for a in schema.attributes if a.kind == "bool"],
            "That {} is optional.": [info.name for info in self.inputs if info.optional],
            "That {} may be a constant.": [info.name for info in self.inputs if info.weight],
            "Where the values of {} are drawn.": [
                info.name for info in self.inputs if (info.low, info.high) != (None, None)
            ],
            "The size outputs {}.": [info.name for info in schema.outputs if info.is_count],
            "Which lengths {} may have.": [
                n for n, lengths in self.lengths.items() if len(lengths) > 1
            ],
        }
        return [text.format(", ".join(names)) for text, names in losses.items() if names]
