"""Times the built-in operators beside their peers, and the cost of a call in each engine."""

import argparse
import importlib
import json
import multiprocessing
import pkgutil
import re
import timeit
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

HERE = Path(__file__).parent


def modules(package):
    return [found.name for found in pkgutil.iter_modules([str(HERE / package)])]


def time_family(family, options):
    import case
    import torch

    from opweld._native._core import thread_count

    torch.set_num_threads(thread_count())
    torch.set_grad_enabled(False)
    torch.manual_seed(0)
    devices = options.device or ["cuda" if torch.cuda.is_available() else "cpu"]
    for device in devices:
        print(f"\n{family} on {device}, in microseconds")
        for one in importlib.import_module(f"cases.{family}").cases(device, options.sweep):
            if re.search(options.match, one.name):
                row = case.measure(one, device, options.peer)
                print(show_row(row), flush=True)
                yield row


def show_row(row):
    ours, peers = row["opweld"], row["peers"]
    text = f"{row['case']:44} opweld {ours * 1e6:8.1f}  floor {row['floor'] * 1e6:7.1f}"
    text += f" ({ours / row['floor']:5.2f}x)"
    text += "".join(f"  {name} {seconds * 1e6:8.1f}" for name, seconds in peers.items())
    return text + (f"  best peer / opweld {min(peers.values()) / ours:5.2f}" if peers else "")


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


def main():
    suites = [*modules("cases"), "calls"]
    parser = argparse.ArgumentParser(prog="./run bench", description=__doc__)
    parser.add_argument("suites", nargs="*", metavar="SUITE", help=f"of {', '.join(suites)}")
    parser.add_argument("--device", action="append", choices=["cpu", "cuda"])
    parser.add_argument("--match", default="", metavar="REGEX", help="only the cases it finds")
    parser.add_argument("--peer", action="append", help="time only these peers, such as eager")
    parser.add_argument("--sweep", action="store_true", help="many more sizes, to show cliffs")
    parser.add_argument("--json", type=Path, metavar="FILE", help="write the times, in seconds")
    options = parser.parse_args()
    if unknown := set(options.suites) - set(suites):
        parser.error(f"expected suites of {', '.join(suites)}; got {', '.join(unknown)}")
    rows = []
    for suite in options.suites or suites:
        rows += time_calls(options) if suite == "calls" else time_family(suite, options)
    if options.json:
        options.json.write_text(json.dumps(rows, indent=1))


if __name__ == "__main__":
    main()
