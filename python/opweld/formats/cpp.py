"""Names, text and numbers as C++. Whatever they hold, they never become code."""

from __future__ import annotations

import math
import re
import textwrap
from collections.abc import Iterable
from importlib import resources
from string import Template
from typing import Any

import numpy as np

_RESERVED = re.compile(
    r"""align(as|of)|(and|or|not|xor)(_eq)?|asm|auto|bit(and|or)|bool|break|case|catch|char|class
    |compl|concept|const(eval|expr|init)?|continue|co_(await|return|yield)|decltype|default|delete
    |do|double|else|enum|explicit|export|extern|false|float|for|friend|goto|if|inline|int|long
    |mutable|namespace|new|noexcept|nullptr|operator|private|protected|public|register|requires
    |return|short|signed|sizeof|static(_assert)?|struct|switch|template|this|thread_local|throw
    |true|try|type(def|id|name|of)|union|unsigned|using|virtual|void|volatile|while|\w+_(cast|t)
    |errno|linux|unix|std(in|out|err)?|opweld|main|math_errhandling
    |[A-Z][A-Z0-9]+_\w*[^_]|[A-Z][A-Z0-9_]+[A-Z0-9]|M_\w*[^_]  # may be a macro""",
    re.VERBOSE,
)


class Names:
    """Gives out identifiers that differ from one another and from the language's."""

    def __init__(self, taken: Iterable[str] = ()) -> None:
        self.taken = set(taken)

    def new(self, wanted: str) -> str:
        name = re.sub(r"\W", "_", wanted, flags=re.ASCII)
        name = name if name[:1].isalpha() else f"v{name}"
        while name in self.taken or _RESERVED.fullmatch(name):
            name += "_"
        self.taken.add(name)
        return name


def string(text: str) -> str:
    """Octal escapes, since a hexadecimal one would swallow the digits after it."""

    def escape(byte: int) -> str:
        if chr(byte) in '"\\?':
            return f"\\{chr(byte)}"
        return chr(byte) if 32 <= byte < 127 else f"\\{byte:03o}"

    return '"' + "".join(map(escape, text.encode(errors="surrogateescape"))) + '"'


def comment(text: str, indent: str = "", hang: str = "") -> str:
    # A backslash, or its trigraph, would continue the comment into the next line.
    plain = re.sub(r"[^ -~]|\\|\?\?", " ", text)
    start = f"{indent}// "
    return textwrap.fill(plain, 100, initial_indent=start, subsequent_indent=start + hang)


def shortest(number: float) -> float:
    """1e-06 for the float32 nearest to it."""
    with np.errstate(over="ignore"):
        narrow = np.float32(number)
    return float(str(narrow)) if float(narrow) == number else number


def literal(value: Any, is_real: bool = False) -> str:
    """A value of an attribute. Real numbers are floats."""
    if isinstance(value, tuple | list):
        return braces(literal(item, is_real) for item in value)
    if isinstance(value, str):
        return string(value)
    if isinstance(value, bool):
        return str(value).lower()
    if not is_real:
        return "INT64_MIN" if value == -(2**63) else str(int(value))
    with np.errstate(over="ignore"):
        narrow = float(np.float32(value))
    return f"{shortest(narrow)!r}F" if math.isfinite(narrow) else f"{'-' * (value < 0)}INFINITY"


def braces(items: Iterable[str]) -> str:
    return "{" + ", ".join(items) + "}"


def template(file: str, /, **fields: object) -> str:
    text = (resources.files("opweld") / "templates" / f"{file}.in").read_text(encoding="utf-8")
    return Template(text).substitute(fields)
