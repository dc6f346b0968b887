"""Shows how a run is going."""

from __future__ import annotations

import shutil
import threading
import time
from typing import TextIO

from opweld.check.render import summarise
from opweld.check.report import Report
from opweld.check.trial import Target

_REDRAW_SECONDS = 0.1


class Progress:
    """On a terminal, one line that changes. In a log, a line for each operator in each engine."""

    def __init__(self, report: Report, stream: TextIO | None) -> None:
        self._report, self._stream = report, stream
        self._lock = threading.Lock()
        self._done, self._total = 0, len(report.schemas) * len(report.engines)
        self._drawn_at = 0.0

    def __call__(self, target: Target, is_done: bool) -> None:
        if self._stream is None:
            return
        with self._lock:
            self._done += is_done
            place = f"[{self._done}/{self._total}] {target.operator} in {target.engine}"
            if not self._stream.isatty():
                if is_done:
                    own = (target.operator, target.engine)
                    results = [r for r in self._report.results if (r.operator, r.engine) == own]
                    summary = summarise(results).rstrip("*")
                    print(f"{place}: {summary}", file=self._stream, flush=True)
            elif time.monotonic() > self._drawn_at + _REDRAW_SECONDS:
                self._drawn_at = time.monotonic()
                counts = f"{self._report.passed:,} passed, {len(self._report.failures)} failed"
                self._draw(f"{place}: {counts}"[: shutil.get_terminal_size().columns - 1])

    def close(self) -> None:
        if self._stream is None:
            return
        if self._stream.isatty():
            self._draw("")
        elif self._done:
            print(file=self._stream, flush=True)

    def _draw(self, line: str) -> None:
        print(f"\r\x1b[K{line}", end="", file=self._stream, flush=True)
