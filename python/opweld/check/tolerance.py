"""How far a right kernel's result may be from the oracle's.

    allowed = 2 eps(output type) * |y|  +  u * (16 + 4 sqrt(n)) * (|y| + size of the terms)

The first part is the rounding of the result, and of the few factors that a fused operator stores in
its type on the way. The second is arithmetic in float, whose unit roundoff is u: a few roundings,
and the random walk of a sum of n terms. TF32 and half-precision accumulators have a u that is 8,192
times larger, so they do not fit.
"""

from __future__ import annotations

import contextlib
import functools
import math
from collections.abc import Callable, Iterator

import ml_dtypes
import numpy as np

from opweld.check.data import epsilon, is_float
from opweld.check.engines import Array
from opweld.check.outcome import Skipped
from opweld.check.sample import Sample

_KEPT = 8  # kernels take their turns on a sample, and each has a few results
_PROBES = 4  # runs of the oracle for each estimate
_NUDGE = 2**-21  # eight roundings of a float
_TRIES = 24  # each nudge crosses a step with a chance of nearly one half
_HUGE = 1e30  # stands in for infinity; also a float


@functools.lru_cache(maxsize=_KEPT)
def at_first(sample: Sample, index: int) -> Array:
    """For each element of a result, if the terms are as large as typical results. Most are."""
    return _allowed(sample, index, lambda: typical(finite_size(sample.expected[index])))


@functools.lru_cache(maxsize=_KEPT)
def at_most(sample: Sample, index: int) -> Array:
    """The same with the terms measured, which takes more runs of the oracle."""
    return _allowed(sample, index, lambda: _measure_terms(sample, index))


def _allowed(sample: Sample, index: int, terms: Callable[[], Array | float]) -> Array:
    info, kind = sample.oracle.operator.schema.results[index], sample.variant.outputs[index]
    expected = sample.expected[index]
    size = finite_size(expected)
    if not is_float(kind):
        return np.asarray((info.atol or 0) + (info.rtol or 0) * size)
    # An oracle that is itself rounded may have gone the other way.
    steps = 2 if expected.itemsize > np.dtype(kind).itemsize else 3
    relative = steps * epsilon(kind) if info.rtol is None else info.rtol
    if info.atol is not None:
        return np.asarray(info.atol + relative * size)
    types = sample.variant.inputs + sample.variant.outputs
    arithmetic = "float64" if all(t == "float64" for t in types if is_float(t)) else "float32"
    noise = epsilon(arithmetic) / 2 * (16 + 4 * math.sqrt(_sum_length(sample, expected.size)))
    least_normal = float(np.finfo(arithmetic).tiny)
    underflow = max(float(ml_dtypes.finfo(kind).smallest_subnormal), least_normal)
    return np.asarray(relative * size + noise * (size + terms()) + underflow)


def _measure_terms(sample: Sample, index: int) -> Array:
    """The size of the terms behind each element, which cancellation hides from the result.

    Random relative changes of the inputs move a sum by the root of its terms' squares. Results for
    other inputs show terms that are constants, as in 1 + erf(x).
    """
    expected = sample.expected[index].astype(np.float64)
    # Large enough to survive rounding, and for a jump in the function not to count as a huge term.
    step = max([2**-10] + [4 * epsilon(kind) for kind in sample.exact_types if is_float(kind)])
    moves = [
        finite_size(result - expected) / step
        for result in _scaled(sample, index, lambda normal: 1 + step * normal)
    ]
    moved = np.sqrt(np.mean(np.square(moves), axis=0)) if moves else np.zeros_like(expected)
    floor = max(typical(moved), typical(finite_size(expected)))
    for salt in range(1, 1 + _PROBES * (expected.size < 64)):
        with contextlib.suppress(Skipped):
            floor = max(floor, typical(finite_size(sample.redrawn(salt).expected[index])))
    return np.asarray(np.maximum(moved, floor))


