"""Show an operator's inputs, attributes, outputs and kernels."""

from __future__ import annotations

import argparse
import os
import shlex

import opweld
from opweld import reference
from opweld.cli._options import add_library, load_library


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("operator", metavar="OP", help="its name: HcPre or hc_pre")
    add_library(parser)
    parser.add_argument("--json", action="store_true", help="print its schema as JSON")


def run(options: argparse.Namespace) -> int:
    if options.path and os.path.exists(options.operator) and not os.path.exists(options.path):
        swapped = shlex.join([options.path, options.operator])
        raise opweld.Error(f"the operator's name comes first: opweld describe {swapped}")
    library = load_library(options)
    try:
        schema = library.operator(options.operator).schema
    except opweld.Error as error:
        if library is not opweld.builtin():
            raise
        raise opweld.Error(f"{error}. For one of your own: opweld describe OP PATH") from None
    print(reference.to_json(schema) if options.json else reference.to_text(schema))
    return 0
