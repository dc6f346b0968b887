"""Draws valid cases from a definition.

Each kernel gets an easy case that it takes. The hard ones are changes of that, one thing at a time,
so they mostly stay valid, and a failure names what caused it.
"""

from __future__ import annotations

import functools
import math
import random
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

import opweld
from opweld.check.case import Case, Outline, Size, Slot, parse
from opweld.check.data import channels_last_strides, shapes_of
from opweld.check.engines import ANY_KERNEL
from opweld.schema import AttributeInfo, Variant

_ROUND = (32, 64, 128)
_ROUND_LEADING = (2, 4, 8)
_POWERS = (2, 4, 8, 16, 32, 64, 128)
_ODD = (3, 5, 7, 17, 33, 65, 127)
_LONG = (4099, 4096, 1031, 1024, 259, 256)
GRID_LIMIT = 65535  # of a CUDA grid, in y and z
_SMALL = (1, 2, 3, 4, 5, 6, 8, 9, 12, 16)
_ANY = (*_SMALL, *_ODD, 24, 32, 48, 64, 96, 100, 128, 192, 256, 384, 512, 768, 1024, 2048, 4096)

_EASY_WORK = 1 << 15
_MOST_WORK = 1 << 19
_MOST_ELEMENTS = 1 << 22
_MOST_GIVEN_ELEMENTS = 1 << 28
_ATTEMPTS = 400


@dataclass(frozen=True)
class Drawn:
    case: Case
    probe: str  # what is special about it
    variant: int
    kernels: tuple[int, ...]  # those that take it
    elements: int  # in all its tensors


