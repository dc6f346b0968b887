"""Write a small working operator into a new folder."""

from __future__ import annotations

import argparse
import keyword
import re
import shlex
import shutil
from importlib import resources
from pathlib import Path
from string import Template

import opweld


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "folder", metavar="NAME", type=Path, help="the folder, which names the operator: my_op"
    )
    parser.add_argument("--cuda", action="store_true", help="add a CUDA kernel")
    parser.add_argument("--domain", help="the library's ONNX domain (default: NAME)")


def run(options: argparse.Namespace) -> int:
    folder: Path = options.folder
    stem = folder.name
    domain = options.domain or stem.lower().replace("-", "_")
    name = "".join(word[:1].upper() + word[1:] for word in re.split("[_-]", stem))
    if not re.fullmatch(r"[A-Za-z][\w-]*", stem, re.ASCII) or not 2 <= len(name) <= 64:
        raise opweld.Error(
            f"a name is 2 to 64 letters, digits and underscores, with a letter first; got {stem!r}"
        )
    if not re.fullmatch(r"[A-Za-z_]\w*", domain, re.ASCII):
        raise opweld.Error(f"a domain is letters, digits and underscores, got {domain!r}")
    if keyword.iskeyword(stem.lower()):
        raise opweld.Error(f"{stem.lower()!r} is a keyword, so Python could not call the operator")
    # A name in capitals could be a macro's.
    fields = {"Name": name.capitalize() if name.isupper() else name, "stem": stem, "domain": domain}

    try:
        folder.mkdir(parents=True)
    except FileExistsError:
        raise opweld.Error(f"{folder} exists already; choose another name") from None
    try:
        for suffix in ("hpp", "cpp", "cu") if options.cuda else ("hpp", "cpp"):
            template = resources.files(opweld) / "templates" / f"operator.{suffix}.in"
            (folder / f"{stem}.{suffix}").write_text(
                Template(template.read_text()).substitute(fields)
            )
    except OSError:
        shutil.rmtree(folder)
        raise
    print(f"Wrote {', '.join(str(file) for file in sorted(folder.iterdir()))}")
    print(f"Next: opweld check {shlex.quote(str(folder))}")
    return 0
