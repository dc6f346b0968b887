"""A model before and after opweld.torch.accelerate, in eager mode and under torch.compile."""

import collections
import contextlib
import functools
import multiprocessing
import os
import time
from concurrent.futures import ProcessPoolExecutor, as_completed

import torch
from torch.autograd import profiler_legacy

from models import turns
from models.workloads import workloads
from opweld.torch import accelerate, restore


class Contest:
    """One model that is switched between the two states. Two copies would differ by some 4%."""

    def __init__(self, name, device):
        torch.manual_seed(0)
        self.name, self.device = name, device
        self.workload = workloads(device)[name]()
        model = self.workload.model
        self.calls = {"eager": model, "compile": torch.compile(model, dynamic=False)}

    def step(self, mode):
        """The result, and the seconds that it took."""
        wait = torch.cuda.synchronize if self.device == "cuda" else lambda: None
        call, keywords = self.calls[mode], self.workload.keywords()
        wait()
        start = time.perf_counter()
        result = call(*self.workload.inputs, **keywords)
        wait()
        return getattr(result, "logits", result), time.perf_counter() - start

    @contextlib.contextmanager
    def state(self, mode, change):
        # Every turn does the same work before its steps, and so finds the caches as cold.
        change(accelerate(restore(self.workload.model)))
        yield lambda: self.step(mode)[1]

    def warm(self, mode, change):
        """Compiles the model or lets its layers choose, and gives the result."""
        with self.state(mode, change) as step:
            step()
            return self.step(mode)[0].float()

    def row(self, mode, seconds):
        expected, actual = self.warm(mode, restore), self.warm(mode, accelerate)
        with profiler_legacy.profile() as profile:  # the new one would start CUDA's profiler
            self.step(mode)
        names = (event.name for event in profile.function_events)
        ours = [name.removeprefix("opweld::") for name in names if name.startswith("opweld::")]
        states = [functools.partial(self.state, mode, to) for to in (restore, accelerate, restore)]
        return {
            "case": f"{mode} {self.name}",
            "device": self.device,
            **turns.compare(states, seconds),
            "error": ((actual - expected).norm() / expected.norm()).item(),
            "changes": dict(collections.Counter(ours)),
        }


@torch.no_grad()
def _compile_and_time(name, device, modes, seconds, everyone, turn):
    try:
        contest = Contest(name, device)
        if "compile" in modes:
            contest.warm("compile", restore), contest.warm("compile", accelerate)
    finally:
        everyone.wait()
    with turn:
        return [contest.row(mode, seconds) for mode in modes]


def rows(names, device, modes, seconds):
    """Each model gets a process. For a GPU they compile side by side, and are timed in turn."""
    context = multiprocessing.get_context("spawn")
    width = len(os.sched_getaffinity(0)) if device == "cuda" else 1
    os.environ.setdefault("TORCHINDUCTOR_COMPILE_THREADS", "2")
    for wave in (names[first : first + width] for first in range(0, len(names), width)):
        with context.Manager() as manager, ProcessPoolExecutor(len(wave), context) as pool:
            shared = device, modes, seconds, manager.Barrier(len(wave)), manager.Lock()
            for job in as_completed(pool.submit(_compile_and_time, n, *shared) for n in wave):
                yield from job.result()
