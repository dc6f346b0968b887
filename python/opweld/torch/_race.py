"""Times two ways to run one layer, in a few milliseconds and inside the model's own call."""

from __future__ import annotations

import statistics
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import torch

_CLEAR_WIN = 0.9  # a smaller gain may not last once the caches are cold
_LEAST_IN_GRAPH = 20e-6  # compiled code calls its own kernels for less than eager mode does
_LEAST_ROUNDS, _MOST_ROUNDS = 5, 15
_BUDGET_SECONDS = 0.03
_HEAD_START_CYCLES = 1_000_000  # of the GPU; longer than any launch takes a busy CPU


class Result(NamedTuple):
    """The seconds that each way keeps the device busy, and that ours takes to launch on a GPU."""

    theirs: float
    ours: float
    launch: float = 0

    def is_won(self, in_graph: bool = False) -> bool:
        """A model that waits for its launches gains nothing from a faster kernel.

        Ours also costs it more than one of the kernels that it launches all the time, whatever the
        two cost alone. So the kernel must save more than the whole of its launch.
        """
        # For a graph, a second launch was timed with ours.
        least = max(self.launch / 2, _LEAST_IN_GRAPH) if in_graph else self.launch
        return self.ours < _CLEAR_WIN * self.theirs and self.theirs - self.ours > least


def race(theirs: Callable[[], object], ours: Callable[[], object], device: Any) -> Result:
    """They take turns. PyTorch's best time counts and our median, so that noise is against us."""
    once = _once_on_gpu if device.type == "cuda" else _once_on_cpu
    rounds: list[tuple[float, float, float]] = []
    deadline = time.perf_counter() + _BUDGET_SECONDS
    while len(rounds) < (_MOST_ROUNDS if time.perf_counter() < deadline else _LEAST_ROUNDS):
        rounds.append((once(theirs, device)[0], *once(ours, device)))
    before, after, launch = zip(*rounds, strict=True)
    return Result(min(before), statistics.median(after), min(launch))


def _once_on_cpu(call: Callable[[], object], device: Any) -> tuple[float, float]:
    start = time.perf_counter()
    call()
    return time.perf_counter() - start, 0


def _once_on_gpu(call: Callable[[], object], device: Any) -> tuple[float, float]:
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    with torch.cuda.device(device):
        # The GPU idles until all of the call is queued, so the events do not time the launches.
        torch.cuda._sleep(_HEAD_START_CYCLES)
        start.record()
        launch, _ = _once_on_cpu(call, device)
        end.record()
    end.synchronize()
    return start.elapsed_time(end) * 1e-3, launch
