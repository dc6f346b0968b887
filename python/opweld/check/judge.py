"""Compares results with the oracle's, and says what is wrong with them."""

from __future__ import annotations

from collections.abc import Sequence

import ml_dtypes
import numpy as np

from opweld.check import tolerance
from opweld.check.data import is_float
from opweld.check.engines import Array
from opweld.check.frame import bits
from opweld.check.outcome import Fault
from opweld.check.sample import Sample

_SLIGHT = 0.02  # errors below this share of the results' size look like rounding


def judge(sample: Sample, results: Sequence[Array], is_reference: bool = False) -> None:
    infos = sample.oracle.operator.schema.results
    if len(results) != len(infos):
        raise Fault("shape", f"expected {len(infos)} results, got {len(results)}")
    for index, (info, got) in enumerate(zip(infos, results, strict=True)):
        kind, expected = sample.variant.outputs[index], sample.expected[index]
        if got.dtype.name != kind:
            raise Fault("shape", f"'{info.name}' must be {kind}, got {got.dtype.name}")
        # Near a threshold, float and double may rightly decide differently, so to agree with the
        # reference in the same types is also right. That reference answers to the oracle itself.
        trusts_plain = sample.oracle.against is None and not (is_reference and is_float(kind))
        if got.shape == expected.shape:
            _judge_values(sample, index, got, trusts_plain)
        elif info.count is None or sample.oracle.against or not same_bits(got, sample.plain[index]):
            shapes = f"{list(expected.shape)}, got {list(got.shape)}"
            raise Fault("shape", f"'{info.name}' must have shape {shapes}")


def outside(got: Array, expected: Array, allowed: Array | float) -> Array:
    """Which elements are further than allowed from those expected."""
    if not is_float(got.dtype) and not np.any(allowed):
        return np.asarray(got != expected)
    have, want = got.astype(np.float64), expected.astype(np.float64, copy=False)
    right = np.abs(have - want) <= allowed
    if is_float(got.dtype) and not right.all():
        right |= (have == want) | (np.isnan(have) & np.isnan(want))
        largest = float(ml_dtypes.finfo(got.dtype).max)
        right |= np.isinf(have) & (want * np.sign(have) + allowed >= largest)
    return np.asarray(~right)


def different_bits(got: Array, expected: Array) -> Array:
    """One NaN is as good as another."""
    differs = np.asarray(bits(got) != bits(expected))
    return (
        np.asarray(differs & ((got == got) | (expected == expected))) if differs.any() else differs
    )


def same_bits(got: Array, expected: Array) -> bool:
    return got.shape == expected.shape and not different_bits(got, expected).any()


def describe_difference(name: str, wrong: Array, got: Array, other: Array, label: str) -> str:
    at = tuple(np.argwhere(wrong)[0].tolist())
    return (
        f"{name}{list(at)} is {_show(got[at], 9)}, and {_show(other[at], 9)} {label}; "
        f"{wrong.sum()} of {wrong.size} elements differ"
    )


def _judge_values(sample: Sample, index: int, got: Array, trusts_plain: bool) -> None:
    expected = sample.expected[index]
    wrong = outside(got, expected, tolerance.at_first(sample, index))
    if not wrong.any():
        return
    # Only now is it worth more runs of the oracle.
    allowed = tolerance.at_most(sample, index)
    have, want = got.astype(np.float64), expected.astype(np.float64)
    wrong = outside(got, expected, allowed)
    wrong &= ~tolerance.order_decides(sample, index, have)
    is_extreme = got.dtype != np.float64 and tolerance.may_overflow(sample)
    if is_extreme:
        wrong &= np.isfinite(have) | ~np.isfinite(want)
    if wrong.any() and (plain := sample.plain[index]).shape == got.shape:
        if trusts_plain:
            wrong &= outside(got, plain, allowed)
        if is_extreme:
            wrong &= ~outside(plain, expected, allowed)
    if wrong.any():
        wrong &= ~tolerance.rounding_decides(sample, index, got, wrong, allowed)
    if not wrong.any():
        return

    error = np.where(wrong, np.nan_to_num(np.abs(have - want), nan=np.inf, posinf=np.inf), -1)
    at = tuple(int(i) for i in np.unravel_index(np.argmax(error), error.shape))
    name = sample.oracle.operator.schema.results[index].name
    message = f"{name}{list(at)} is {_show(got[at])}, expected {_show(expected[at])}"
    if np.isfinite(error[at]) and allowed[at] > 0:
        message += f": off by {error[at]:.2g}, where {allowed[at]:.2g} is allowed"
    is_slight = is_float(got.dtype) and error[at] < _SLIGHT * tolerance.typical(np.abs(want))
    raise Fault(
        "precision" if is_slight and np.isfinite(error[at]) else "values",
        f"{message}; {wrong.sum()} of {wrong.size} elements are wrong",
    )


def _show(value: np.generic, digits: int = 7) -> str:
    return f"{float(value):.{digits}g}" if is_float(value.dtype) else str(value)
