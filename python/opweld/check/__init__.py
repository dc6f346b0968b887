"""Proves that every kernel of a library is right, in every engine. docs/check.md is the manual.

report = opweld.check.check("my_op/", engines=["native"])
assert report.ok, report
"""

from __future__ import annotations

import os
import time
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any, TextIO

import opweld
from opweld.check import engines
from opweld.check.engines.native import Native
from opweld.check.options import Options, wanted
from opweld.check.progress import Progress
from opweld.check.report import Failure, Report, Result
from opweld.check.runner import Runner
from opweld.check.trial import AUTO, PROBES
from opweld.schema import Schema

__all__ = ["Failure", "Options", "Report", "Result", "check"]

_MOST_DRAWS = 100_000


def check(
    library: opweld.Library | str | os.PathLike[str] | None = None,
    *,
    flags: Sequence[str] = (),
    progress: TextIO | None = None,
    **choices: Any,
) -> Report:
    """Check a library, or what `opweld.load` takes; by default the built-in operators.

    The keywords are the fields of `Options`. Operators' code runs in other processes.
    """
    started = time.monotonic()
    if library is None:
        library, source = opweld.builtin(), []
    elif isinstance(library, opweld.Library):
        source = [str(library.path)]
    else:
        source = [os.fspath(library), *(f"--flag={flag}" for flag in flags)]
        library = opweld.load(library, flags=flags)
    for name, value in choices.items():
        if isinstance(value, str) and getattr(Options, name, None) == ():
            choices[name] = [value]
    options = Options(**choices)
    schemas = choose_operators(library, options.ops, options.against)
    _validate(options, schemas)

    chosen = [name for name in engines.names() if name in (options.engines or [name])]
    if options.kernels and AUTO not in options.kernels:
        options, chosen = replace(options, engines=[engines.NATIVE]), [engines.NATIVE]
    report = Report(str(library.path), source, {s.name: s for s in schemas}, chosen, options)
    shown = Progress(report, progress)
    try:
        Runner(report, shown).run()
    finally:
        shown.close()
    report.seconds = time.monotonic() - started
    return report


def choose_operators(
    library: opweld.Library, names: Sequence[str], against: str | None
) -> list[Schema]:
    """Those named, or all. A function stands for one operator: by default, its namesake."""
    schemas = [
        operator.schema for operator in (map(library.operator, names) if names else library.ops)
    ]
    if against is None or len(schemas) == 1:
        return schemas
    if namesakes := [s for s in schemas if s.snake_name == against.rpartition(":")[2]]:
        return namesakes
    known = ", ".join(schema.name for schema in schemas)
    raise opweld.Error(f"--against stands for one operator; choose one of {known} with --op")


def choose_devices(library: opweld.Library, names: Sequence[str]) -> Sequence[str]:
    """Those named, or all, for a command that runs kernels in its own process."""
    expect_known("device", names, ("cpu", "cuda"))
    present = Native(library).devices()
    if "cuda" in names and "cuda" not in present:
        reason = "no CUDA device was found" if library.native.cuda else "it has no CUDA kernels"
        raise opweld.Error(f"cannot run {library.path.name} on cuda: {reason}")
    return [device for device in present if wanted(device, names)]


def expect_known(what: str, given: Iterable[str], known: Iterable[str]) -> None:
    choices = list(dict.fromkeys(known))
    for name in given:
        if name not in choices:
            raise opweld.Error(f"there is no {what} {name!r}; there are {', '.join(choices)}")


def _validate(options: Options, schemas: Sequence[Schema]) -> None:
    expect_known("engine", options.engines, engines.names())
    expect_known("device", options.devices, ("cpu", "cuda"))
    expect_known("probe", options.probes, PROBES)
    expect_known("kernel", options.kernels, [k.name for s in schemas for k in s.kernels] + [AUTO])
    if options.kernels and AUTO not in options.kernels and set(options.engines) - {engines.NATIVE}:
        raise opweld.Error("only the native engine can be made to run one kernel")
    limits = {
        "seed": (0, 2**63),
        "draws": (0, _MOST_DRAWS),
        "timeout": (0.01, 3600),
        "jobs": (1, 256),
    }
    for name, (low, high) in limits.items():
        value = getattr(options, name)
        if value is not None and not low <= value <= high:
            raise opweld.Error(f"{name} must be from {low} to {high}, got {value}")
