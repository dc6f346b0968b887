"""What the doctor says of one node in one engine."""

from __future__ import annotations

import difflib
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Literal

# "unsupported" is no fault of the model's: the engine cannot run that operator at all.
Cause = Literal[
    "name",
    "domain",
    "version",
    "attribute",
    "input",
    "output",
    "type",
    "shape",
    "shadowed",
    "clash",
    "unsupported",
]


@dataclass(frozen=True)
class Problem:
    cause: Cause
    text: str


@dataclass
class Verdict:
    target: str | None = None  # what the node resolves to, if anything
    problems: list[Problem] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    def add(self, cause: Cause, text: str) -> Verdict:
        self.problems.append(Problem(cause, text))
        return self


def nearest(name: str, known: Iterable[str]) -> str | None:
    """The one that was most likely meant, whatever the case and the underscores."""

    def plain(text: str) -> str:
        return text.lower().replace("_", "")

    candidates = {plain(other): other for other in known}
    close = difflib.get_close_matches(plain(name), candidates, n=1)
    return candidates[close[0]] if close else None
