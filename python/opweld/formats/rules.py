"""Finds every form that an operator's shape rule takes, for code that cannot call the library.

A tape reads integer attributes when it runs. But it holds for one set of ranks, and it bakes in
whatever `infer` read as a plain value, and the lengths of lists. Tracing with other values shows
which those are. Each form is then guarded by the values that it was traced with.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import opweld
from opweld.formats.description import MOST_RANK
from opweld.schema import AttributeInfo, is_group
from opweld.tape import Opcode, Step, Tape

Ranks = tuple[int, ...]  # -1 for an absent input
Values = tuple[Any, ...]  # of every attribute

_MOST_RANK_SETS = 4096
_MOST_FORMS = 4096
_MOST_COMPARED = 6  # settings in which each attribute is varied
_NEAR = 9  # integers from -_NEAR to _NEAR are all tried


class Rule(NamedTuple):
    """A tape without dead steps or attributes' values, so that equal rules compare equal."""

    steps: tuple[Step, ...]
    outputs: tuple[tuple[int, ...], ...]

    @classmethod
    def of(cls, tape: Tape) -> Rule:
        live = {step for output in tape.outputs for step in output}
        for index, (opcode, a, b, _, _) in reversed(list(enumerate(tape.steps))):
            if opcode >= Opcode.EXPECT or (index in live and opcode >= Opcode.SUM):
                live |= {index, a, b}
        moved = {old: new for new, old in enumerate(sorted(live))}
        steps = tuple(
            step._replace(a=moved[step.a], b=moved[step.b], value=0)
            if step.opcode >= Opcode.SUM
            else step._replace(value=step.value * (step.opcode == Opcode.CONSTANT))
            for step in map(tape.steps.__getitem__, moved)
        )
        return cls(steps, tuple(tuple(moved[step] for step in output) for output in tape.outputs))


@dataclass(frozen=True)
class Forms:
    by_value: tuple[int, ...]  # the attributes whose values are baked in
    by_length: tuple[int, ...]  # and those whose lengths are
    rules: Mapping[Values, Mapping[Ranks, Rule]]  # by those values, then those lengths


def find_forms(operator: opweld.Operator, known: Sequence[Mapping[str, Any]]) -> Forms:
    """`known` holds valid values of all the attributes, from which the search spreads."""
    return _Search(operator, [tuple(values.values()) for values in known]).run()


