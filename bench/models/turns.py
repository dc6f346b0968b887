"""Compares a model before and after a change, and with itself, to show the comparison's noise."""

import itertools
import math
import statistics
import time

LEAST_ROUNDS = 10
# Over these rounds, each contender has each place once and follows each of the others once.
ORDERS = (0, 1, 3, 2), (1, 2, 0, 3), (2, 3, 1, 0), (3, 0, 2, 1)


def compare(contenders, seconds):
    """Of the model before, after, before again and after again.

    A contender gets ready and gives a step, which returns its own time. Turns are short and only
    those of one round are compared, so the machine's drift cancels.
    """
    # A turn's time is that of its best step. A short first step depends on the turn before.
    usual = _turn(contenders[0], 2)
    steps = 4 if usual < 0.002 else 2 if usual < 0.05 else 1
    rounds, orders, deadline = [], itertools.cycle(ORDERS), time.perf_counter() + 2 * seconds
    while len(rounds) < LEAST_ROUNDS or time.perf_counter() < deadline:
        times = {who: _turn(contenders[who], steps) for who in next(orders)}
        rounds.append([times[who] for who in sorted(times)])
    before = statistics.median(taken for a, _, c, _ in rounds for taken in (a, c))
    ratio = statistics.median(ratio for a, b, c, d in rounds for ratio in (a / b, c / d))
    itself = [ratio - 1 for a, b, c, d in rounds for ratio in (a / c, b / d)]
    return {
        "before": before,
        "after": before / ratio,
        "noise": _furthest_median(itself),
        "rounds": len(rounds),
    }


def _turn(contender, steps):
    step = contender()
    return min(step() for _ in range(steps))


def _furthest_median(samples):
    """How far from 0 their true median may lie, with a confidence of 95% by the sign test."""
    ordered, count = sorted(samples), len(samples)
    outside = max(math.floor(count / 2 - 0.98 * math.sqrt(count) - 0.5), 0)
    return max(abs(ordered[outside]), abs(ordered[-1 - outside]))