class Drawer:
    def __init__(
        self,
        operator: opweld.Operator,
        devices: Sequence[str],
        seed: int,
        may_vary: Callable[[str], bool] = lambda attribute: True,
    ) -> None:
        self.operator, self.schema, self.seed = operator, operator.schema, seed
        self.random = random.Random(f"{seed} {self.schema.name}")
        self.kernels = [k for k, info in enumerate(self.schema.kernels) if info.device in devices]
        self.varied = [a for a in self.schema.attributes if may_vary(a.name)]
        self.weights = tuple(info.name for info in self.schema.inputs if info.weight)
        self.refusal = ""  # why the latest case was not valid

    def everything(self, draws: int) -> list[Drawn]:
        given = self.given(self.schema.cases)
        found: list[Drawn | None] = []
        for index in range(len(self.schema.variants)):
            for easy in self.easy(index, given):
                found += [easy, *self._harder(easy.case)]
        found += [*given, self._past_grid_limit(found[0].case) if found and found[0] else None]
        for i in range(draws):
            variant = self.schema.variants[i % len(self.schema.variants)]
            found.append(self._search(Outline(), variant, "random", easy_attempts=0))
        unique: dict[Case, Drawn] = {}
        for drawn in filter(None, found):
            unique.setdefault(drawn.case, drawn)
        return list(unique.values())

    def given(self, text: str) -> list[Drawn]:
        """Written cases, in every type that they allow."""
        found = [d for outline in parse(text, self.schema) for d in self.completed(outline)]
        return list({drawn.case: drawn for drawn in found}.values())

    def completed(self, outline: Outline, most: int = _MOST_GIVEN_ELEMENTS) -> list[Drawn]:
        asked = [outline.types.get(info.name) for info in self.schema.inputs]
        self.refusal = "no variant has these types"
        options = (
            self._search(outline, variant, "cases", most=most)
            for variant in self.schema.variants
            if all(kind in (None, own) for kind, own in zip(asked, variant.inputs, strict=True))
        )
        found = list(filter(None, options))
        if not found:
            name = self.schema.name
            reason = self.refusal.removeprefix(f"{name}: ")
            raise opweld.Error(f"{name}: the case '{outline.text}' is not valid: {reason}")
        if any(kernel.packs for kernel in self.schema.kernels) and not outline.constants:
            bound = [self.assess(self._with_constants(d.case), "cases", most) for d in found]
            found += filter(None, bound)
        return found

    def easy(self, index: int, given: Sequence[Drawn]) -> list[Drawn]:
        """As few easy cases of one variant as it takes to reach every kernel."""
        variant = self.schema.variants[index]
        found: list[Drawn] = []
        for kernel in reversed([k for k in self.kernels if k in variant.kernels]):
            if any(kernel in drawn.kernels for drawn in found):
                continue
            written = [d for d in given if d.variant == index and kernel in d.kernels]
            outline = Outline(constants=list(self.weights * self.schema.kernels[kernel].packs))
            options = [*written, self._search(outline, variant, "values", kernel=kernel)]
            if not any(options) and self.schema.kernels[kernel].strided:
                outline.channels_last = [
                    info.name for info in self.schema.inputs if not info.weight
                ]
                options = [self._search(outline, variant, "values", kernel=kernel)]
            if best := min(filter(None, options), key=lambda d: d.elements, default=None):
                found.append(replace(best, probe="values"))
        return found

    def assess(
        self, case: Case, probe: str, most: int = _MOST_ELEMENTS, wanted: int | None = None
    ) -> Drawn | None:
        """None if the definition or the `wanted` kernel refuses the case, or it is too large."""
        try:
            instance = self.operator.bind(**case.attributes)
            shapes = shapes_of(instance, case)
            layouts = [
                None
                if kind is None or shape is None
                else (
                    kind,
                    shape,
                    channels_last_strides(shape) if info.name in case.channels_last else None,
                )
                for info, kind, shape in zip(self.schema.inputs, case.types, shapes, strict=True)
            ]
            plan = instance.plan(layouts, "cpu", len(self.schema.kernels) - 1)
        except opweld.Error as error:
            self.refusal = str(error)
            return None
        elements = sum(math.prod(shape) for shape in (*shapes, *plan.shapes) if shape is not None)
        if elements > most:
            self.refusal = f"its tensors may have up to {most:,} elements, and have {elements:,}"
            return None
        constants = {
            info.name: np.zeros(layout[1], layout[0])
            for info, layout in zip(self.schema.inputs, layouts, strict=True)
            if info.name in case.constants and layout
        }

        # Binding copies and packs the constants, and on a shared GPU each copy waits for its turn.
        @functools.cache
        def bound(device: str) -> opweld.Instance:
            return self.operator.bind(device, **case.attributes, **constants)

        def takes(kernel: int) -> bool:
            device = self.schema.kernels[kernel].device
            try:
                bound(device).plan(layouts, device, kernel)
            except opweld.Error:
                return False
            return True

        if wanted is not None and not takes(wanted):
            return None
        return Drawn(case, probe, plan.variant, tuple(filter(takes, self.kernels)), elements)

    def neighbours(self, case: Case, kernel: int) -> list[Case]:
        """Larger and smaller cases for the same instance, the largest first."""
        instance = self.operator.bind(**case.attributes)
        fixed = [i for i, info in enumerate(self.schema.inputs) if info.name in case.constants]
        shapes = shapes_of(instance, case)
        found: dict[Case, int] = {}
        for slot, extent in case.extents().items():
            for options in ((2 * extent + 1, 2 * extent), (extent // 2,)):
                resized = (self.assess(case.resized({slot: max(n, 1)}), "") for n in options)
                for drawn in filter(None, resized):
                    now = shapes_of(instance, drawn.case)
                    if kernel in (ANY_KERNEL, *drawn.kernels) and all(
                        now[i] == shapes[i] for i in fixed
                    ):
                        found[drawn.case] = drawn.elements
                        break
        found.pop(case, None)
        return sorted(found, key=found.__getitem__, reverse=True)

    def other_attributes(self, case: Case) -> Iterator[Drawn]:
        for attribute in self.varied:
            current = case.attributes.get(attribute.name, attribute.default)
            for value in _values_to_try(attribute, self.random):
                changed = replace(case, attributes={**case.attributes, attribute.name: value})
                if value != current and (drawn := self.assess(changed, "attributes")):
                    yield drawn

    def _harder(self, easy: Case) -> Iterator[Drawn | None]:
        extents = easy.extents()
        yield from self.other_attributes(easy)
        for index, info in enumerate(self.schema.inputs):
            if info.optional:
                yield self.assess(easy.without(index, self.schema), "attributes")
        yield self.assess(self._with_constants(easy), "attributes")

        odd = dict(zip(extents, self.random.choices(_ODD, k=len(extents)), strict=True))
        yield self.assess(_within(easy.resized(odd), _EASY_WORK, _ODD), "odd")
        for slot, extent in extents.items():
            yield self.assess(easy.resized({slot: extent + 1 + extent % 2}), "odd")
            yield self.assess(easy.resized({slot: 3}), "odd")
        yield self.assess(easy.resized(dict.fromkeys(extents, 1)), "ones")
        for slot in extents:
            yield self.assess(easy.resized({slot: 1}), "ones")
            yield self.assess(easy.resized({slot: 0}), "empty")
            yield from self._longest(easy, slot)
        for name, size in easy.sizes.items():
            if isinstance(size, tuple):
                for other, probe in (((), "ones"), (size[-1:], "odd"), ((3, *size), "odd")):
                    yield self.assess(replace(easy, sizes={**easy.sizes, name: other}), probe)

    def _longest(self, easy: Case, slot: Slot) -> Iterator[Drawn | None]:
        """Once beside the easy sizes, which the same kernels take, and once at its full length."""
        few_rows = {other: min(n, 2) for other, n in easy.extents().items() if other[1] is not None}
        beside = [easy.resized({**few_rows, slot: length}) for length in _LONG]
        full = [_within(case, _MOST_WORK, _POWERS, [slot]) for case in beside]
        for cases in (beside, full):
            drawn = (self.assess(case, "long") for case in cases if work_of(case) <= _MOST_WORK)
            yield next(filter(None, drawn), None)

    def _past_grid_limit(self, easy: Case) -> Drawn | None:
        """Only independent rows are sure to be cheap in such numbers."""
        has_gpu = any(self.schema.kernels[k].device == "cuda" for k in self.kernels)
        if not (has_gpu and self.schema.independent):
            return None
        narrow = easy.resized(dict.fromkeys(easy.extents(), 1))
        return self.assess(narrow.resized({("...", 0): GRID_LIMIT + 2}), "long")

    def _with_constants(self, case: Case) -> Case:
        tensors = zip(self.schema.inputs, case.types, strict=True)
        return replace(case, constants=tuple(i.name for i, kind in tensors if i.weight and kind))

    def _search(
        self,
        outline: Outline,
        variant: Variant,
        probe: str,
        kernel: int | None = None,
        easy_attempts: int = 8,
        most: int = _MOST_ELEMENTS,
    ) -> Drawn | None:
        """Completes the outline, first with round sizes and default attributes, then with any."""
        first_refusal = ""
        for attempt in range(_ATTEMPTS):
            try:
                case = self._complete(
                    outline, variant, attempt < easy_attempts, attempt % 2 == 1 or probe == "random"
                )
            except opweld.Error as error:
                first_refusal = first_refusal or str(error)
                continue
            if drawn := self.assess(case, probe, most, kernel):
                return drawn
            first_refusal = first_refusal or self.refusal
        self.refusal = first_refusal
        return None

    def _complete(self, outline: Outline, variant: Variant, easy: bool, varies: bool) -> Case:
        draw = self.random
        varies = varies and not easy and not outline.text
        attributes = {
            a.name: draw.choice(_values_to_try(a, draw))
            for a in self.schema.attributes
            if a.default is None or (varies and a in self.varied and draw.random() < 0.5)
        } | outline.attributes
        types = tuple(
            outline.types.get(
                info.name, None if varies and info.optional and draw.random() < 0.3 else kind
            )
            for info, kind in zip(self.schema.inputs, variant.inputs, strict=True)
        )
        names = _size_names(self.operator.bind(**attributes))
        for unknown in outline.sizes.keys() - set(names):
            known = ", ".join([*names, *(a.name for a in self.schema.attributes)])
            raise opweld.Error(f"there is no size or attribute '{unknown}'; there are {known}")

        sizes: dict[str, Size] = {}
        palette = _ROUND if easy else draw.choice((_SMALL, _ANY, _ANY))
        for name in names:
            sizes[name] = (
                self._group(sizes, names, easy) if name.startswith("...") else draw.choice(palette)
            )
        case = Case(
            sizes | outline.sizes, attributes, types, (), tuple(outline.channels_last), self.seed
        )
        fixed = [slot for slot in case.extents() if slot[0] in outline.sizes]
        if easy:
            case = _within(case, _EASY_WORK, _POWERS, fixed)
        else:
            case = _within(case, _MOST_WORK // 4, _ANY, fixed)
        weights = self._with_constants(case).constants
        is_bound = varies and draw.random() < 0.3
        return replace(
            case, constants=tuple(w for w in weights if is_bound or w in outline.constants)
        )

    def _group(self, earlier: dict[str, Size], names: Sequence[str], easy: bool) -> Size:
        draw = self.random
        groups = [size for size in earlier.values() if isinstance(size, tuple)]
        if groups and draw.random() < 0.8:
            # Two groups most often have to broadcast.
            tail = groups[0][0 if easy else draw.randint(0, len(groups[0])) :]
            return tuple(1 if not easy and draw.random() < 0.3 else extent for extent in tail)
        if not easy:
            return tuple(draw.choices(_SMALL + _ODD, k=draw.randint(1, 3)))
        is_whole_shape = all(name.startswith("...") for name in names)
        return (
            draw.choice(_ROUND_LEADING),
            draw.choice(_ROUND if is_whole_shape else _ROUND_LEADING),
        )


def _size_names(instance: opweld.Instance) -> list[str]:
    names: list[str] = []

    def choose(name: str) -> int:
        names.append(name)
        return 0 if name.startswith("...") else 1024

    instance.propose(choose)
    return names


def work_of(case: Case) -> int:
    """The product of its sizes stands for the work of the reference."""
    return math.prod(max(extent, 1) for extent in case.extents().values())


def _within(case: Case, work: int, palette: Sequence[int], fixed: Sequence[Slot] = ()) -> Case:
    """Lowers the largest sizes, to others of the palette, until the work is small enough."""
    while work_of(case) > work:
        free = {
            s: n for s, n in case.extents().items() if s not in fixed and n > max(2, min(palette))
        }
        if not free:
            break
        slot = max(free, key=free.__getitem__)
        case = case.resized({slot: max(n for n in palette if n < free[slot])})
    return case


def _values_to_try(attribute: AttributeInfo, draw: random.Random) -> list[Any]:
    default = attribute.default
    if attribute.kind == "bool":
        return [False, True]
    if attribute.kind in ("enum", "string"):
        return list(attribute.choices) or [default or ""]
    numbers = _whole_numbers if attribute.kind.startswith("int") else _real_numbers
    if not attribute.kind.endswith("s"):
        return numbers(attribute, default, draw)
    # A definition may index a list without looking at its length, so the default's is kept.
    patterns = [default] * 2 if default else [(None,) * length for length in (1, 2, 3, 4)]
    return [
        tuple(draw.choice(numbers(attribute, item, draw)) for item in pattern)
        for pattern in patterns
    ]


def _whole_numbers(attribute: AttributeInfo, near: int | None, draw: random.Random) -> list[int]:
    centre = 2 if near is None else near
    # Unless a definition says that it takes less, zero and negative numbers may be nonsense.
    low = min(centre, 1) if attribute.min is None else math.ceil(attribute.min)
    high = max(centre, low) + 3 if attribute.max is None else math.floor(attribute.max)
    low = min(low, high)
    options = {centre - 1, centre + 1, draw.randint(centre, centre + 3)}
    options |= {end for end in (low, high) if abs(end - centre) <= 32}
    return sorted({min(max(option, low), high) for option in options})


def _real_numbers(attribute: AttributeInfo, near: float | None, draw: random.Random) -> list[float]:
    low = -math.inf if attribute.min is None else attribute.min
    high = math.inf if attribute.max is None else attribute.max
    options = [(near or 1) * draw.uniform(0.3, 0.8), (near or 1) * draw.uniform(1.5, 3)]
    # A tiny default, like an epsilon, changes nothing that can be seen until it is large.
    start, end = max(low, -4), min(high, 4)
    if math.isfinite(high - low):
        options[1] = draw.uniform(start, end) if start < end else draw.uniform(low, high)
    elif near and 0 < near < 1e-3:
        options[1] = draw.uniform(0.1, 0.5)
    return [min(max(float(f"{option:.3g}"), low), high) for option in options]
