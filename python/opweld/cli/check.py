"""Prove that every kernel is right in every engine, and survives what breaks plugins."""

from __future__ import annotations

import argparse
import json
import os
import sys
from pathlib import Path

import opweld


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("path", nargs="?", help="a folder, a source file or a library (default: the built-in one)")
    add("--flag", action="append", default=[], help="pass on to the compilers: --flag=-DFAST")
    add("--against", metavar="MODULE:FUNCTION", help="a Python function to use as the oracle")
    add("--seed", type=int, help="draw other cases and values (default: 0)")
    add("--draws", type=int, metavar="N", help="random cases for each operator (default: 16)")
    add("--timeout", type=float, metavar="SECONDS", help="when a call is a hang (default: 10)")
    add("--jobs", type=int, metavar="N", help="worker processes (default: one per core, up to 8)")

    only = parser.add_argument_group("to narrow the run; each may be repeated").add_argument
    only("--op", dest="ops", action="append", metavar="NAME")
    only("--engine", dest="engines", action="append", metavar="NAME", help="native, torch, ...")
    only("--device", dest="devices", action="append", choices=["cpu", "cuda"])
    only("--kernel", dest="kernels", action="append", metavar="NAME")
    only("--probe", dest="probes", action="append", metavar="NAME", help="odd, threads, ...")
    only(
        "--case",
        dest="cases",
        action="append",
        metavar="CASE",
        help="like 'n=7 ...=[2,3] x:float16'",
    )

    show = parser.add_argument_group("output").add_argument
    show("-v", "--verbose", action="store_true", help="list every probe of every kernel")
    show(
        "--json",
        nargs="?",
        const="-",
        metavar="FILE",
        help="write JSON (default: in place of the text)",
    )
    show("--junit", metavar="FILE", type=Path, help="write JUnit XML")


def run(options: argparse.Namespace) -> int:
    # Every command's module is imported at each start, so what takes time is imported here.
    from opweld.check import Options, check, render
    from opweld.check.junit import junit

    files = [Path(name) for name in (options.json, options.junit) if name not in (None, "-")]
    for file in files:
        _prepare(file)
    choices = {n: v for n, v in vars(options).items() if hasattr(Options, n) and v is not None}
    try:
        report = check(options.path, flags=options.flag, progress=sys.stderr, **choices)
    except KeyboardInterrupt:
        return 130
    as_json = json.dumps(report.as_dict(), indent=2) + "\n"
    if options.json == "-":
        print(as_json, end="")
    else:
        is_coloured = sys.stdout.isatty() and not os.environ.get("NO_COLOR")
        print(
            render.render(report, render.coloured if is_coloured else render.plain, options.verbose)
        )
        if options.json:
            Path(options.json).write_text(as_json, encoding="utf-8")
    if options.junit:
        options.junit.write_text(junit(report), encoding="utf-8")
    return 0 if report.ok else 1


def _prepare(file: Path) -> None:
    """Refuses now what would otherwise lose the report after the run."""
    if file.is_dir() or file.suffix in (".cpp", ".cc", ".cxx", ".cu", ".hpp", ".so"):
        raise opweld.Error(
            f"expected a file for the report, got {file}; put the library's path first"
        )
    file.parent.mkdir(parents=True, exist_ok=True)
