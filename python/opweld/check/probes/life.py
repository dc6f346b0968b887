"""Probes of an instance's life inside an engine."""

from __future__ import annotations

import functools
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

from opweld import _driver
from opweld.check.case import Case
from opweld.check.engines import Array
from opweld.check.engines.native import NativeFunction
from opweld.check.judge import same_bits
from opweld.check.outcome import Unfit
from opweld.check.rig import Rig
from opweld.check.sample import Sample

_THREADS = 4
_CALLS_PER_THREAD = 4


def resize(rig: Rig) -> None:
    samples = [rig.sample.oracle.sample(case) for case in _neighbours(rig)]
    if not samples:
        raise Unfit("it takes no other shape")
    previous = rig.sample
    rig.call(previous.inputs)
    for sample in [*samples, samples[0], rig.sample]:
        before, now = (s.case.text(rig.schema) for s in (previous, sample))
        rig.verify(sample, f"'{now}' follows '{before}'")
        previous = sample


def clone(rig: Rig) -> None:
    """The clone outlives its original, and runs after an unlike instance was made and used."""
    sample, node = rig.sample, rig.node(rig.sample)
    copy = rig.engine.load(node, rig.engine.save(node))
    vars(rig).pop("function", None)
    fitting = (d.case for d in rig.drawer.other_attributes(sample.case) if node.kernel in d.kernels)
    unlike = sample.oracle.sample(replace(next(fitting, sample.case), seed=sample.case.seed + 1))
    rig.function = rig.engine.prepare(rig.node(unlike))
    rig.verify(unlike, "this is the second instance")
    rig.function = copy
    rig.verify(sample, "a second instance has been made and run")


def save(rig: Rig) -> bytes:
    """The runner takes the bytes to `load`, in a new process."""
    return rig.engine.save(rig.node(rig.sample))


def load(rig: Rig, saved: bytes) -> None:
    rig.announce("", rig.sample.inputs)
    rig.function = rig.engine.load(rig.node(rig.sample), saved)
    # The oracle runs second: nothing of the operator may have run in this process yet.
    rig.judge(rig.sample, rig.call(rig.sample.inputs))


def threads(rig: Rig) -> None:
    samples = [rig.sample, *map(rig.sample.oracle.sample, _neighbours(rig)[-2:])]
    samples += [rig.sample.redrawn(salt) for salt in range(1, 1 + _THREADS - len(samples))]
    alone = [rig.call(sample.inputs) for sample in samples]
    barrier = threading.Barrier(_THREADS)
    tasks = [_calls(rig, sample, barrier) for sample in samples]
    rig.announce(f"{_THREADS} threads share one instance", rig.sample.inputs)
    with ThreadPoolExecutor(_THREADS) as pool:
        futures = [pool.submit(task) for task in tasks]
    for sample, before, future in zip(samples, alone, futures, strict=True):
        for results in future.result():
            if not all(map(same_bits, results, before)):
                rig.judge(sample, results)


def _calls(
    rig: Rig, sample: Sample, barrier: threading.Barrier
) -> Callable[[], list[Sequence[Array]]]:
    function = rig.function

    def in_engine() -> list[Sequence[Array]]:
        barrier.wait()
        return [function(sample.inputs) for _ in range(_CALLS_PER_THREAD)]

    def natively(stream: _driver.Stream | None) -> list[Sequence[Array]]:
        handle = stream.handle if stream else 0
        barrier.wait()
        for frame in frames:
            frame.launch(handle)
        if stream:
            _driver.synchronize()  # work on the wrong stream is another probe's to find
        return [frame.finish() for frame in frames]

    if not isinstance(function, NativeFunction):
        return in_engine
    # With the memory ready, little Python runs between the launches, so they do overlap.
    frames = [function.frame(sample.inputs) for _ in range(_CALLS_PER_THREAD)]
    return functools.partial(natively, _driver.Stream() if function.node.device == "cuda" else None)


def _neighbours(rig: Rig) -> list[Case]:
    return rig.drawer.neighbours(rig.sample.case, rig.trial.target.kernel)
