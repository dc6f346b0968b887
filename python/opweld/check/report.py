"""What a run found."""

from __future__ import annotations

import collections
import shlex
from dataclasses import asdict, dataclass, field, replace
from typing import Any, Literal

from opweld.check.case import Case
from opweld.check.engines import ANY_KERNEL, NATIVE
from opweld.check.options import Options
from opweld.check.outcome import CAUSES
from opweld.check.trial import PROBES, Finding, Target
from opweld.schema import Schema

_MOST_REASONS = 3

Status = Literal["passed", "failed", "skipped"]


@dataclass(frozen=True)
class Failure:
    operator: str
    engine: str
    device: str
    kernel: str
    probe: str  # what was tried
    cause: str  # what went wrong: a key of CAUSES
    headline: str
    message: str
    case: str  # after shrinking
    inputs: str
    hint: str
    command: str  # repeats it


@dataclass(frozen=True)
class Result:
    """One probe of one kernel. Where a kernel could not run at all, `probe` is empty."""

    operator: str
    engine: str
    device: str
    kernel: str
    probe: str
    status: Status
    passed: int  # cases
    skipped: int
    reason: str  # for which cases were skipped


@dataclass
class _Tally:
    passed: int = 0
    skipped: int = 0
    failed: bool = False
    reasons: list[str] = field(default_factory=list)


@dataclass(repr=False)
class Report:
    library: str  # the built file
    source: list[str]  # how a command names it
    schemas: dict[str, Schema]
    engines: list[str]
    options: Options
    seconds: float = 0
    failures: list[Failure] = field(default_factory=list)
    _tallies: dict[tuple[Target, str], _Tally] = field(
        default_factory=lambda: collections.defaultdict(_Tally)
    )

    @property
    def passed(self) -> int:
        """How many trials did."""
        return sum(tally.passed for tally in list(self._tallies.values()))

    @property
    def ok(self) -> bool:
        """Nothing failed, and something ran."""
        return not self.failures and self.passed > 0

    @property
    def results(self) -> list[Result]:
        results = []
        for (target, probe), tally in list(self._tallies.items()):
            status: Status = "failed" if tally.failed else "passed" if tally.passed else "skipped"
            counts = tally.passed, tally.skipped
            results.append(
                Result(*self._names(target), probe, status, *counts, "; ".join(tally.reasons))
            )
        operators = list(self.schemas)
        return sorted(
            results,
            key=lambda r: (
                operators.index(r.operator),
                r.engine != NATIVE,
                r.engine,
                r.device,
                r.kernel,
            ),
        )

    def count(self, target: Target, probe: str) -> None:
        self._tallies[target, probe].passed += 1

    def skip(self, target: Target, probe: str, reason: str) -> None:
        tally = self._tallies[target, probe]
        tally.skipped += 1
        if reason not in tally.reasons and len(tally.reasons) < _MOST_REASONS:
            tally.reasons.append(reason)

    def fail(
        self, target: Target, finding: Finding, case: Case | None, timeout: float | None = None
    ) -> None:
        """Without a case, it failed before any could run."""
        stage, schema = finding.stage, self.schemas[target.operator]
        self._tallies[target, stage.probe].failed = True
        what, hint = CAUSES[finding.cause]
        text = case.text(schema) if case else ""
        self.failures.append(
            Failure(
                *self._names(target),
                probe=stage.probe,
                cause=finding.cause,
                headline=f"{what}, {PROBES[stage.probe]}" if case else what,
                message=f"When {stage.detail}: {finding.message}"
                if stage.detail
                else finding.message,
                case=text,
                inputs=stage.inputs,
                hint=hint,
                command=self._command(
                    target, stage.probe, text if finding.cause != "history" else None, timeout
                ),
            )
        )

    def has_failed(self, operator: str, device: str) -> bool:
        """In the native engine."""
        return any(
            (f.operator, f.engine, f.device) == (operator, NATIVE, device) for f in self.failures
        )

    def as_dict(self) -> dict[str, Any]:
        return {
            "ok": self.ok,
            "library": self.library,
            "seed": self.options.seed,
            "seconds": round(self.seconds, 2),
            "failures": [asdict(failure) for failure in self.failures],
            "results": [asdict(result) for result in self.results],
        }

    def __repr__(self) -> str:
        from opweld.check.render import render

        return render(self)

    def _names(self, target: Target) -> tuple[str, str, str, str]:
        kernel = target.kernel_name(self.schemas[target.operator])
        return target.operator, target.engine, target.device, kernel

    def _command(self, target: Target, probe: str, case: str | None, timeout: float | None) -> str:
        operator, engine, device, kernel = self._names(target)
        words = ["opweld", "check", *self.source, "--op", operator, "--engine", engine]
        words += ["--device", device] if device != "cpu" else []
        words += ["--kernel", kernel] if target.kernel != ANY_KERNEL else []
        words += ["--probe", probe, "--case", case] if case else []
        options = replace(self.options, timeout=timeout or self.options.timeout)
        for name in ("against", "seed", "draws", "timeout"):
            if (value := getattr(options, name)) != getattr(Options, name):
                words += [f"--{name}", str(value)]
        return shlex.join(words)
