"""Compile a source file, or a folder of them, into one library file."""

from __future__ import annotations

import argparse
import shutil
import tempfile
from pathlib import Path

import opweld
from opweld.build import build
from opweld.cli._options import add_flags
from opweld.library import is_built


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("path", type=Path, help="a .cpp or .cu file, or a folder of them")
    parser.add_argument(
        "-o", "--output", default=".", help="the file to write, or a folder for libNAME.so"
    )
    add_flags(parser)
    parser.add_argument(
        "--force", action="store_true", help="overwrite a file that is not an opweld library"
    )
    parser.add_argument(
        "--safety-runtime-only",
        action="store_true",
        help="build the file for a target that has only TensorRT's safety runtime",
    )


def run(options: argparse.Namespace) -> int:
    path: Path = options.path
    if options.safety_runtime_only:
        if is_built(path):
            raise opweld.Error(f"--safety-runtime-only builds from sources, got the library {path}")
        path = build(path.expanduser(), flags=options.flag, safety_runtime_only=True)
    # Loading it shows any mistake in a definition now, instead of inside an engine.
    library = opweld.load(path, flags=options.flag)
    output = Path(options.output)
    if output.is_dir() or options.output.endswith("/"):
        output /= library.path.name
    if output.exists() and not options.force and not _is_library(output):
        raise opweld.Error(f"{output} exists and is not an opweld library; --force overwrites it")
    output.parent.mkdir(parents=True, exist_ok=True)
    # A rename leaves no half-written file, and spares a process that has the old one mapped.
    with tempfile.TemporaryDirectory(dir=output.parent) as scratch:
        Path(shutil.copy(library.path, scratch)).replace(output)
    names = ", ".join(operator.schema.name for operator in library.ops)
    print(f"{output}: domain {library.domain}, with {names}")
    return 0


def _is_library(path: Path) -> bool:
    content = path.read_bytes()
    return content.startswith(b"\x7fELF") and b"opweld_library\0" in content
