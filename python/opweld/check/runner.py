"""Runs every operator in every engine, several at once."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import opweld
from opweld.check import schedule
from opweld.check.draw import Drawn
from opweld.check.engines import ANY_KERNEL, NATIVE
from opweld.check.options import wanted
from opweld.check.outcome import Skipped
from opweld.check.process import Process
from opweld.check.report import Report
from opweld.check.session import Session
from opweld.check.trial import PROBES, Abilities, Finding, Target, Trial
from opweld.schema import Schema

_MOST_JOBS = 8


class Runner:
    def __init__(self, report: Report, progress: Callable[[Target, bool], None]) -> None:
        """`progress` hears of every trial, and with True of an operator's end in an engine."""
        self.report, self.options, self.progress = report, report.options, progress
        self._local = threading.local()
        self._processes: list[Process] = []

    def run(self) -> None:
        jobs = self.options.jobs or min(len(os.sched_getaffinity(0)), _MOST_JOBS)
        pool = ThreadPoolExecutor(jobs)
        try:
            # An engine waits for each operator's native run, which is ahead of it in the queue.
            native = {name: pool.submit(self._native, name) for name in self.report.schemas}
            others = [
                pool.submit(self._engine, e, native) for e in self.report.engines if e != NATIVE
            ]
            futures: list[Future[Any]] = [*native.values(), *others]
            for future in futures:
                future.result()
        finally:
            pool.shutdown(wait=False, cancel_futures=True)
            for process in self._processes:
                process.interrupt()
            pool.shutdown()
            for process in self._processes:
                process.close()

    def _process(self) -> Process:
        if not hasattr(self._local, "process"):
            self._local.process = Process(self.report.library, self.options)
            self._processes.append(self._local.process)
        process: Process = self._local.process
        return process

    def _native(self, name: str) -> list[Drawn]:
        process = self._process()
        abilities, drawn = process.ask(NATIVE, "abilities"), process.ask(NATIVE, "draw", name)
        if isinstance(drawn, opweld.Error):
            raise drawn
        if isinstance(drawn, Finding):
            self.report.fail(Target(name, NATIVE, "cpu"), drawn, None)
            return []
        if NATIVE in self.report.engines:
            self._finish([self._check(name, NATIVE, abilities, drawn)], [name], NATIVE)
        return list(drawn)

    def _engine(self, engine: str, native: dict[str, Future[list[Drawn]]]) -> None:
        abilities = self._process().ask(engine, "abilities")
        sessions = [
            self._check(n, engine, abilities, drawn.result()) for n, drawn in native.items()
        ]
        self._finish(sessions, list(native), engine)

    def _finish(self, sessions: Sequence[Session], names: Sequence[str], engine: str) -> None:
        if any(session.postponed for session in sessions):
            self._process().restart()
        for session, name in zip(sessions, names, strict=True):
            session.finish()
            self.progress(Target(name, engine, ""), True)

    def _check(
        self, name: str, engine: str, abilities: Abilities | Skipped | Finding, drawn: list[Drawn]
    ) -> Session:
        schema = self.report.schemas[name]
        planned: list[Trial] = []
        for target in self._targets(schema, engine):
            if isinstance(abilities, Finding):
                self.report.fail(target, abilities, None)
            elif isinstance(abilities, Skipped):
                self.report.skip(target, "", str(abilities))
            elif reason := self._obstacle(target, abilities, drawn):
                self.report.skip(target, "", reason)
            else:
                planned += schedule.trials(schema, target, drawn, abilities, self.options)
        # Trials of one case follow each other, so that they share a run of the oracle.
        probes, cases = list(PROBES), {d.case: i for i, d in enumerate(drawn)}
        planned.sort(key=lambda trial: (probes.index(trial.probe), cases[trial.case]))
        session = Session(self.report, self._process(), schema, lambda t: self.progress(t, False))
        session.run(planned)
        return session

    def _targets(self, schema: Schema, engine: str) -> Iterator[Target]:
        for device in ("cpu", "cuda"):
            kernels = [k for k, info in enumerate(schema.kernels) if info.device == device]
            if not wanted(device, self.options.devices):
                continue
            if not kernels and device in self.options.devices:
                self.report.skip(Target(schema.name, engine, device), "", "it has no CUDA kernel")
            if not kernels:
                continue
            choices = [*reversed(kernels), *[ANY_KERNEL] * (len(kernels) > 1)]
            for kernel in choices if engine == NATIVE else [ANY_KERNEL]:
                target = Target(schema.name, engine, device, kernel)
                if wanted(target.kernel_name(schema), self.options.kernels):
                    yield target

    def _obstacle(self, target: Target, abilities: Abilities, drawn: Sequence[Drawn]) -> str:
        kernels = self.report.schemas[target.operator].kernels
        taken = {k for d in drawn for k in d.kernels if kernels[k].device == target.device}
        if target.device not in abilities.devices:
            has_gpu = target.engine != NATIVE and taken
            return (
                f"this {target.engine} has no {target.device} device"
                if has_gpu
                else "no CUDA device was found"
            )
        if target.engine != NATIVE and self.report.has_failed(target.operator, target.device):
            return "it already fails in the native engine"
        if target.kernel in taken or (taken and target.kernel == ANY_KERNEL):
            return ""
        if self.options.cases:
            return "it takes none of the given cases on this machine"
        return "it takes no drawn case on this machine; if it should, add one to About::cases"
