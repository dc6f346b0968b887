"""List the operators of a library."""

from __future__ import annotations

import argparse

import opweld
from opweld import reference


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "path",
        nargs="?",
        default=opweld.library_path(),
        help="a folder, a source file or a library (default: the built-in library)",
    )
    form = parser.add_mutually_exclusive_group()
    form.add_argument("--json", action="store_true", help="print every schema as JSON")
    form.add_argument("--markdown", action="store_true", help="print a reference page")


def run(options: argparse.Namespace) -> int:
    library = opweld.load(options.path)
    schemas = [operator.schema for operator in library.ops]
    if options.json:
        print(reference.to_json(schemas))
    elif options.markdown:
        print(reference.to_markdown(library.domain, schemas))
    else:
        print("\n".join(reference.overview(schema) for schema in schemas))
    return 0
