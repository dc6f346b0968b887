"""Calls in a description's terms: drawing them, and putting them to an operator."""

from __future__ import annotations

import contextlib
import math
import random
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

import opweld
from opweld.check.case import Case
from opweld.check.engines import Array
from opweld.check.sample import Oracle, Sample
from opweld.formats.cpp import shortest
from opweld.formats.description import Attribute, Description, Range, Tensor
from opweld.formats.expressions import Ref, substitute
from opweld.schema import is_group

Shape = tuple[int, ...]

_ATTEMPTS = 1500
_MOST_ELEMENTS = 1 << 22
_SIZES = (1, 2, 3, 4, 5, 6, 8, 12, 16, 32)
_WHOLE = (-1, 0, 1, 1, 2, 2, 3, 4, 6, 8, 12)
_REAL = (-0.5, 0.001, 0.1, 0.5, 1.5)


@dataclass(frozen=True)
class Call:
    types: Mapping[str, str]  # of the inputs, by the file's names
    attributes: Mapping[str, Any]
    shapes: Mapping[str, Shape]  # of the inputs and weights that are given

    def numbers(self) -> dict[Ref, Any]:
        found = {
            Ref(n, 0): len(v) if isinstance(v, tuple) else v for n, v in self.attributes.items()
        }
        return found | {
            Ref(n, i): e for n, shape in self.shapes.items() for i, e in enumerate(shape)
        }

    def changed(self, numbers: Mapping[Ref, int]) -> Call:
        attributes = {
            name: numbers.get(Ref(name, 0), value) if isinstance(value, int) else value
            for name, value in self.attributes.items()
        }
        shapes = {
            name: tuple(numbers.get(Ref(name, axis), old) for axis, old in enumerate(shape))
            for name, shape in self.shapes.items()
        }
        return replace(self, attributes=attributes, shapes=shapes)

    def __str__(self) -> str:
        tensors = [f"{n}:{self.types.get(n, '')}{list(shape)}" for n, shape in self.shapes.items()]
        return " ".join(
            [*tensors, *(f"{name}={value!a}" for name, value in self.attributes.items())]
        )


@dataclass(frozen=True, repr=False)
class Holding:
    """Any list that has this element."""

    attribute: Attribute
    index: int
    value: Any

    def within(self, items: tuple[Any, ...]) -> tuple[Any, ...]:
        return (*items[: self.index], self.value, *items[self.index + 1 :])

    def __repr__(self) -> str:
        return f"({'_, ' * self.index}{self.value}, ...)"


