"""Compares a model before and after a change, and with itself, to show the comparison's noise."""

import itertools
import math
import statistics
import time

LEAST_ROUNDS = 12
# A shorter step is run again, or its time would depend on whose turn came before.
SHORT_SECONDS = 0.2


def compare(contenders, seconds):
    """Of the model before, after, and before again.

    Each makes a context manager that gives a step, and a step returns its own time.
    Turns are short and only those of one round are compared, so the machine's drift cancels.
    """
    rounds = []
    orders = itertools.cycle(itertools.permutations(range(3)))
    deadline = time.perf_counter() + 3 * seconds
    while len(rounds) < LEAST_ROUNDS or time.perf_counter() < deadline:
        times = {who: _turn(contenders[who]) for who in next(orders)}
        rounds.append([times[who] for who in range(3)])
    usual = statistics.median(first for first, _, _ in rounds)
    ratio = statistics.median(math.sqrt(first * again) / ours for first, ours, again in rounds)
    return {
        "before": usual,
        "after": usual / ratio,
        "noise": _furthest_median([first / again - 1 for first, _, again in rounds]),
        "rounds": len(rounds),
    }


def _turn(contender):
    with contender() as step:
        first = step()
        return step() if first < SHORT_SECONDS else first


def _furthest_median(samples):
    """How far from 0 their true median may lie, with a confidence of 95% by the sign test."""
    ordered, count = sorted(samples), len(samples)
    outside = max(math.floor(count / 2 - 0.98 * math.sqrt(count) - 0.5), 0)
    return max(abs(ordered[outside]), abs(ordered[-1 - outside]))
