"""The cases that an export shows, with data and the oracle's results."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

import opweld
from opweld.check import tolerance
from opweld.check.case import full_type_name
from opweld.check.data import epsilon, is_float
from opweld.check.draw import Drawer, Drawn
from opweld.check.engines import Array
from opweld.check.outcome import Skipped
from opweld.check.sample import Oracle, Sample
from opweld.schema import Schema, Variant

_PROBES = ("values", "odd", "attributes")


def choose_variants(schema: Schema, types: Sequence[str]) -> list[Variant]:
    """Those whose first input has one of these types; all if there are none."""
    known = schema.types("inputs", 0)
    wanted = [full_type_name(word.strip()) for text in types for word in text.split(",")]
    for kind in wanted:
        if kind not in known:
            raise opweld.Error(f"{schema.name}: --types takes {', '.join(known)}; got {kind!r}")
    return [variant for variant in schema.variants if variant.inputs[0] in (wanted or known)]


def draw_samples(
    operator: opweld.Operator, variants: Sequence[Variant], cases: Sequence[str]
) -> list[Sample]:
    """The written cases; without any, a round one, an odd one and one with other attributes."""
    schema = operator.schema
    drawer = Drawer(operator, ["cpu"], seed=0)
    drawer.kernels = [len(schema.kernels) - 1]
    found = drawer.given(";".join(cases))
    if not found:
        first: dict[tuple[int, str], Drawn] = {}
        for drawn in drawer.everything(draws=0):
            first.setdefault((drawn.variant, drawn.probe), drawn)
        found = [drawn for drawn in first.values() if drawn.probe in _PROBES]
    kept = [drawn.case for drawn in found if schema.variants[drawn.variant] in variants]
    if not kept:
        reason = "" if found else drawer.refusal.removeprefix(f"{schema.name}: ")
        raise opweld.Error(
            f"{schema.name}: no valid case was found: {reason or 'none has these types'}"
        )
    return [Oracle(operator).sample(case) for case in kept]


def with_results(samples: Sequence[Sample], notes: list[str]) -> list[Sample]:
    """Those that the reference can compute."""
    kept = []
    for sample in samples:
        try:
            results(sample)
            kept.append(sample)
        except Skipped as reason:
            notes.append(f"A case has no golden data, since {reason}")
    return kept


def in_other_types(samples: Sequence[Sample], variants: Sequence[Variant]) -> list[Sample]:
    """The first sample's case in each variant that has no sample, where the reference takes it."""
    first, found = samples[0], []
    for variant in set(variants) - {sample.variant for sample in samples}:
        types = tuple(
            old and new for old, new in zip(first.case.types, variant.inputs, strict=True)
        )
        with contextlib.suppress(Skipped):
            results(sample := first.oracle.sample(replace(first.case, types=types)))
            found.append(sample)
    return found


def results(sample: Sample) -> list[Array]:
    """The oracle's, rounded once to the outputs' types."""
    pairs = zip(sample.expected, sample.variant.outputs, strict=False)
    with np.errstate(over="ignore"):
        return [np.asarray(result).astype(kind) for result, kind in pairs]


def attributes_of(sample: Sample) -> dict[str, Any]:
    given = sample.case.attributes
    return {a.name: given.get(a.name, a.default) for a in sample.oracle.operator.schema.attributes}


def tolerance_of(sample: Sample, index: int) -> tuple[float, float]:
    """An atol and an rtol that allow what `opweld check` does."""
    info, kind = sample.oracle.operator.schema.results[index], sample.variant.outputs[index]
    if not is_float(kind):
        return info.atol or 0.0, info.rtol or 0.0
    rtol = _rounded_up(3 * epsilon(kind)) if info.rtol is None else info.rtol
    if info.atol is not None:
        return info.atol, rtol
    with np.errstate(all="ignore"):  # a result may be infinite
        allowed = tolerance.at_most(sample, index)
    rest = allowed - rtol * tolerance.finite_size(sample.expected[index])
    return _rounded_up(float(np.max(rest, initial=0))), rtol


def _rounded_up(number: float) -> float:
    if number <= 0:
        return 0.0
    power = math.floor(math.log10(number))
    return float(f"{math.ceil(number / 10**power)}e{power}")
