"""Write an operator in a vendor's format: for Ascend, for Paddle, or as TensorRT describes it."""

from __future__ import annotations

import argparse

import opweld
from opweld.cli._options import add_folder, add_library, load_library, write_folder

_FORMATS = {
    "ascend": "the host side of a CANN custom operator, with golden data",
    "paddle": "a custom-operator source that calls the library, for C++ deployments",
    "tensorrt-spec": "NVIDIA's *_PluginConfig.yaml, with golden data",
}


def configure(parser: argparse.ArgumentParser) -> None:
    formats = parser.add_subparsers(required=True, dest="format", metavar="FORMAT")
    for name, summary in _FORMATS.items():
        command = formats.add_parser(name, help=summary, description=f"Write {summary}.")
        add_library(command, has_op=True)
        add = command.add_argument
        add("--op", dest="ops", action="append", metavar="NAME", help="(default: every operator)")
        add_folder(command)
        if name != "paddle":
            add("--types", action="append", default=[], help="of the first input: bf16,f16")
            add(
                "--case",
                dest="cases",
                action="append",
                default=[],
                metavar="CASE",
                help="for the golden data, like 'n=7 ...=[2,3]'",
            )
        if name == "ascend":
            add("--soc", action="append", help="chips (default: ascend910b,ascend910_93,ascend950)")


def run(options: argparse.Namespace) -> int:
    from opweld.formats import paddle, samples
    from opweld.formats.ascend import package
    from opweld.formats.folder import Generated
    from opweld.formats.tensorrt import write

    library = load_library(options)
    operators = list(
        dict.fromkeys(map(library.operator, options.ops)) if options.ops else library.ops
    )
    made = Generated()
    if options.format == "paddle":
        made = paddle.export(library, [operator.schema for operator in operators], options.output)
    for operator in operators if options.format != "paddle" else ():
        variants = samples.choose_variants(operator.schema, options.types)
        if options.format == "ascend":
            socs = [soc.strip().lower() for soc in ",".join(options.soc or package.SOCS).split(",")]
            one = package.export(operator, variants, options.cases, socs)
        else:
            one = write.export(operator, variants, options.cases)
        for name in one.files.keys() & made.files.keys():
            raise opweld.Error(f"two operators would write {name}; choose one with --op")
        made.files |= one.files
        made.notes += [f"{operator.schema.name}: {note}" for note in one.notes]
    write_folder(made, options, "What the files cannot say:")
    return 0
