"""Builds an operator, runs it and HcPre, then runs one library file in every engine."""

import importlib
import multiprocessing
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np

import opweld
from opweld import timing
from opweld.check import engines

EXAMPLE = Path(__file__).resolve().parent / "row_mean"
LIMIT = 1e-5  # for float32; a result further from the reference ends the demo with status 1
LIMIT_BF16 = 2**-7  # one step of its rounding


def distance(results, expected):
    """The largest difference, relative to the largest value of the same output."""
    results, expected = (r if isinstance(r, tuple | list) else [r] for r in (results, expected))
    pairs = [(a.astype(float), b.astype(float)) for a, b in zip(results, expected, strict=True)]
    return np.max([np.abs(a - b).max() / np.abs(b).max() for a, b in pairs])


def reference(operator, inputs, attributes):
    """The definition's plain loops, which are the last of its kernels."""
    return operator.bind(**attributes)(*inputs, kernel=len(operator.schema.kernels) - 1)


def run_directly(operator, inputs, attributes):
    start = time.perf_counter()
    expected = reference(operator, inputs, attributes)
    plain = time.perf_counter() - start
    error = distance(operator(*inputs, **attributes), expected)
    fast = timing.time_cpu(lambda _: operator(*inputs, **attributes), sets=1)
    print(
        f"  {operator.schema.name:<9}{inputs[0].dtype.name:<10}{list(inputs[0].shape)!s:<16}"
        f"error {error:.1e}   {fast * 1e3:.3f} ms (reference: {plain * 1e3:.2f} ms)"
    )
    return error


def run_in_engine(name, path, inputs, attributes):
    """Uses the runners of `opweld check`. Returns None if the engine is not installed."""
    try:
        module = importlib.import_module(f"{engines.__name__}.{name}")
    except ModuleNotFoundError:
        return None
    library = opweld.load(path)
    node = engines.Node(library.ops.row_mean, "cpu", attributes, inputs, {})
    return module.ENGINE(library).prepare(node)(inputs)


def run_in_engines(library, inputs, attributes):
    expected = reference(library.ops.row_mean, inputs, attributes)
    errors = []
    for name in opweld.ENGINES:
        print(f"  {name:<13}", end="", flush=True)
        # Each gets a process of its own, since not every two engines can share one.
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            results = process.submit(run_in_engine, name, library.path, inputs, attributes).result()
        if results is None:
            print("not installed")
            continue
        errors.append(distance(results, expected))
        note = f"   ({engines.NOTES[name]})" if name in engines.NOTES else ""
        print(f"error {errors[-1]:.1e}{note}")
    return errors


def main():
    random = np.random.default_rng(0)

    def draw(*shape, scale=1.0, dtype="float32"):
        return random.normal(0, scale, shape).astype(dtype)

    print(f"Building {EXAMPLE}", flush=True)
    start = time.perf_counter()
    library = opweld.load(EXAMPLE)
    print(f"  {library.path} ({time.perf_counter() - start:.1f} s; a build is cached)")

    print("\nOn the CPU. The error is against the reference kernel, relative to the largest value.")
    row_mean = [draw(512, 4096)], {"scale": 2.0}
    errors = [run_directly(library.ops.row_mean, *row_mean)]
    streams = draw(64, 4, 4096, dtype="bfloat16")
    weights = [draw(24, 4 * 4096, scale=0.01), draw(3), draw(24)]
    rounded = run_directly(opweld.ops.hc_pre, [streams, *weights], {})

    print(f"\nThe same file, {library.path.name}, in each engine:")
    errors += run_in_engines(library, *row_mean)
    if not (np.max(errors) <= LIMIT and rounded <= LIMIT_BF16):
        sys.exit("A result is too far from the reference.")


if __name__ == "__main__":
    main()