class Caller:
    """Inputs and outputs are matched by position, as in TensorRT, and attributes by name."""

    def __init__(self, operator: opweld.Operator, said: Description, seed: int) -> None:
        self.operator, self.schema, self.seed = operator, operator.schema, seed
        bound = {weight.name for weight in said.weights}
        self.own_inputs = [info for info in self.schema.inputs if info.name not in bound]
        self.said = said = replace(
            said, inputs=said.inputs or [Tensor(i.name) for i in self.own_inputs]
        )
        # The file's name for each of the operator's inputs; empty if it has none.
        spoken = {own.name: t.name for own, t in zip(self.own_inputs, said.inputs, strict=False)}
        self.names = [
            i.name if i.name in bound else spoken.get(i.name, "") for i in self.schema.inputs
        ]
        self.solved, _ = said.solve()
        self.random = random.Random(seed)
        self.refusal = ""  # of the first call that the latest search saw refused

    def _tensors(self, call: Call) -> Iterator[tuple[str, Shape] | None]:
        """The type and shape of each of the operator's inputs."""
        stated = {**call.types, **{w.name: w.type for w in self.said.weights}}
        kinds = [stated.get(name) if name in call.shapes else None for name in self.names]
        variant = self.schema.variants[self.operator.bind(**call.attributes).variant(kinds)]
        for info, name, kind in zip(self.schema.inputs, self.names, variant.inputs, strict=True):
            if name not in call.shapes:
                yield None
                continue
            size = math.prod(call.shapes[name])
            yield kind, (size,) if info.is_flattened else call.shapes[name]

    def sample(self, call: Call, make: Callable[[int, str, Shape], Array]) -> Sample:
        """`make` gives the data of an input from its index, type and shape."""
        inputs = [t and make(i, *t) for i, t in enumerate(self._tensors(call))]
        types = tuple(None if x is None else x.dtype.name for x in inputs)
        constants = tuple(w.name for w in self.said.weights if w.name in call.shapes)
        case = Case({}, call.attributes, types, constants, seed=self.seed)
        return Sample(Oracle(self.operator), case, inputs)

    def plan(self, call: Call) -> tuple[Sequence[str], Sequence[Shape]]:
        """The outputs' types and shapes. Raises `opweld.Error` if the operator refuses."""
        if sum(math.prod(max(n, 1) for n in s) for s in call.shapes.values()) > _MOST_ELEMENTS:
            raise opweld.Error(f"the call has over {_MOST_ELEMENTS:,} elements, and is not tried")
        sample = self.sample(call, lambda _, kind, shape: np.zeros(shape, kind))
        instance = self.operator.bind(**call.attributes, **sample.node("cpu").constants)
        plan = instance.plan(
            [x if x is None else (x.dtype.name, x.shape, None) for x in sample.inputs]
        )
        return self.schema.variants[plan.variant].outputs, plan.shapes

    def takes(self, call: Call) -> bool:
        try:
            self.plan(call)
        except opweld.Error as error:
            self.refusal = self.refusal or f"{call}: {error}"
            return False
        return True

    def admits(self, call: Call) -> bool:
        """Whether the file allows it. A condition on a tensor that is left out holds."""
        numbers = call.numbers()
        tensors = [t for t in self.said.inputs + self.said.weights if t.name in call.shapes]
        return (
            all(t.rank in (None, len(call.shapes[t.name])) for t in tensors)
            and all(n >= 0 for shape in call.shapes.values() for n in shape)
            and all(a.admits(call.attributes[a.name]) for a in self.said.attributes)
            and all(substitute(condition, numbers) != 0 for condition in self.said.limits())
        )

    def search(
        self,
        types: Sequence[Mapping[str, str]],
        attributes: Mapping[str, Any],
        numbers: Mapping[Ref, int],
    ) -> Iterator[Call]:
        """Calls with these attributes and extents that the file allows and the operator takes.

        Few files state every condition, so shapes come from the file and the definition in turn.
        """
        self.refusal = ""
        for attempt in range(_ATTEMPTS):
            values = {a.name: self._value(a) for a in self.said.attributes} | dict(attributes)
            for name, value in attributes.items():
                if isinstance(value, Holding):
                    values[name] = value.within(self._value(value.attribute))
            call = Call(self.random.choice(types), values, {})
            try:
                source = self._proposed if attempt % 2 else self._described
                shapes = source(call, numbers)
            except opweld.Error as error:
                self.refusal = self.refusal or f"{call}: {error}"
                continue
            call = replace(call, shapes=shapes)
            if numbers.items() <= call.numbers().items() and self.admits(call) and self.takes(call):
                yield call

    def unrestricted(self, calls: Sequence[Call]) -> Iterator[Call]:
        """These calls with other extents, which the definition proposes without the file."""
        for call in self.random.choices(calls, k=_ATTEMPTS // 8):
            with contextlib.suppress(opweld.Error):
                shapes = self._proposed(call, {})
                if all(len(s) == len(call.shapes.get(n, s)) for n, s in shapes.items()):
                    yield replace(call, shapes=shapes)

    def _is_given(self, name: str, call: Call) -> bool:
        if weight := next((w for w in self.said.weights if w.name == name), None):
            return not weight.optional or self.random.random() < 0.7
        is_optional = self.schema.inputs[self.names.index(name)].optional
        return bool(name) and (name in call.types or not is_optional)

    def _size(self, numbers: Mapping[Ref, int], allowed: Range) -> int:
        wanted = [n for n in numbers.values() if n in allowed and self.random.random() < 0.3]
        sizes = wanted or [n for n in _SIZES if n in allowed] or [int(allowed.low)]
        return self.random.choice(sizes)

    def _described(self, call: Call, numbers: Mapping[Ref, int]) -> dict[str, Shape]:
        any_rank = self.random.randint(1, 5)
        shapes = {
            t.name: tuple(
                self._size(numbers, extent)
                for extent in t.extents or [Range(0)] * (any_rank if t.rank is None else t.rank)
            )
            for t in self.said.inputs + self.said.weights
            if self._is_given(t.name, call)
        }
        free = replace(call, shapes=shapes).changed(numbers)
        known = free.numbers()
        solved = {ref: substitute(e, known) for ref, e in self.solved.items()}
        return dict(free.changed({r: n for r, n in solved.items() if isinstance(n, int)}).shapes)

    def _proposed(self, call: Call, numbers: Mapping[Ref, int]) -> dict[str, Shape]:
        rank, is_uniform = self.random.randint(0, 4), self.random.random() < 0.5
        by_axis: dict[str, int] = {}

        def choose(name: str) -> int:
            if is_group(name):
                return rank if is_uniform else self.random.randint(0, 4)
            # Two groups most often have to agree.
            key = name[name.find("[") :] if is_uniform and "[" in name else name
            return by_axis.setdefault(key, self._size(numbers, Range(0)))

        shapes = self.operator.bind(**call.attributes).propose(choose)
        named = zip(self.names, shapes, strict=True)
        return {name: shape for name, shape in named if name and self._is_given(name, call)}

    def _value(self, attribute: Attribute) -> Any:
        draw = self.random
        tested = [
            v for c in self.said.configs.values() for v in c.attributes.get(attribute.name, ())
        ]
        if tested and draw.random() < 0.5:
            return draw.choice(tested)
        default = next(a.default for a in self.schema.attributes if a.name == attribute.name)
        # Lists and choices often have to fit one another, which their defaults do.
        if isinstance(default, tuple | str) and draw.random() < 0.3:
            return default
        if attribute.kind == "string":
            return draw.choice(attribute.choices or tested or [""])
        if not attribute.is_list:
            return self._element(attribute, 0)
        lengths = [n for n in range(7) if n in attribute.length] or [int(attribute.length.low)]
        return tuple(self._element(attribute, i) for i in range(min(draw.choice(lengths), 1 << 12)))

    def _element(self, attribute: Attribute, index: int) -> Any:
        allowed = attribute.range_at(index)
        near = [n for n in (_REAL if attribute.is_real else _WHOLE) if n in allowed]
        ends = [shortest(end) if attribute.is_real else end for end in (allowed.low, allowed.high)]
        return self.random.choice(
            attribute.choices or near or list(filter(math.isfinite, ends)) or [0]
        )
