"""The command line. Each public module here is a command, with `configure` and `run`.

Exit status: 0 on success, 1 on a failed check, 2 on bad input.
"""

from __future__ import annotations

import argparse
import importlib
import pkgutil
import sys
import warnings
from collections.abc import Sequence

import opweld


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="opweld", description=opweld.__doc__)
    parser.add_argument("--version", action="version", version=f"opweld {opweld.__version__}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for found in pkgutil.iter_modules(__path__):
        if found.name.startswith("_"):
            continue
        module = importlib.import_module(f"{__name__}.{found.name}")
        # A trailing underscore lets a command have the name of a keyword.
        command = commands.add_parser(
            found.name.rstrip("_"), help=module.__doc__, description=module.__doc__
        )
        module.configure(command)
        command.set_defaults(run=module.run)
    if not (sys.argv[1:] if arguments is None else arguments):
        parser.print_help(sys.stderr)
        return 2
    options = parser.parse_args(arguments)
    try:
        with warnings.catch_warnings():
            warnings.showwarning = _show_warning
            status: int = options.run(options)
    except (opweld.Error, OSError) as error:
        print(f"opweld: {_explain(error)}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 130
    return status


def _show_warning(message: Warning | str, *_: object, **__: object) -> None:
    print(f"opweld: warning: {message}", file=sys.stderr)


def _explain(error: Exception) -> str:
    if isinstance(error, OSError) and error.filename and not error.filename2:
        return f"{error.filename}: {error.strerror}"
    return str(error)
