"""What several commands have in common."""

from __future__ import annotations

import argparse
import json
import re
from pathlib import Path

import opweld
from opweld.formats.folder import Generated


def add_library(parser: argparse.ArgumentParser, has_op: bool = False) -> None:
    what = "a folder, a source file or a library (default: the built-in one)"
    parser.add_argument("path", nargs="?", type=_path if has_op else str, help=what)
    add_flags(parser)


def add_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--flag", action="append", default=[], help="pass on to the compilers: --flag=-DFAST"
    )


def load_library(options: argparse.Namespace) -> opweld.Library:
    return opweld.load(options.path or opweld.library_path(), flags=options.flag)


def _path(word: str) -> str:
    for schema in (operator.schema for operator in opweld.ops):
        if word in (schema.name, schema.snake_name) and not Path(word).exists():
            raise argparse.ArgumentTypeError(
                f"{word} does not exist; the built-in operator of that name is --op {word}"
            )
    return word


def check_domain(domain: str) -> None:
    if not re.fullmatch(r"[A-Za-z_]\w*", domain, re.ASCII):
        raise opweld.Error(f"a domain is letters, digits and underscores, got {domain!r}")
    if domain == opweld.builtin().domain:
        raise opweld.Error(f"the domain {domain!r} is the built-in operators'; set --domain")


def add_selection(parser: argparse.ArgumentParser) -> argparse._ArgumentGroup:
    """Returns the group of options that narrow the run."""
    add_library(parser, has_op=True)
    group = parser.add_argument_group("to narrow the run; each may be repeated")
    for name in ("op", "kernel"):
        group.add_argument(f"--{name}", dest=f"{name}s", action="append", metavar="NAME")
    group.add_argument("--device", dest="devices", action="append", choices=["cpu", "cuda"])
    group.add_argument(
        "--case",
        dest="cases",
        action="append",
        metavar="CASE",
        help="like 'n=7 ...=[2,3] x:float16'",
    )
    return group


def add_json(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--json",
        nargs="?",
        const="-",
        metavar="FILE",
        help="write JSON (default: in place of the text)",
    )


def prepare_files(*names: str | Path | None) -> None:
    """Refuses now what would otherwise lose the results after the run, or overwrite a source."""
    for file in (Path(name) for name in names if name and name != "-"):
        if file.is_dir() or file.suffix in (".cpp", ".cc", ".cxx", ".cu", ".hpp", ".py", ".so"):
            raise opweld.Error(
                f"expected a file for the results, got {file}; put the library's path first"
            )
        file.parent.mkdir(parents=True, exist_ok=True)


def write_json(name: str | None, content: object) -> None:
    text = json.dumps(content, indent=2)
    if name == "-":
        print(text)
    elif name:
        Path(name).write_text(text + "\n", encoding="utf-8")


def add_folder(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("-o", "--output", required=True, type=Path, metavar="DIR")
    parser.add_argument("--force", action="store_true", help="overwrite files that are there")


def write_folder(generated: Generated, options: argparse.Namespace, heading: str) -> None:
    generated.write(options.output, options.force)
    tops = dict.fromkeys("".join(name.partition("/")[:2]) for name in generated.files)
    print(f"Wrote {', '.join(tops)} in {options.output}")
    if generated.notes:
        print(heading, *dict.fromkeys(generated.notes), sep="\n  - ")


def plain(line: str) -> str:
    """A name in a model must not be able to steer the terminal."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in line)