class _Search:
    def __init__(self, operator: opweld.Operator, seeds: list[Values]) -> None:
        self.operator, self.infos, self.seeds = operator, operator.schema.attributes, seeds
        self.traced: dict[Values, dict[Ranks, Rule]] = {}
        self.ranks = self._rank_sets()
        self.by_value: set[int] = set()
        self.by_length: set[int] = set()

    def run(self) -> Forms:
        while True:
            found = self._spread()
            settings = list(found.values())
            before = len(self.by_value), len(self.by_length)
            for values in [*self.seeds, *settings[:: math.ceil(len(settings) / _MOST_COMPARED)]]:
                self._compare(values)
            if before == (len(self.by_value), len(self.by_length)):
                rules = {key: self._trace(values) for key, values in found.items()}
                return Forms(*self._guards(), rules)

    def _guards(self) -> tuple[tuple[int, ...], tuple[int, ...]]:
        return tuple(sorted(self.by_value)), tuple(sorted(self.by_length - self.by_value))

    def _spread(self) -> dict[Values, Values]:
        """One valid setting for each combination of what is baked in."""
        by_value, by_length = self._guards()
        found: dict[Values, Values] = {}
        waiting, forms = list(self.seeds), 0
        for values in waiting:
            key = (*(values[i] for i in by_value), *(len(values[i]) for i in by_length))
            if key in found or not self._trace(values):
                continue
            found[key] = values
            if (forms := forms + len(self._trace(values))) > _MOST_FORMS:
                names = ", ".join(self.infos[i].name for i in by_value + by_length)
                raise opweld.Error(
                    f"{self.operator.schema.name}: the shape rule has over {_MOST_FORMS} forms, "
                    f"since `infer` reads {names} as plain values; use them as symbols"
                )
            for i in by_value:
                waiting += _changed(values, i, self._all_values(i))
            for i in by_length:
                waiting += _changed(values, i, _other_lengths(self.infos[i], values[i]))
        return found

    def _all_values(self, index: int) -> list[Any]:
        """Nothing if there is no end to them. Only the known cases' values are then kept."""
        info, seed = self.infos[index], self.seeds[0]
        if info.kind == "int":
            beyond = _changed(seed, index, (-_NEAR - 1, _NEAR + 1))
            return [] if any(map(self._trace, beyond)) else _other_values(info, seed[index])
        return _other_values(info, seed[index]) if info.kind in ("bool", "enum") else []

    def _compare(self, values: Values) -> None:
        own = self._trace(values)
        for i, info in enumerate(self.infos):
            # Values that are refused outright are left to the tape's checks and the bounds.
            others = _changed(values, i, _other_values(info, values[i]))
            if i not in self.by_value and any(self._trace(v) not in ({}, own) for v in others):
                self.by_value.add(i)
            if isinstance(values[i], tuple) and i not in self.by_length:
                others = _changed(values, i, _other_lengths(info, values[i]))
                forms = [(len(v[i]), self._trace(v)) for v in others]
                refused = set(range(1, MOST_RANK + 1)) - {n for n, rules in forms if rules}
                if refused or any(rules not in ({}, own) for _, rules in forms):
                    self.by_length.add(i)

    def _bind(self, values: Values) -> opweld.Instance:
        return self.operator.bind(**{a.name: v for a, v in zip(self.infos, values, strict=True)})

    def _trace(self, values: Values) -> dict[Ranks, Rule]:
        if values not in self.traced:
            self.traced[values] = dict(self._rules(values))
        return self.traced[values]

    def _rules(self, values: Values) -> Iterator[tuple[Ranks, Rule]]:
        try:
            instance = self._bind(values)
        except opweld.Error:
            return
        for ranks in self.ranks:
            try:
                tape = Tape.trace(instance, [None if rank < 0 else [1] * rank for rank in ranks])
            except opweld.Error:
                continue
            yield ranks, Rule.of(tape)

    def _rank_sets(self) -> list[Ranks]:
        schema = self.operator.schema
        shapes = [info.items() for info in schema.inputs]
        groups = sorted({item for shape in shapes for item in shape if is_group(item)})
        presences = [(True, False) if info.optional else (True,) for info in schema.inputs]
        if (MOST_RANK + 1) ** len(groups) * math.prod(map(len, presences)) > _MOST_RANK_SETS:
            raise opweld.Error(
                f"{schema.name}: the inputs have over {_MOST_RANK_SETS} combinations of ranks; "
                "give fewer of them a group of their own"
            )
        found: set[Ranks] = set()
        for sizes in itertools.product(range(MOST_RANK + 1), repeat=len(groups)):
            size = dict(zip(groups, sizes, strict=True))
            ranks = [sum(size.get(item, 1) for item in shape) for shape in shapes]
            for present in itertools.product(*presences):
                found.add(tuple(r if p else -1 for r, p in zip(ranks, present, strict=True)))
        return sorted(ranks for ranks in found if max(ranks) <= MOST_RANK)


def _changed(values: Values, index: int, others: Sequence[Any]) -> list[Values]:
    return [(*values[:index], other, *values[index + 1 :]) for other in others]


def _numbers(info: AttributeInfo, near: float) -> list[Any]:
    low = -(2**31) if info.min is None else max(info.min, -(2**31))
    high = 2**31 - 1 if info.max is None else min(info.max, 2**31 - 1)
    if info.kind.startswith("float"):
        options = [near / 2, near * 2, near + 1, near - 1, 0.0, (low + high) / 2]
    else:
        options = [*range(-_NEAR, _NEAR + 1), near - 1, near + 1, near * 2, int(low), int(high)]
    return sorted({option for option in options if low <= option <= high})


def _other_values(info: AttributeInfo, value: Any) -> list[Any]:
    if info.kind == "bool":
        return [False, True]
    if isinstance(value, str):
        return list(info.choices) or ["", f"{value}?"]
    if not isinstance(value, tuple):
        return _numbers(info, value)
    nearest = (sorted(_numbers(info, item), key=lambda n: abs(n - item))[:4] for item in value)
    return [other for i, items in enumerate(nearest) for other in _changed(value, i, items)]


def _other_lengths(info: AttributeInfo, value: Values) -> list[Values]:
    """Filled in several ways, since another attribute may allow only zeros, or only ones."""
    plain = [(min(_numbers(info, n), key=lambda m: abs(m - n), default=n),) for n in (0, 1)]
    fillings = dict.fromkeys(filter(None, [value, *plain]))
    return [(items * MOST_RANK)[:n] for items in fillings for n in range(MOST_RANK + 1)]
