"""Makes a failing case small."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator
from dataclasses import replace

from opweld.check.case import Case
from opweld.check.trial import Finding
from opweld.schema import Schema


def shrink(
    schema: Schema,
    case: Case,
    finding: Finding,
    attempt: Callable[[Case], Finding | None],
    seconds: float,
) -> tuple[Case, Finding]:
    """The smallest case found in about that time that fails in the same way, and its finding."""
    deadline = time.monotonic() + seconds
    tried = {case}
    while True:
        for simpler in _simpler(schema, case):
            if time.monotonic() > deadline:
                return case, finding
            if simpler in tried:
                continue
            tried.add(simpler)
            if (found := attempt(simpler)) and is_alike(found, finding):
                case, finding = simpler, found
                break
        else:
            return case, finding


def is_alike(one: Finding, other: Finding) -> bool:
    def kind(finding: Finding) -> tuple[object, ...]:
        return family(finding.cause), finding.stage.probe, finding.stage.in_oracle

    return kind(one) == kind(other)


def family(cause: str) -> str:
    """One dropped term of a long sum looks like rounding, and of a short one does not."""
    return "values" if cause == "precision" else cause


def _simpler(schema: Schema, case: Case) -> Iterator[Case]:
    """The boldest steps first. No size becomes 0, which would be another kind of case."""
    extents = case.extents()
    yield case.resized({slot: min(extent, 1) for slot, extent in extents.items()})
    for name, size in case.sizes.items():
        if isinstance(size, tuple) and len(size) > 1:
            for axis in range(len(size)):
                yield replace(case, sizes={**case.sizes, name: size[:axis] + size[axis + 1 :]})
    largest_first = sorted(extents.items(), key=lambda item: -item[1])
    for slot, extent in largest_first:
        yield from (case.resized({slot: n}) for n in (1, 2, 3) if n < extent)
    for attribute in schema.attributes:
        if attribute.name in case.attributes and attribute.default is not None:
            rest = {name: v for name, v in case.attributes.items() if name != attribute.name}
            yield replace(case, attributes=rest)
    yield replace(case, constants=())
    yield replace(case, channels_last=())
    yield from (case.without(i, schema) for i, info in enumerate(schema.inputs) if info.optional)
    for slot, extent in largest_first:
        steps = (extent // 8, extent // 2, extent // 2 + 1, extent * 3 // 4, extent - 1)
        yield from (case.resized({slot: n}) for n in steps if 3 < n < extent)
