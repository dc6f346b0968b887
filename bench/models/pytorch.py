"""A model before and after opweld.torch.accelerate, in eager mode and under torch.compile."""

import collections
import functools
import multiprocessing
import os
import time
from concurrent.futures import ProcessPoolExecutor, as_completed

import torch
from torch.autograd import profiler_legacy

from models import turns
from models.workloads import workloads
from opweld.torch import accelerate


def _state(model):
    """What `accelerate` changes."""
    return [(m, type(m), m._forward_pre_hooks.copy()) for m in model.modules()]


class Contest:
    """One model that is switched between the two states. Two copies would differ by some 4%."""

    def __init__(self, name, device):
        torch.manual_seed(0)
        self.name, self.device = name, device
        self.workload = workloads(device)[name]()
        model = self.workload.model
        self.calls = {"eager": model, "compile": torch.compile(model, dynamic=False)}
        # `restore` and `accelerate` would make each layer look its choices up again in each turn.
        self.states = {"before": _state(model), "after": _state(accelerate(model))}

    def step(self, mode):
        """The result, and the seconds that it took."""
        wait = torch.cuda.synchronize if self.device == "cuda" else lambda: None
        call, keywords = self.calls[mode], self.workload.keywords()
        wait()
        start = time.perf_counter()
        result = call(*self.workload.inputs, **keywords)
        wait()
        return getattr(result, "logits", result), time.perf_counter() - start

    def turn(self, mode, state):
        """Switches the model, and gives a step that returns its time."""
        for module, cls, hooks in self.states[state]:
            object.__setattr__(module, "__class__", cls)
            vars(module)["_forward_pre_hooks"] = hooks
        return lambda: self.step(mode)[1]

    def warm(self, mode, state):
        """Compiles the model or lets its layers choose, and gives the result."""
        self.turn(mode, state)()
        return self.step(mode)[0].float()

    def row(self, mode, seconds):
        expected, actual = (self.warm(mode, state) for state in self.states)
        with profiler_legacy.profile() as profile:  # the new one would start CUDA's profiler
            self.step(mode)
        names = (event.name for event in profile.function_events)
        ours = [name.removeprefix("opweld::") for name in names if name.startswith("opweld::")]
        contenders = [functools.partial(self.turn, mode, state) for state in self.states] * 2
        return {
            "case": f"{mode} {self.name}",
            "device": self.device,
            **turns.compare(contenders, seconds),
            "error": ((actual - expected).norm() / expected.norm()).item(),
            "changes": dict(collections.Counter(ours)),
        }


@torch.no_grad()
def _compile_and_time(name, device, modes, seconds, everyone, turn):
    try:
        contest = Contest(name, device)
        for state in contest.states if "compile" in modes else ():
            contest.warm("compile", state)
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
