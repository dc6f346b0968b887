"""Times contenders in turns, so that a busy moment does not decide."""

import contextlib
import math
import time
from pathlib import Path

TURNS = 6


def waited_seconds():
    """How long this process's threads have been ready to run and have had no core."""
    total = 0
    for file in Path("/proc/self/task").glob("*/schedstat"):
        with contextlib.suppress(OSError):  # the thread has ended
            total += int(file.read_text().split()[1])
    return total / 1e9


class Turns:
    """A turn in which threads mostly waited for a core is taken again, for `patience` seconds.

    NumPy's BLAS spins for 0.1 s after its last call, and the scheduler may leave two threads on
    one core. We then lose that core, and OpenMP loses a time slice at each barrier.
    """

    def __init__(self, patience):
        self.patience = patience

    def best_times(self, calls, seconds):
        """Seconds per call by name, and whether some contender never had the cores to itself."""
        best, crowded = dict.fromkeys(calls, math.inf), set(calls)
        for turn in range(TURNS):
            for name, call in calls.items():
                # The very slow get two turns, since a first call may load a library.
                if turn > 1 and turn * best[name] > seconds:
                    continue
                while True:
                    start, waited = time.perf_counter(), waited_seconds()
                    best[name] = min(best[name], _best_batch(call, seconds / TURNS))
                    spent = time.perf_counter() - start
                    if waited_seconds() - waited < spent / 2:
                        crowded.discard(name)
                    if name not in crowded or self.patience <= 0:
                        break
                    self.patience -= spent
        return best, bool(crowded)


def _best_batch(call, seconds):
    now = time.perf_counter()
    best, deadline, count = math.inf, now + seconds, 1
    while now < deadline:
        call(count)
        start, now = now, time.perf_counter()
        best = min(best, (now - start) / count)
        count = math.ceil(seconds / 5 / best)
    return best
