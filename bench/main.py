"""Times the built-in operators beside their peers, and the cost of a call in each engine."""

import argparse
import importlib
import json
import math
import multiprocessing
import pkgutil
import random
import re
import statistics
import sys
import timeit
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from models import time_models

HERE = Path(__file__).parent
# What a call costs however small it is. Without it, the smallest cases would always rank worst.
CALL_SECONDS = {"cpu": 3e-6, "cuda": 1.5e-6}


def modules(package):
    return [found.name for found in pkgutil.iter_modules([str(HERE / package)])]


def drawn(module, device, options):
    """Each draw has a generator of its own, so a change to one leaves the others as they were."""
    import torch

    for index in range(options.random):
        torch.compiler.reset()  # or it would compile for dynamic shapes, and soon not at all
        yield module.draw(device, random.Random(f"{options.seed} {index}"))


def time_family(family, options):
    import case
    import torch

    from opweld._native._core import thread_count

    torch.set_num_threads(thread_count())
    torch.set_grad_enabled(False)
    torch.manual_seed(0)
    module = importlib.import_module(f"cases.{family}")
    if options.random and not hasattr(module, "draw"):
        print(f"\n{family} has no random cases")
        return
    for device in options.device or ["cuda" if torch.cuda.is_available() else "cpu"]:
        seed = f", drawn with --seed {options.seed}" if options.random else ""
        print(f"\n{family} on {device}, in microseconds{seed}", flush=True)
        rows = []
        source = drawn(module, device, options) if options.random else None
        for one in source or module.cases(device, options.sweep):
            if re.search(options.match, one.name):
                rows.append(case.measure(one, device, options.peer, options.seconds))
                if not options.random:
                    print(show_row(rows[-1]), flush=True)
                elif sys.stderr.isatty():
                    print(f"{len(rows)} of {options.random}", end="\r", file=sys.stderr)
        if options.random:
            print(*show_ranking(rows), sep="\n", flush=True)
        elif lead := mean_lead(rows):
            print(lead)
        yield from rows


def lead_of(row):
    return min(row["peers"].values()) / row["opweld"]


def over_floor(row):
    return row["opweld"] / (row["floor"] + CALL_SECONDS[row["device"]])


def mean_lead(rows):
    leads = [lead_of(row) for row in rows if row["peers"]]
    return leads and f"Best peer / opweld: geometric mean {statistics.geometric_mean(leads):.2f}"


def show_ranking(rows):
    if lead := mean_lead(rows):
        yield f"{lead}. Worst first:"
        yield from map(show_row, sorted((row for row in rows if row["peers"]), key=lead_of))
    if rows:
        call, mean = (
            CALL_SECONDS[rows[0]["device"]],
            statistics.geometric_mean(map(over_floor, rows)),
        )
        yield f"opweld / (floor + {call * 1e6:g}): geometric mean {mean:.2f}. Worst first:"
        for row in sorted(rows, key=over_floor, reverse=True):
            yield f"{over_floor(row):5.2f}  {show_row(row | {'peers': {}})}"


def show_row(row):
    ours, peers = row["opweld"], row["peers"]
    text = f"{row['case']:44} opweld {ours * 1e6:8.1f}  floor {row['floor'] * 1e6:7.1f}"
    text += f" ({ours / row['floor']:5.2f}x)"
    text += "".join(f"  {name} {seconds * 1e6:8.1f}" for name, seconds in peers.items())
    return text + (f"  best peer / opweld {lead_of(row):5.2f}" if peers else "")


def time_contenders(engine, group):
    """The best of many short turns each, so that a busy moment does not decide."""
    calls = getattr(importlib.import_module(f"calls.{engine}"), group)()
    best = dict.fromkeys(calls, float("inf"))
    for _ in range(60):
        for name, call in calls.items():
            best[name] = min(best[name], timeit.timeit(call, number=300) / 300)
    return best


def time_calls(options):
    print("\nA call on a tiny tensor, in microseconds")
    for engine in modules("calls"):
        source = (HERE / "calls" / f"{engine}.py").read_text()
        for group in re.findall(r"^def (\w*contenders)\(", source, re.MULTILINE):
            name = f"{engine} {group.removesuffix('contenders').strip('_')}".strip()
            if not re.search(options.match, name):
                continue
            # A process each, since one engine's threads and registrations slow another's calls.
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
                best = process.submit(time_contenders, engine, group).result()
            print(f"{name}: " + ", ".join(f"{who} {s * 1e6:.2f}" for who, s in best.items()))
            yield {"case": name, "calls": best}


def time_width(options):
    return importlib.import_module("width").time_width(options)


def positive(kind):
    def number(text):
        if not 0 < kind(text) < math.inf:
            raise argparse.ArgumentTypeError(f"expected a number above 0, got {text}")
        return kind(text)

    return number


def main():
    suites = [*modules("cases"), "calls"]
    known = [*suites, "models", "width"]  # only by name, since they take minutes
    parser = argparse.ArgumentParser(prog="./run bench", description=__doc__)
    parser.add_argument("suites", nargs="*", metavar="SUITE", help=f"of {', '.join(known)}")
    parser.add_argument("--device", action="append", choices=["cpu", "cuda"])
    parser.add_argument("--match", default="", metavar="REGEX", help="only the cases it finds")
    parser.add_argument("--peer", action="append", help="time only these peers, such as eager")
    which = parser.add_mutually_exclusive_group()
    which.add_argument("--sweep", action="store_true", help="many more sizes, to show cliffs")
    which.add_argument("--random", type=positive(int), metavar="N", help="draw N cases a suite")
    parser.add_argument("--seed", type=int, help="repeat an earlier --random")
    parser.add_argument("--seconds", type=positive(float), help="for each contender on each case")
    parser.add_argument("--json", type=Path, metavar="FILE", help="write the times, in seconds")
    parser.add_argument("--chart", type=Path, metavar="FILE", help="draw the width suite")
    options = parser.parse_args()
    if unknown := set(options.suites) - set(known):
        parser.error(f"expected suites of {', '.join(known)}; got {', '.join(unknown)}")
    if options.seed is None:
        options.seed = random.randrange(10**6)
    elif not options.random:
        parser.error("--seed needs --random")
    rows = []
    for suite in options.suites or (modules("cases") if options.random else suites):
        special = {"calls": time_calls, "models": time_models, "width": time_width}.get(suite)
        rows += special(options) if special else time_family(suite, options)
    if options.json:
        options.json.write_text(json.dumps(rows, indent=1))


if __name__ == "__main__":
    main()
