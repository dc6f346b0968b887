"""Runs every trial in worker processes, and confirms and shrinks the failures."""

from __future__ import annotations

import collections
import os
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace

import opweld
from opweld.check import schedule
from opweld.check.case import Case
from opweld.check.draw import Drawn
from opweld.check.engines import ANY_KERNEL, NATIVE
from opweld.check.options import wanted
from opweld.check.outcome import Skipped, Unfit
from opweld.check.process import Process
from opweld.check.report import Report
from opweld.check.shrink import family, is_alike, shrink
from opweld.check.trial import PROBES, Abilities, Finding, Target, Trial
from opweld.schema import Schema

_MOST_JOBS = 8
_CONFIRMATIONS = 3  # a race need not show every time
_SHRINK_SECONDS = 5
# A kernel is given up after this many failures. A hang costs a whole timeout, so it counts more.
_PATIENCE = 6
_COST_OF_A_HANG = 3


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
            for future in [*native.values(), *others]:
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
        process.restart()
        abilities, drawn = process.ask(NATIVE, "abilities"), process.ask(NATIVE, "draw", name)
        if isinstance(drawn, opweld.Error):
            raise drawn
        if isinstance(drawn, Finding):
            self.report.fail(Target(name, NATIVE, "cpu"), drawn, None)
            return []
        if NATIVE in self.report.engines:
            process.restart()  # drawing made instances, which a repeated failure would not have
            self._check(name, NATIVE, abilities, drawn)
        return list(drawn)

    def _engine(self, engine: str, native: dict[str, Future[list[Drawn]]]) -> None:
        abilities = self._process().ask(engine, "abilities")
        for name, drawn in native.items():
            self._check(name, engine, abilities, drawn.result())

    def _check(
        self, name: str, engine: str, abilities: Abilities | Skipped | Finding, drawn: list[Drawn]
    ) -> None:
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
        _Session(self, self._process(), schema).run(planned)
        self.progress(Target(name, engine, ""), True)

    def _targets(self, schema: Schema, engine: str) -> Iterator[Target]:
        for device in ("cpu", "cuda"):
            kernels = [k for k, info in enumerate(schema.kernels) if info.device == device]
            if not kernels or not wanted(device, self.options.devices):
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


class _Session:
    """The trials of one operator in one engine."""

    def __init__(self, runner: Runner, process: Process, schema: Schema) -> None:
        self.report, self.progress = runner.report, runner.progress
        self.process, self.schema = process, schema
        self.spent: collections.Counter[Target] = collections.Counter()
        self.known: set[tuple[Target, str]] = set()
        # Failures that a new process did not repeat. Later trials of these kernels start afresh.
        self.unrepeated: dict[Target, tuple[Finding, Case]] = {}

    def run(self, planned: Sequence[Trial]) -> None:
        for trial in planned:
            target = trial.target
            is_choice = target.engine == NATIVE and target.kernel == ANY_KERNEL
            if is_choice and any(t.device == target.device and t != target for t in self.spent):
                self.report.skip(target, "", "a kernel that it chooses from has failed")
            elif self.spent[target] >= _PATIENCE:
                self.report.skip(target, trial.probe, "it had already failed several times")
            else:
                self._settle(trial, self._attempt(trial, fresh=target in self.unrepeated))
            self.progress(target, False)
        for target, (finding, case) in self.unrepeated.items():
            if not any(failed == target for failed, _ in self.known):
                message = f"{finding.message}\nThe same call is right as the first of a process."
                self.report.fail(target, Finding("history", message, finding.stage), case)

    def _settle(self, trial: Trial, answer: Finding | Skipped | None) -> None:
        target = trial.target
        if answer is None:
            self.report.count(target, trial.probe)
        elif isinstance(answer, Finding):
            self.spent[target] += _COST_OF_A_HANG if answer.cause == "hang" else 1
            self._investigate(trial, answer)
            self.process.restart()  # its memory may be damaged
        elif not isinstance(answer, Unfit):  # such a probe has nothing to try on this case
            self.report.skip(target, trial.probe, str(answer))

    def _attempt(
        self, trial: Trial, fresh: bool, timeout: float | None = None
    ) -> Finding | Skipped | None:
        if fresh and not self.process.is_fresh:
            self.process.restart()
        answer: Finding | Skipped | bytes | None = self.process.ask(
            trial.target.engine, "attempt", trial, timeout=timeout
        )
        if isinstance(answer, bytes):
            return self._attempt(replace(trial, saved=answer), fresh=True, timeout=timeout)
        if isinstance(answer, Finding) and answer.cause in ("crash", "error", "not-capturable"):
            self.process.restart()  # its CUDA context may be lost
        return answer

    def _investigate(self, trial: Trial, first: Finding) -> None:
        target = trial.target
        if first.stage.in_oracle and not self._answers_for_oracle(target):
            self.report.skip(target, trial.probe, "the oracle fails on some cases")
            return
        if (target, family(first.cause)) in self.known:
            self.report.skip(target, trial.probe, "it fails again in the same way")
            return
        # A hang has had its full time once.
        timeout = min(self.report.options.timeout, 1) if first.cause == "hang" else None
        again = (self._attempt(trial, True, timeout) for _ in range(_CONFIRMATIONS))
        finding = next((answer for answer in again if isinstance(answer, Finding)), None)
        if finding is None and first.stage.probe not in ("threads", "repeat"):
            self.unrepeated.setdefault(target, (first, trial.case))
            return
        finding = first if finding is None or first.cause == finding.cause == "hang" else finding
        self.known.add((target, family(finding.cause)))

        def attempt(
            case: Case, fresh: bool = target.engine == NATIVE and target.device == "cpu"
        ) -> Finding | None:
            answer = self._attempt(replace(trial, case=case), fresh, timeout)
            return answer if isinstance(answer, Finding) else None

        case, small = shrink(self.schema, trial.case, finding, attempt, _SHRINK_SECONDS)
        # The printed command must fail too, so the small case has to in a new process.
        if case != trial.case and not ((final := attempt(case, True)) and is_alike(final, small)):
            case, small = trial.case, finding
        self.report.fail(target, small, case)

    def _answers_for_oracle(self, target: Target) -> bool:
        return target.kernel == len(self.schema.kernels) - 1
