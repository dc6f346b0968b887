"""Every built-in operator through every interface, beside that engine's own operator or formula.

Calls are made as a program makes them: from Python, on tensors that stay in the cache if they fit,
and with the outputs allocated by the engine. Only C++ plans and allocates beforehand.
"""

import contextlib
import functools
import importlib
import multiprocessing
import os
import re
import resource
import sys
from concurrent.futures import ProcessPoolExecutor

import numpy as np

import opweld
from width import report
from width.cases import make_case
from width.turns import Turns

# Each interface's module and class.
INTERFACES = {
    "C++": ("native", "Cpp"),
    "NumPy": ("native", "NumPy"),
    "PyTorch": ("pytorch", "Eager"),
    "torch.compile": ("pytorch", "Compiled"),
    "ONNX Runtime": ("ort", "OnnxRuntime"),
    "JAX": ("xla", "Jax"),
    "Paddle": ("paddlepaddle", "Paddle"),
}
# Among how many processes each shares its compiling, on a GPU.
ON_GPU = {"PyTorch": 1, "torch.compile": 10, "JAX": 4}
SECONDS = {"cpu": 0.12, "cuda": 0.03}
PATIENCE = {"cpu": 6, "cuda": 0}  # seconds for each process


def page_faults(call, count=4):
    """In one call. An engine that gives each result fresh memory has the system clear it."""
    call(1)
    before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
    call(count)
    return (resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before) / count


def expect_same(interface, case, calls):
    ours, theirs = (interface.to_numpy(call(1)) for call in calls.values())
    tolerance = 1e-4 if case.inputs[0].dtype == np.float32 else 2e-2
    for a, b in zip(ours, theirs, strict=True):
        np.testing.assert_allclose(a, b, tolerance, tolerance, err_msg=case.name)


def time_interface(name, operators, device, seconds, barrier=None, turn=None):
    """Runs in a process of its own, since one engine's threads would slow another's."""
    os.environ["OMP_NUM_THREADS"] = str(opweld._native._core.thread_count())
    module, kind = INTERFACES[name]
    # Once glibc has freed a block, it keeps smaller ones, up to 32 MB. Until then each result is
    # fresh pages, and the first cases would pay for that.
    np.empty(31 << 20, np.uint8)

    def prepared():
        for operator in operators:
            for size in ("large", "small", "10x"):  # torch.compile tunes for the first
                case = make_case(operator, size, device)
                calls = interface.prepare(case)
                if size == "small" and len(calls) == 2:
                    expect_same(interface, case, calls)
                yield operator, size, calls

    try:
        interface = getattr(importlib.import_module(f"width.{module}"), kind)(device)
        cells = list(prepared()) if barrier else prepared()
    finally:
        if barrier:  # Processes compile side by side, and then have the GPU in turn.
            barrier.wait()
    rows, turns = [], Turns(PATIENCE[device])
    with turn or contextlib.nullcontext():
        for operator, size, calls in cells:
            row = {"case": operator, "size": size, "interface": name, "device": device}
            if size == "10x":  # first, since C++ and ONNX Runtime keep what a call has touched
                row["bytes"] = {who: interface.peak_bytes(call) for who, call in calls.items()}
            times, is_crowded = turns.best_times(calls, seconds)
            row |= {"seconds": times, "crowded": is_crowded and device == "cpu"}
            if device == "cpu":
                row["page_faults"] = page_faults(calls["opweld"])
            rows.append(row)
    return rows


def time_device(device, match, seconds):
    names = [operator.schema.snake_name for operator in opweld.ops]
    jobs = []
    for name in INTERFACES if device == "cpu" else ON_GPU:
        wanted = [operator for operator in names if re.search(match, f"{name} {operator}")]
        parts = min(len(wanted), 1 if device == "cpu" else ON_GPU[name])
        jobs += [(name, wanted[i::parts], device, seconds or SECONDS[device]) for i in range(parts)]
    spawn = multiprocessing.get_context("spawn")
    processes = functools.partial(ProcessPoolExecutor, mp_context=spawn)
    if device == "cpu":
        for job in jobs:
            print(f"Timing {job[0]}", file=sys.stderr)
            with processes(1) as process:
                yield from process.submit(time_interface, *job).result()
    elif jobs:
        with spawn.Manager() as manager, processes(len(jobs)) as pool:
            shared = manager.Barrier(len(jobs)), manager.Lock()
            for future in [pool.submit(time_interface, *job, *shared) for job in jobs]:
                yield from future.result()


def time_width(options):
    for device in options.device or ["cpu"]:
        rows = list(time_device(device, options.match, options.seconds))
        print(f"\nEvery interface on {device}\n", *report.tables(rows), sep="\n")
        if options.chart and rows:
            report.draw_chart(rows, options.chart)
        yield from rows
