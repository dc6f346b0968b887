"""Show an operator's inputs, attributes, outputs and kernels."""

from __future__ import annotations

import argparse

import opweld
from opweld import reference


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("operator", metavar="OP", help="its name: HcPre or hc_pre")
    parser.add_argument(
        "path",
        nargs="?",
        default=opweld.library_path(),
        help="a folder, a source file or a library (default: the built-in library)",
    )
    parser.add_argument("--json", action="store_true", help="print its schema as JSON")


def run(options: argparse.Namespace) -> int:
    library = opweld.load(options.path)
    try:
        schema = library.operator(options.operator).schema
    except opweld.Error as error:
        if library is not opweld.builtin():
            raise
        raise opweld.Error(f"{error}. For one of your own: opweld describe OP PATH") from None
    print(reference.to_json(schema) if options.json else reference.to_text(schema))
    return 0
