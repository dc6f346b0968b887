"""Time every kernel with a cold cache, beside the time that its bytes take to copy."""

from __future__ import annotations

import argparse
import contextlib
import dataclasses
import importlib.util
import sys
from pathlib import Path

import opweld
from opweld.cli._options import add_json, add_selection, load_library, prepare_files, write_json

_CHART_SUFFIXES = (".png", ".svg", ".pdf")


def configure(parser: argparse.ArgumentParser) -> None:
    add_selection(parser)
    add = parser.add_argument
    add("--against", metavar="MODULE:FUNCTION", help="a Python function to time beside them")
    add("--seconds", type=float, help="time to spend on each kernel and case (default: 0.3)")
    add("--chart", type=Path, metavar="FILE", help=f"draw a chart: {', '.join(_CHART_SUFFIXES)}")
    add_json(parser)


def run(options: argparse.Namespace) -> int:
    from opweld.bench import Timing, bench
    from opweld.bench.render import describe, draw_chart

    if options.chart and options.chart.suffix not in _CHART_SUFFIXES:
        raise opweld.Error(f"a chart ends in {', '.join(_CHART_SUFFIXES)}, got {options.chart}")
    if options.chart and importlib.util.find_spec("matplotlib") is None:
        raise opweld.Error("a chart needs matplotlib: pip install matplotlib")
    prepare_files(options.json, options.chart)
    library = load_library(options)
    names = ("ops", "devices", "kernels", "cases", "against", "seconds")
    choices = {name: value for name in names if (value := getattr(options, name)) is not None}
    peer = Path(options.against or "").name
    timings: list[Timing] = []
    # What the author's function prints must not get into the JSON.
    with contextlib.redirect_stdout(sys.stderr if options.json == "-" else sys.stdout):
        for timing in bench(library, **choices):
            if options.json != "-":
                print("\n" * bool(timings) + describe(timing, peer), flush=True)
            timings.append(timing)
    if not timings:
        raise opweld.Error("no chosen kernel takes any of the cases; give one with --case")
    write_json(options.json, [dataclasses.asdict(timing) for timing in timings])
    if options.chart:
        draw_chart(timings, peer, options.chart)
    return 0
