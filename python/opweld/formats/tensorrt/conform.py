"""Holds an operator to a plugin's description and its golden data."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np

import opweld
from opweld.check import choose_devices, data
from opweld.check.engines import Array
from opweld.check.engines.native import Native
from opweld.check.judge import describe_difference, outside
from opweld.check.outcome import Fault, Skipped
from opweld.check.sample import Sample
from opweld.check.tolerance import finite_size
from opweld.formats.description import Attribute, Config, beside
from opweld.formats.expressions import Binary, Ref, refs, show, substitute
from opweld.formats.tensorrt.calls import Call, Caller, Holding
from opweld.formats.tensorrt.golden import GoldenCase, read_golden
from opweld.formats.tensorrt.grammar import write_condition
from opweld.formats.tensorrt.read import Specification

_CALLS = 12  # for each combination of types
_RUNS = 3  # of those, with data


class Finding(NamedTuple):
    subject: str
    status: Literal["ok", "failed", "note"]
    text: str


def conform(
    library: opweld.Library,
    spec: Path,
    golden: Path | None = None,
    name: str | None = None,
    devices: Sequence[str] = (),
    seed: int = 0,
) -> list[Finding]:
    file = Specification(spec)
    operator = library.operator(name or file.name)
    version = operator.schema.version
    said = file.describe(version if version in file.versions else None)
    cases = read_golden(golden) if golden else {}
    judge = _Judge(Caller(operator, said, seed), choose_devices(library, devices))
    findings = [Finding("file", "note", note) for note in said.notes if not note.startswith("The ")]
    findings += judge.interface()
    if all(finding.status != "failed" for finding in findings):
        findings += judge.behaviour()
        for label, listed in cases.items():
            for number, case in enumerate(listed, 1):
                findings += judge.golden(f"{label!a} case {number}", said.configs.get(label), case)
    return [finding for finding in dict.fromkeys(findings) if not finding.text.startswith("0 ")]


def _verdict(subject: str, faults: Sequence[str], otherwise: str) -> list[Finding]:
    return [Finding(subject, "failed", fault) for fault in faults] or [
        Finding(subject, "ok", otherwise)
    ]


class _Judge:
    def __init__(self, caller: Caller, devices: Sequence[str]) -> None:
        self.caller, self.devices = caller, devices
        self.said, self.schema = caller.said, caller.schema
        own = [
            {n: t for n, t in zip(caller.names, v.inputs, strict=True) if n}
            for v in self.schema.variants
        ]
        self.combinations = self.said.combinations or own
        self.calls: list[Call] = []

    def interface(self) -> list[Finding]:
        said, schema, inputs = self.said, self.schema, self.caller.own_inputs
        faults = []
        if (schema.model_name, schema.version) != (said.name, said.version):
            faults.append(
                f"expected {said.name!a} version {said.version}, and TensorRT knows it as "
                f"{schema.model_name!a} version {schema.version}"
            )
        if len(inputs) < len(said.inputs) or not all(
            i.optional for i in inputs[len(said.inputs) :]
        ):
            faults.append(f"expected {len(said.inputs)} inputs, got {len(inputs)}")
        if said.outputs and len(said.outputs) != len(schema.results):
            faults.append(f"expected {len(said.outputs)} outputs, got {len(schema.results)}")
        # Whether each is required.
        theirs = {a.name: a.required for a in said.attributes}
        ours = {a.name: a.default is None for a in schema.attributes}
        faults += [f"there is no attribute '{name}'" for name in theirs if name not in ours]
        weights = {info.name: not info.optional for info in schema.inputs if info.weight}
        for weight in said.weights:
            theirs[weight.name] = not weight.optional
            if weight.name in weights:
                ours[weight.name] = weights[weight.name]
            else:
                faults.append(f"there is no Weight '{weight.name}'")
        faults += [
            f"'{name}' is required, and the file lets callers leave it out"
            for name, is_required in ours.items()
            if is_required and not theirs.get(name)
        ]
        return _verdict("interface", faults, f"{said.name!a} version {said.version}")

    def behaviour(self) -> Iterator[Finding]:
        runs = []
        for types in self.combinations:
            found = list(itertools.islice(self.caller.search([types], {}, {}), _CALLS))
            label = ", ".join(
                f"{t.name} {types[t.name]}" for t in self.said.inputs if t.name in types
            )
            yield from _verdict("types", [self._refused(label)] * (not found), label)
            self.calls += found
            runs += found[:_RUNS]
        if not self.calls:
            return
        for label, config in self.said.configs.items():
            found, faults = self._reach(config.types, self._settings(config))
            yield from _verdict("config", [f"{label!a}: {fault}" for fault in faults], ascii(label))
            self.calls += found
            runs += found[:1]
        yield from self._ranges()
        yield from self._refusals()
        yield from self._outputs()
        yield from self._tolerances(runs)

    def _refused(self, what: str) -> str:
        return f"no call with {what} is taken: {self.caller.refusal or 'none fits the file'}"

    def _settings(self, config: Config) -> list[tuple[dict[str, Any], dict[Ref, int]]]:
        """Every value of a config, each at least once."""
        shapes = {Ref(n, i): e for n, shape in config.shapes.items() for i, e in enumerate(shape)}
        count = max(map(len, config.attributes.values()), default=1)
        return [
            ({n: v[i % len(v)] for n, v in config.attributes.items()}, shapes) for i in range(count)
        ]

    def _reach(
        self, types: Mapping[str, str], wanted: Sequence[tuple[dict[str, Any], dict[Ref, int]]]
    ) -> tuple[list[Call], list[str]]:
        """A call that is taken for each setting of attributes and extents, and what had none."""
        found, faults = [], []
        for attributes, numbers in wanted:
            choices = [types] if types else self.combinations
            if call := next(self.caller.search(choices, attributes, numbers), None):
                found.append(call)
            else:
                words = [
                    f"{name}={value!a}" for name, value in [*attributes.items(), *numbers.items()]
                ]
                faults.append(self._refused(" ".join(words) or "its types"))
        return found, faults

    def _ranges(self) -> list[Finding]:
        """Each choice and each end of a range is taken."""
        wanted: list[tuple[dict[str, Any], dict[Ref, int]]] = []
        for a in self.said.attributes:
            ends = [
                (i, e) for i, r in enumerate(a.ranges) for e in (r.low, r.high) if math.isfinite(e)
            ]
            values = [(0, choice) for choice in a.choices] or ends
            wanted += [({a.name: Holding(a, i, v) if a.is_list else v}, {}) for i, v in values]
        for tensor in self.said.inputs + self.said.weights:
            for axis, extent in enumerate(tensor.extents):
                sizes = {int(e) for e in (extent.low, extent.high) if 0 < e < math.inf}
                wanted += [({}, {Ref(tensor.name, axis): size}) for size in sorted(sizes)]
        found, faults = self._reach({}, wanted)
        self.calls += found
        return _verdict("ranges", faults, f"{len(found)} choices and ends of ranges are taken")

    def _refusals(self) -> list[Finding]:
        """What the file rules out is refused. An operator may take more ranks and empty tensors."""
        faults, count, own = [], 0, list(self.caller.unrestricted(self.calls))
        broken = [(f"the values of '{a.name}'", self._outside(a)) for a in self.said.attributes]
        broken += [(write_condition(c), self._breaking(c, own)) for c in self.said.limits()]
        for rule, calls in broken:
            tried = list(itertools.islice(calls, 16 * _CALLS))
            count += len(tried)
            if taken := next(filter(self.caller.takes, tried), None):
                faults.append(f"it takes {taken}, against {rule}")
        findings = _verdict(
            "refusals", faults, f"{count} calls that the file rules out are refused"
        )
        first = self.calls[0]
        ranked = {t.name for t in self.said.inputs if t.rank is not None} & first.shapes.keys()
        for names in [ranked, *({name} for name in ranked)] if ranked else []:
            shapes = {n: (1, *s) if n in names else s for n, s in first.shapes.items()}
            if self.caller.takes(replace(first, shapes=shapes)):
                findings.append(
                    Finding("refusals", "note", "it also takes other ranks than the file's")
                )
        return findings

    def _outside(self, attribute: Attribute) -> Iterator[Call]:
        values: list[Any] = []
        if attribute.kind == "string":
            values = ["?".join(["", *attribute.choices])]
        else:
            ends = [(i, r.low, r.high) for i, r in enumerate(attribute.ranges)]
            for i, low, high in [(0, c, c) for c in attribute.choices] or ends:
                beyond = (beside(low, -1, attribute.is_real), beside(high, 1, attribute.is_real))
                values += [
                    Holding(attribute, i, n) if attribute.is_list else n
                    for n in filter(math.isfinite, beyond)
                ]
        if attribute.is_list and (items := self.calls[0].attributes[attribute.name]):
            values += [items[1:], items + items[:1]]
        for call, given in itertools.product(self.calls, values):
            own = call.attributes[attribute.name]
            value = given.within(own) if isinstance(given, Holding) else given
            if not attribute.admits(value):
                yield replace(call, attributes={**call.attributes, attribute.name: value})

    def _breaking(self, condition: Binary, own: Sequence[Call]) -> Iterator[Call]:
        yield from (call for call in own if substitute(condition, call.numbers()) == 0)
        for call, ref in itertools.product(self.calls, refs(condition)):
            numbers = call.numbers()
            if ref not in numbers:
                continue
            old, end = numbers[ref], condition.b if isinstance(condition.b, int) else 0
            for new in sorted({old + 1, old - 1, end + 1, end - 1} - {0, -1}):
                # Alone, and with the extents that may be tied to it.
                tied = [r for r, n in numbers.items() if n == old and r.name in call.shapes]
                for moved in ([ref], [ref, *tied]):
                    other = call.changed(dict.fromkeys(moved, new))
                    if new > 0 and substitute(condition, other.numbers()) == 0:
                        yield other

    def _outputs(self) -> list[Finding]:
        faults: dict[str, str] = {}
        for call in self.calls:
            planned = zip(
                self.said.outputs, self.schema.results, *self.caller.plan(call), strict=False
            )
            for output, info, kind, shape in planned:
                stated = [substitute(e, call.numbers()) for e in output.shape or ()]
                if output.shape is not None and (stated != list(shape) or info.count is not None):
                    got = (
                        "a size that depends on the data" if info.count is not None else list(shape)
                    )
                    fault = f"expected the shape [{', '.join(map(show, stated))}], got {got}"
                elif call.types.get(output.name, kind) != kind:
                    fault = f"expected {call.types[output.name]}, got {kind}"
                else:
                    continue
                faults.setdefault(output.name, f"'{output.name}': {fault}, for {call}")
        if not faults and all(output.shape is None for output in self.said.outputs):
            return [Finding("outputs", "note", "the file gives no shapes")]
        return _verdict(
            "outputs", list(faults.values()), f"as the file says in {len(self.calls)} calls"
        )

    def _tolerances(self, runs: Sequence[Call]) -> Iterator[Finding]:
        def draw(index: int, kind: str, shape: tuple[int, ...]) -> Array:
            random = np.random.default_rng([self.caller.seed, index])
            return data.draw_tensor(random, self.schema.inputs[index], kind, shape)

        faults, count = [], 0
        for call in runs:
            sample = self.caller.sample(call, draw)
            if self._tolerance(sample) is None:
                yield Finding("tolerances", "note", "the file has none for some of the types")
                continue
            try:
                sample = sample.changed(sample.inputs)
                ran, wrong = self._compare(sample, dict(enumerate(sample.expected)), "the oracle")
            except (Skipped, opweld.Error) as error:
                ran, wrong = 0, [str(error)]
            faults += [f"{text}, for {call}" for text in wrong]
            count += ran
        if faults or count:
            yield from _verdict(
                "tolerances", faults[:1], f"{count} runs of kernels agree with the oracle"
            )

    def _tolerance(self, sample: Sample) -> tuple[float, float] | None:
        return self.said.tolerance(sample.variant.inputs + sample.variant.outputs)

    def _compare(
        self, sample: Sample, expected: Mapping[int, Array], label: str
    ) -> tuple[int, list[str]]:
        """Runs every kernel that takes the sample. Returns how many did, and their faults."""
        atol, rtol = self._tolerance(sample) or (0.0, 0.0)
        native, ran, faults = Native(self.caller.operator.library), 0, []
        for index, kernel in enumerate(self.schema.kernels):
            if kernel.device not in self.devices:
                continue
            try:
                results = native.prepare(sample.node(kernel.device, index))(sample.inputs)
            except Skipped:
                continue
            except (Fault, opweld.Error, RuntimeError) as error:
                faults.append(f"kernel {kernel.name}: {error}")
                continue
            ran += 1
            for i, want in expected.items():
                name, got = self.schema.results[i].name, results[i]
                if got.shape != want.shape:
                    faults.append(
                        f"'{name}': expected the shape {list(want.shape)}, got {list(got.shape)}"
                    )
                    continue
                allowed = (atol + rtol * finite_size(want)) * data.is_float(got.dtype)
                if (wrong := outside(got, want, allowed)).any():
                    difference = describe_difference(name, wrong, got, want, f"in {label}")
                    faults.append(f"kernel {kernel.name}: {difference}")
        return ran, faults

    def golden(self, label: str, config: Config | None, case: GoldenCase) -> Iterator[Finding]:
        config = config or Config({}, {}, {})
        weights = {w.name: case.attributes.get(w.name) for w in self.said.weights}
        arrays = case.inputs | {n: x for n, x in weights.items() if isinstance(x, np.ndarray)}
        outputs = [t.name for t in self.said.outputs] or [info.name for info in self.schema.results]
        strangers = [n for n in case.inputs if n not in self.caller.names]
        if strangers := strangers + [name for name in case.outputs if name not in outputs]:
            yield Finding("golden", "failed", f"{label}: the description has no {strangers[0]!a}")
            return
        attributes = {name: values[0] for name, values in config.attributes.items()}
        attributes |= {n: _attribute(v) for n, v in case.attributes.items() if n not in arrays}
        types = {name: config.types.get(name, x.dtype.name) for name, x in case.inputs.items()}
        call = Call(types, attributes, {name: x.shape for name, x in arrays.items()})

        def stored(index: int, kind: str, shape: tuple[int, ...]) -> Array:
            return arrays[self.caller.names[index]].astype(kind).reshape(shape)

        for name, array in (case.inputs | case.outputs).items():
            if config.types.get(name, "bfloat16") not in ("bfloat16", array.dtype.name):
                text = f"'{name}' is stored as {array.dtype}, and described as {config.types[name]}"
                yield Finding("golden", "note", f"{label}: {text}")
        try:
            sample = self.caller.sample(call, stored)
            self.caller.operator.bind(**attributes).plan(data.layouts_of(sample.inputs))
            expected = {outputs.index(name): array for name, array in case.outputs.items()}
            ran, faults = self._compare(sample, expected, "the golden data")
        except opweld.Error as error:
            ran, faults = 0, [str(error)]
        faults = faults or ["no kernel takes it"] * (ran == 0)
        yield from _verdict(
            "golden", [f"{label}: {fault}" for fault in faults], f"{label}, in {ran} of the kernels"
        )


def _attribute(value: Any) -> Any:
    """JSON's booleans stand for integers."""
    if isinstance(value, np.ndarray):
        return tuple(map(_attribute, value.ravel().tolist()))
    return int(value) if isinstance(value, bool) else value
