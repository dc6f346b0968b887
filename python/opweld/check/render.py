"""A report as text: the failures, what was skipped, and a table of operator by engine."""

from __future__ import annotations

import collections
import re
import textwrap
from collections.abc import Callable, Iterable, Sequence

from opweld.check.engines import NOTES
from opweld.check.report import Failure, Report, Result
from opweld.check.trial import AUTO

Paint = Callable[[str, str], str]

_COLOURS = {"passed": "32", "failed": "1;31", "skipped": "33", "strong": "1", "faint": "2"}
_MOST_NAMES = 4


def plain(text: str, style: str) -> str:
    return text


def coloured(text: str, style: str) -> str:
    return f"\x1b[{_COLOURS[style]}m{text}\x1b[0m"


def render(report: Report, paint: Paint = plain, verbose: bool = False) -> str:
    results = report.results
    operators = list(report.schemas)
    failures = sorted(report.failures, key=lambda failure: operators.index(failure.operator))
    blocks = [describe_failure(failure, paint) for failure in failures]
    blocks += [_details(results, paint) if verbose else "", _skips(report, results, paint)]
    blocks += [_table(report, results, paint), _verdict(report, results, paint)]
    return "\n\n".join(filter(None, blocks))


def describe_failure(failure: Failure, paint: Paint = plain) -> str:
    kernel = "" if failure.kernel == AUTO else f", kernel {failure.kernel}"
    place = f"{failure.operator}{kernel} ({failure.engine}, {failure.device})"
    fields = {
        "found": failure.message,
        "case": failure.case,
        "inputs": failure.inputs,
        "hint": failure.hint,
        "repeat": failure.command,
    }
    lines = [f"{paint('FAILED', 'failed')} {paint(f'{place}: {failure.headline}', 'strong')}"]
    for label, text in fields.items():
        if text:
            lines.append(
                f"  {paint(f'{label:6}', 'faint')}  {textwrap.indent(text, ' ' * 10).lstrip()}"
            )
    return "\n".join(lines)


def table(rows: Sequence[Sequence[str]], right: Iterable[int] = ()) -> str:
    """Columns two spaces apart; those in `right` are aligned to the right."""

    def width(cell: str) -> int:
        return len(re.sub(r"\x1b\[[\d;]*m", "", cell))

    widths = [max(map(width, column)) for column in zip(*rows, strict=True)]
    flush_right = set(right)

    def pad(index: int, cell: str) -> str:
        gap = " " * (widths[index] - width(cell))
        return gap + cell if index in flush_right else cell + gap

    return "\n".join("  ".join(map(pad, range(len(row)), row)).rstrip() for row in rows)


def summarise(results: Sequence[Result], paint: Paint = plain) -> str:
    """One cell of the table."""
    if failed := sum(result.status == "failed" for result in results):
        return paint(f"{failed} FAILED", "failed")
    if passed := sum(result.passed for result in results):
        return paint(f"{passed} passed", "passed") + "*" * any(r.skipped for r in results)
    return paint("skipped", "skipped") if results else "-"


def _table(report: Report, results: Sequence[Result], paint: Paint) -> str:
    cells = collections.defaultdict(list)
    for result in results:
        cells[result.operator, result.device, result.engine].append(result)
    rows = [[paint(title, "strong") for title in ("operator", "device", *report.engines)]]
    for operator in report.schemas:
        for device in sorted({device for name, device, _ in cells if name == operator}):
            found = (cells.get((operator, device, engine), []) for engine in report.engines)
            rows.append([operator, device, *(summarise(cell, paint) for cell in found)])
    # Without a GPU, one row says as much as one for each operator.
    on_gpu = [row for row in rows if row[1] == "cuda"]
    if len(on_gpu) > 1 and all(r.status == "skipped" for r in results if r.device == "cuda"):
        rows = [*(row for row in rows if row[1] != "cuda"), ["(all)", *on_gpu[0][1:]]]
    text = table(rows, right=range(2, len(rows[0])))
    notes = "".join(f"\n{name}: {NOTES[name]}" for name in report.engines if name in NOTES)
    return text + "\n* in part; the rest was skipped" * ("*" in text) + notes


def _details(results: Sequence[Result], paint: Paint) -> str:
    rows = [
        [r.operator, r.engine, r.device, r.kernel, r.probe, summarise([r], paint)] for r in results
    ]
    return table(rows, right=[5])


def _skips(report: Report, results: Sequence[Result], paint: Paint) -> str:
    """One line for each reason. What a failure stopped is told by that failure."""
    failed = {(f.operator, f.engine, f.device) for f in report.failures}
    by_reason = collections.defaultdict(list)
    for result in results:
        if result.skipped and (result.operator, result.engine, result.device) not in failed:
            by_reason[result.reason].append(result)
    lines = [f"  {_scope(skipped, results)}: {reason}" for reason, skipped in by_reason.items()]
    return "\n".join([paint("Skipped", "skipped"), *lines]) if lines else ""


def _scope(skipped: Sequence[Result], results: Sequence[Result]) -> str:
    """Names only what sets these results apart from the rest."""
    words = []
    for field in ("operator", "engine", "device", "kernel", "probe"):
        own = list(dict.fromkeys(getattr(result, field) for result in skipped))
        # Those without a reason of their own to be skipped are the rest.
        rest = [r for r in results if getattr(r, field) not in own]
        if any(r.probe for r in rest) and any(own):
            more = f" and {len(own) - _MOST_NAMES} more" if len(own) > _MOST_NAMES else ""
            prefix = "kernel " if field == "kernel" else ""
            words.append(prefix + ", ".join(filter(None, own[:_MOST_NAMES])) + more)
        results = [r for r in results if getattr(r, field) in own]
    return " / ".join(words) or "all"


def _verdict(report: Report, results: Sequence[Result], paint: Paint) -> str:
    def count(number: int, noun: str) -> str:
        return f"{number:,} {noun}{'s' * (number != 1)}"

    ran = [result for result in results if result.status != "skipped"]
    kernels = {(r.operator, r.device, r.kernel) for r in ran if r.kernel != AUTO}
    scope = f" of {count(len(kernels), 'kernel')}" if kernels else ""
    engines = count(len({result.engine for result in ran}), "engine")
    summary = (
        f"{count(report.passed, 'trial')}{scope} passed in {engines}, in {report.seconds:.1f} s"
    )
    if report.failures:
        return f"{paint(count(len(report.failures), 'failure'), 'failed')}; {summary}"
    if not report.ok:
        return paint("Nothing could be checked", "failed")
    return f"{paint('OK', 'passed')}: {summary}"
