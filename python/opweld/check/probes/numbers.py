"""Probes of the values themselves."""

from __future__ import annotations

import numpy as np

from opweld.check.data import is_float
from opweld.check.judge import describe_difference, different_bits
from opweld.check.outcome import Fault, Skipped, Unfit
from opweld.check.rig import Rig

_REPEATS = 4


def nonfinite(rig: Rig) -> None:
    """Only one element is planted at a time, so that the rest of the results stay finite."""
    infos = rig.schema.inputs
    floats = [(i, x) for i, x in rig.free_inputs() if x.size and is_float(x.dtype)]
    open_inputs = [(i, x) for i, x in floats if infos[i].low is None and infos[i].high is None]
    if not floats:
        raise Unfit("it has no floating input")
    if not open_inputs:
        raise Skipped("every floating input has a range, which NaN and infinity are outside")
    for index, x in open_inputs:
        middle = x.size // 2
        # A run of -inf is what a mask looks like.
        plants = [
            (np.nan, 0, 1),
            (np.nan, x.size - 1, 1),
            (np.inf, middle, 1),
            (-np.inf, middle, 1),
        ]
        for value, first, count in [*plants, (-np.inf, 0, max(middle, 1))]:
            planted = x.copy()
            planted.reshape(-1)[first : first + count] = value
            inputs = [planted if i == index else y for i, y in enumerate(rig.sample.inputs)]
            name, at = infos[index].name, [int(i) for i in np.unravel_index(first, x.shape)]
            where = f"{name}{at} is" if count == 1 else f"the first {count} elements of {name} are"
            rig.verify(rig.sample.changed(inputs), f"{where} {value}")


def repeat(rig: Rig) -> None:
    firsts = rig.call(rig.sample.inputs)
    for _ in range(_REPEATS):
        results = rig.call(rig.sample.inputs)
        for info, first, again in zip(rig.schema.results, firsts, results, strict=True):
            if first.shape != again.shape:
                raise Fault(
                    "not-repeatable", f"'{info.name}' has {len(first)} rows, then {len(again)}"
                )
            if (wrong := different_bits(again, first)).any():
                message = describe_difference(info.name, wrong, again, first, "the first time")
                raise Fault("not-repeatable", message)
