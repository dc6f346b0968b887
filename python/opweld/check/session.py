"""Runs the trials of one operator in one engine, and confirms and shrinks the failures."""

from __future__ import annotations

import collections
from collections.abc import Callable, Sequence
from dataclasses import replace

from opweld.check.case import Case
from opweld.check.engines import ANY_KERNEL, NATIVE
from opweld.check.outcome import Skipped, Unanswered, Unfit
from opweld.check.process import Process
from opweld.check.report import Report
from opweld.check.shrink import family, is_alike, shrink
from opweld.check.trial import SHAPE_PROBES, Finding, Stage, Target, Trial
from opweld.schema import Schema

_CONFIRMATIONS = 3  # a race need not show every time
_SHRINK_SECONDS = 4
_SHORT_TIMEOUT = 1.0  # for a hang that has had its full time once
# A kernel is given up after this many failures. A hang costs a whole timeout, so it counts more.
_PATIENCE = 6
_COST_OF_A_HANG = 3

Answer = Finding | Skipped | None


class Session:
    def __init__(
        self, report: Report, process: Process, schema: Schema, progress: Callable[[Target], None]
    ) -> None:
        self._report, self._process, self._schema = report, process, schema
        self._progress = progress
        self._spent: collections.Counter[Target] = collections.Counter()
        self._known: set[tuple[Target, str]] = set()
        # Failures that a new process did not repeat. Later trials of these kernels start afresh.
        self._unrepeated: dict[Target, tuple[Finding, Case]] = {}
        # Empty tensors pass without the oracle, so they alone prove nothing.
        self._has_compared = False
        self._unanswered: tuple[Target, str] | None = None
        # Second halves of "reload". Where a new process is dear, they share one.
        self.postponed: list[Trial] = []

    def run(self, planned: Sequence[Trial]) -> None:
        for trial in planned:
            target = trial.target
            is_choice = target.engine == NATIVE and target.kernel == ANY_KERNEL
            if is_choice and any(t.device == target.device and t != target for t in self._spent):
                self._report.skip(target, "", "a kernel that it chooses from has failed")
            elif self._spent[target] >= _PATIENCE:
                self._report.skip(target, trial.probe, "it had already failed several times")
            elif trial.probe != "reload" or _restarts_cheaply(target):
                self._settle(trial, self._attempt(trial, fresh=target in self._unrepeated))
            elif isinstance(answer := self._ask(trial), bytes):
                self.postponed.append(replace(trial, saved=answer))
            else:
                self._settle(trial, answer)
            self._progress(target)

    def finish(self) -> None:
        """The caller has started a new process, if any trial was postponed."""
        for trial in self.postponed:
            self._settle(replace(trial, saved=None), self._attempt(trial, fresh=False))
        for target, (finding, case) in self._unrepeated.items():
            if not any(failed == target for failed, _ in self._known):
                message = f"{finding.message}\nThe same call is right as the first of a process."
                self._report.fail(target, Finding("history", message, finding.stage), case)
        if self._unanswered and not (self._has_compared or self._known):
            target, reason = self._unanswered
            self._report.fail(target, Finding("no-oracle", reason, Stage()), None)

    def _ask(self, trial: Trial, timeout: float | None = None) -> Answer | bytes:
        engine = trial.target.engine
        answer: Answer | bytes = self._process.ask(engine, "attempt", trial, timeout=timeout)
        # The process's memory may be damaged, or its CUDA context lost.
        if isinstance(answer, Finding) and (
            answer.cause in ("crash", "not-capturable") or _restarts_cheaply(trial.target)
        ):
            self._process.restart()
        return answer

    def _attempt(self, trial: Trial, fresh: bool, timeout: float | None = None) -> Answer:
        if fresh and not self._process.is_fresh:
            self._process.restart()
        answer = self._ask(trial, timeout)
        if isinstance(answer, bytes):
            return self._attempt(replace(trial, saved=answer), True, timeout)
        return answer

    def _settle(self, trial: Trial, answer: Answer) -> None:
        target = trial.target
        if answer is None:
            self._report.count(target, trial.probe)
            self._has_compared |= 0 not in trial.case.extents().values()
        elif isinstance(answer, Finding):
            self._spent[target] += _COST_OF_A_HANG if answer.cause == "hang" else 1
            is_reference = target.kernel == len(self._schema.kernels) - 1
            if answer.stage.in_oracle and (self._report.options.against or not is_reference):
                self._settle(trial, Unanswered(f"the oracle fails: {answer.message}"))
            elif (target, family(answer.cause)) in self._known:
                self._report.skip(target, trial.probe, "it fails again in the same way")
            else:
                self._investigate(trial, answer)
        elif not isinstance(answer, Unfit):  # such a probe has nothing to try on this case
            self._report.skip(target, trial.probe, str(answer))
            if isinstance(answer, Unanswered) and trial.probe in SHAPE_PROBES:
                self._unanswered = self._unanswered or (target, str(answer))

    def _investigate(self, trial: Trial, first: Finding) -> None:
        target, timeout = trial.target, self._report.options.timeout
        if first.cause == "hang":
            timeout = min(timeout, _SHORT_TIMEOUT)

        def attempt(case: Case, fresh: bool = _restarts_cheaply(target)) -> Finding | None:
            answer = self._attempt(replace(trial, case=case), fresh, timeout)
            return answer if isinstance(answer, Finding) else None

        again = filter(None, (attempt(trial.case, True) for _ in range(_CONFIRMATIONS)))
        is_race = first.stage.probe in ("threads", "repeat")
        finding = next(again, first if is_race else None)
        if finding is None:
            self._unrepeated.setdefault(target, (first, trial.case))
            return
        self._known.add((target, family(finding.cause)))
        case, small = shrink(self._schema, trial.case, finding, attempt, _SHRINK_SECONDS)
        # The printed command must fail too, so the small case has to in a new process.
        was_fresh = case == trial.case or _restarts_cheaply(target)
        if not was_fresh and not ((final := attempt(case, True)) and is_alike(final, small)):
            case, small = trial.case, finding
        self._report.fail(target, small, case, timeout)


def _restarts_cheaply(target: Target) -> bool:
    """An engine takes seconds to load, and a CUDA context about one."""
    return (target.engine, target.device) == (NATIVE, "cpu")
