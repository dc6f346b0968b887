"""A compiler's errors in a definition, without what its templates and macros repeat."""

from __future__ import annotations

import re

# Mistakes that have a name need nothing else said. The headers name most of them themselves.
_MISTAKES = {
    r'static.assert.*?opweld: (.*?)"?$': r"\1",
    r"no matching function for call to .variants<template<.*> \w+ (?:\w+::)*(\w+)>": (
        r'\1 is a template, so list its types: OPWELD_OP(\1, "domain", float)'
    ),
    r"error: \D*?(\w+)Variants. (was not declared|is undefined)": (
        r"OPWELD_KERNEL needs OPWELD_OP(\1, ...) before it, in the same namespace"
    ),
}
# GCC starts the errors of each instantiation with such a line.
_INSTANTIATION = re.compile(r"^(?=.*: In instantiation of )", re.MULTILINE)
_ERROR_PLACE = re.compile(r"^(.*:\d+:\d+): error: ", re.MULTILINE)
_OWN_TRACE = re.compile(r"^.*: +required from .*(opweld::detail::|OpweldKernel).*\n", re.MULTILINE)


def digest_errors(output: str) -> str:
    """What follows "compiling it failed:". An error that recurs in each type is shown once."""
    for pattern, text in _MISTAKES.items():
        if found := re.search(pattern, output, re.MULTILINE):
            return f" {found.expand(text)}"
    kept, seen = [], set[str]()
    for part in _INSTANTIATION.split(_OWN_TRACE.sub("", output)):
        places = set(_ERROR_PLACE.findall(part))
        if not places or places - seen:
            kept.append(part)
        seen |= places
    return "\n" + "".join(kept).strip()
