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
    schema = opweld.load(options.path).operator(options.operator).schema
    print(reference.to_json(schema) if options.json else reference.to_text(schema))
    return 0
