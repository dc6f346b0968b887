"""The claim that leading dimensions are independent."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Sequence

import numpy as np

from opweld.check import tolerance
from opweld.check.data import laid_out
from opweld.check.engines import Array
from opweld.check.judge import describe_difference, different_bits, outside
from opweld.check.outcome import Fault, Unfit
from opweld.check.rig import Rig
from opweld.tape import Tape


def independence(rig: Rig) -> None:
    sample = rig.sample
    leading = sample.case.sizes.get("...")
    if not isinstance(leading, tuple) or math.prod(leading) < 2:
        raise Unfit("it has no batch")
    instance = sample.oracle.operator.bind(**sample.case.attributes)
    tape = Tape.trace(instance, [None if x is None else x.shape for x in sample.inputs])
    batched = {i for i, _ in rig.free_inputs() if tape.leading_inputs[i] >= 0}
    whole = rig.call(sample.inputs)

    last = tuple(slice(extent - 1, extent) for extent in leading)
    parts = [(slice(0, 1),) * len(leading), last, tuple(slice(n // 3, n) for n in leading)]
    for part in parts:
        inputs = [
            np.ascontiguousarray(x[part]) if i in batched and x is not None else x
            for i, x in enumerate(sample.inputs)
        ]
        rows = ", ".join(f"{piece.start}:{piece.stop}" for piece in part)
        with contextlib.suppress(Unfit):
            alone = rig.call(
                laid_out(rig.schema, sample.case, inputs), f"the rows [{rows}] are run alone"
            )
            _compare(rig, whole, part, alone)

    # The kernel may take no smaller batch, but it takes this one.
    others = list(sample.redrawn(salt=1).inputs)
    for i, (own, other) in enumerate(zip(sample.inputs, others, strict=True)):
        others[i] = own
        if i in batched and own is not None and other is not None:
            mixed = others[i] = other.copy()
            mixed[last] = own[last]
    results = rig.call(sample.changed(others).inputs, "every row but the last has other values")
    _compare(rig, whole, last, [result[last] for result in results])


def _compare(
    rig: Rig, whole: Sequence[Array], part: tuple[slice, ...], apart: Sequence[Array]
) -> None:
    for index, (info, got) in enumerate(zip(rig.schema.results, apart, strict=True)):
        before = whole[index][part]
        wrong = different_bits(got, before)
        if wrong.any() and not rig.schema.same_bits:
            wrong = outside(got, before, 2 * tolerance.at_most(rig.sample, index)[part])
        if wrong.any():
            claim = "the same bits" if rig.schema.same_bits else "independent rows"
            message = describe_difference(info.name, wrong, got, before, "in the first batch")
            raise Fault("dependent-rows", f"it claims {claim}, but {message}")
