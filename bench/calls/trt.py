"""TensorRT's plugin interface, in opweld's own host: the adapter beside a hand-written plugin.

Run as a script, it prints the host's time for each call with no Python in between.
"""

import functools
import math
import time
from pathlib import Path

import numpy as np

import opweld
from opweld.tensorrt.host import Creator, Tensor

TESTING = Path(opweld.cmake_prefix()) / "testing"
X = Tensor("float32", (8,))
CALLS = {
    "onShapeChange, same shape": {"enqueue": False},
    "enqueue": {"shape_change": False},
    "both": {},
}
_kept = []


def bound_plugins(device):
    features = opweld.load(TESTING / "libfeatures.so")
    ours = Creator.of(features.ops.twice, device=device)
    engine = ours.define().build([X])
    # It is no opweld library, so it is always reached through its own entry points.
    by_hand = Creator(TESTING / "libtensorrt_twice.so", ("Twice", device, "by_hand"))
    _kept.append(np.ones(16, np.float32))
    x = features.native.cuda.allocate(64) if device == "cuda" else _kept[-1].ctypes.data
    plugins = {
        "opweld": ours.load(engine).attach(),
        "hand-written plugin": by_hand.load(engine).attach(),
    }
    for plugin in plugins.values():
        plugin.enqueue(engine, [X.shape], [x], [x + 32])
    return plugins


def contenders(device="cpu"):
    return {name: plugin.run for name, plugin in bound_plugins(device).items()}


def main():
    cuda = opweld.builtin().native.cuda
    for device in ["cpu", "cuda"] if cuda and cuda.device_count() else ["cpu"]:
        plugins = bound_plugins(device)
        wait = cuda.synchronize if device == "cuda" else lambda: None
        for call, parts in CALLS.items():
            # So few launches that the GPU's queue never fills.
            times = 256 if device == "cuda" and parts.get("enqueue", True) else 20000
            runs = {n: functools.partial(p.run, times=times, **parts) for n, p in plugins.items()}
            best = dict.fromkeys(runs, math.inf)
            for name, run in [*runs.items()] * 200:
                wait()
                start = time.perf_counter()
                run()
                best[name] = min(best[name], (time.perf_counter() - start) / times)
            figures = ", ".join(f"{name} {seconds * 1e9:.1f} ns" for name, seconds in best.items())
            ours, theirs = best.values()
            print(f"{device} {call}: {figures} ({ours / theirs:.2f}x)")


if __name__ == "__main__":
    main()