def order_decides(sample: Sample, index: int, got: Array) -> Array:
    """Where infinity and NaN are both right, as in inf * (a - b) against inf * a - inf * b."""
    expected = sample.expected[index].astype(np.float64)
    excused = np.zeros(expected.shape, bool)
    floats = [x for x in sample.inputs if x is not None and is_float(x.dtype)]
    if not any(np.isinf(x).any() for x in floats):
        return excused
    # An infinity that depends on the finite inputs' magnitudes has terms of both signs, or a
    # factor that may round to 0.
    if (doubtful := np.isinf(expected) & np.isnan(got)).any():
        # As far as the oracle's types allow without overflow in a product of a few factors.
        spread = min(ml_dtypes.finfo(t).maxexp for t in sample.exact_types if is_float(t)) / 16
        for result in _scaled(sample, index, lambda normal: 2 ** (spread * normal), runs=_TRIES):
            excused |= doubtful & (result != expected)
    # A NaN may be an infinity if that is the limit as the input grows.
    if (doubtful := np.isnan(expected) & np.isinf(got)).any():
        finite = [
            x
            if x is None or not is_float(x.dtype)
            else np.clip(x.astype(np.float64), -_HUGE, _HUGE)
            for x in sample.inputs
        ]
        limit = sample.evaluate(finite)[index].astype(np.float64)
        if limit.shape == expected.shape:
            excused |= doubtful & (limit * np.sign(got) > math.sqrt(_HUGE))
    return excused


def rounding_decides(sample: Sample, index: int, got: Array, wrong: Array, allowed: Array) -> Array:
    """Which wrong elements are right for inputs a few roundings away, as at a quantiser's step."""
    doubtful = wrong.copy()
    if wrong.sum() > max(2, wrong.size // 10) or got.dtype == bool:
        return np.zeros_like(wrong)
    have = got.astype(np.float64)
    rounding = epsilon(got.dtype) if is_float(got.dtype) else 0
    if not is_float(got.dtype):
        # A larger jump is another choice, such as the wrong one of two equal maxima.
        doubtful &= np.abs(have - sample.expected[index].astype(np.float64)) <= 1
    excused, in_vain = np.zeros_like(wrong), 0
    for result in _scaled(sample, index, lambda normal: 1 + _NUDGE * normal, runs=8 * _TRIES):
        found = doubtful & ~excused & (np.abs(have - result) <= allowed + rounding * abs(result))
        excused |= found
        in_vain = 0 if found.any() else in_vain + 1
        if in_vain == _TRIES or (excused == doubtful).all():
            break
    return excused


def may_overflow(sample: Sample) -> bool:
    """Whether a sum of products of these inputs can be too large for a float."""
    floats = [x for x in sample.inputs if x is not None and is_float(x.dtype)]
    largest = max((float(finite_size(x).max(initial=0)) for x in floats), default=0)
    return largest > math.sqrt(float(np.finfo(np.float32).max) / _sum_length(sample, 1))


def finite_size(values: Array) -> Array:
    size = np.asarray(np.abs(values.astype(np.float64, copy=False)))
    size[~np.isfinite(size)] = 0
    return size


def typical(sizes: Array) -> float:
    """Large for these sizes, but not moved by a few outliers."""
    nonzero = sizes[sizes > 0]
    rank = nonzero.size * 9 // 10
    return float(np.partition(nonzero, rank)[rank]) if nonzero.size else 0.0


def _sum_length(sample: Sample, results: int) -> int:
    """No definition says it; a sum runs along an axis, or over all that one result stands for."""
    inputs = [x for x in sample.inputs if x is not None]
    return max(1, *(max((x.size // max(results, 1), *x.shape)) for x in inputs))


def _scaled(
    sample: Sample, index: int, factor: Callable[[Array], Array], runs: int = _PROBES
) -> Iterator[Array]:
    """The oracle's result when each floating input element is scaled by factor(a normal draw)."""
    random = np.random.default_rng(sample.case.seed)
    infos = sample.oracle.operator.schema.inputs
    for _ in range(runs):
        inputs = sample.widened(sample.inputs)
        for info, x in zip(infos, inputs, strict=True):
            if x is not None and is_float(x.dtype):
                scaled = x.astype(np.float64) * factor(random.standard_normal(x.shape))
                low = -np.inf if info.low is None else info.low
                x[...] = np.clip(scaled, low, info.high)
        with contextlib.suppress(Skipped):
            result = sample.evaluate(_repaired(sample, inputs))[index]
            if result.shape == sample.expected[index].shape:
                yield result.astype(np.float64)


def _repaired(sample: Sample, inputs: list[Array | None]) -> list[Array | None]:
    if not sample.oracle.operator.schema.makes_valid:
        return inputs
    # `make_valid` exists in the case's own types, whatever the oracle is.
    own = zip(inputs, sample.case.types, strict=True)
    return list(sample.changed([None if x is None else x.astype(kind) for x, kind in own]).inputs)
