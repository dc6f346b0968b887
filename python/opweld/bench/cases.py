"""Chooses the cases to time."""

from __future__ import annotations

from collections.abc import Collection, Sequence

from opweld.check.case import Outline, parse
from opweld.check.draw import Drawer, Drawn, work_of

_LARGE_ELEMENTS = 1 << 22  # enough for the memory, and not the call, to set the time
_LARGE_WORK = 1 << 26
_LONGEST = 4096  # of a named size, whose cost may be quadratic
_MOST_ELEMENTS = 1 << 32


def choose(drawer: Drawer, texts: Sequence[str]) -> list[Drawn]:
    """The written cases, with their open sizes made large; failing those, small and large ones."""
    schema = drawer.schema
    outlines = list(parse(";".join(texts) or schema.cases, schema))
    found = [
        _grown(drawer, drawn, outline)
        for outline in outlines
        for drawn in _covering(drawer.completed(outline, _MOST_ELEMENTS))
    ]
    if not texts:
        easy = [d for index in range(len(schema.variants)) for d in drawer.easy(index, [])]
        for drawn in _covering(easy, {kernel for d in found for kernel in d.kernels}):
            found += [drawn, _grown(drawer, drawn, Outline())]
    return list({drawn.case: drawn for drawn in found}.values())


def _covering(options: Sequence[Drawn], reached: Collection[int] = ()) -> list[Drawn]:
    """The first, and then only those that bring in another kernel."""
    chosen, kernels = [], set(reached)
    for drawn in options:
        if not kernels.issuperset(drawn.kernels):
            chosen.append(drawn)
            kernels.update(drawn.kernels)
    return chosen


def _grown(drawer: Drawer, drawn: Drawn, outline: Outline) -> Drawn:
    """Doubles the open sizes in turn, as long as the same kernels take the case."""
    slots = [slot for slot in drawn.case.extents() if slot[0] not in outline.sizes]
    while slots and drawn.elements < _LARGE_ELEMENTS and work_of(drawn.case) < _LARGE_WORK:
        slot = slots.pop(0)
        extent = 2 * drawn.case.extents()[slot]
        larger = drawer.assess(drawn.case.resized({slot: extent}), "", _MOST_ELEMENTS)
        is_bounded = extent <= _LONGEST or slot[1] is not None
        if (
            larger
            and is_bounded
            and larger.elements > drawn.elements
            and set(larger.kernels) >= set(drawn.kernels)
        ):
            drawn = larger
            slots.append(slot)
    return drawn
