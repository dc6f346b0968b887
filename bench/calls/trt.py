"""TensorRT's plugin interface, in opweld's own host: the adapter beside a hand-written plugin.

Run as a script, it prints the host's time for each call with no Python in between.
"""

import math
import time
from pathlib import Path

import numpy as np

import opweld
from opweld.tensorrt.host import Creator, Tensor

TESTING = Path(opweld.cmake_prefix()) / "testing"
X = Tensor("float32", (8,), low=(4,))
CALLS = {
    "onShapeChange, same shape": lambda plugin, times: plugin.run(enqueue=False, times=times),
    "onShapeChange, new shape": lambda plugin, times: plugin.change_shapes(times // 2),
    "enqueue": lambda plugin, times: plugin.run(shape_change=False, times=times),
    "onShapeChange and enqueue": lambda plugin, times: plugin.run(times=times),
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
        for shape in X.low, X.shape:
            plugin.enqueue(engine, [shape], [x], [x + 32])
    return plugins


def contenders(device="cpu"):
    return {name: plugin.run for name, plugin in bound_plugins(device).items()}


def main():
    cuda = opweld.builtin().native.cuda
    for device in ["cpu", "cuda"] if cuda and cuda.device_count() else ["cpu"]:
        plugins = bound_plugins(device)
        wait = cuda.synchronize if device == "cuda" else lambda: None
        for call, run in CALLS.items():
            # So few launches that the GPU's queue never fills.
            times = 256 if device == "cuda" and "enqueue" in call else 20000
            best = dict.fromkeys(plugins, math.inf)
            for name, plugin in [*plugins.items()] * 200:
                wait()
                start = time.perf_counter()
                run(plugin, times)
                best[name] = min(best[name], (time.perf_counter() - start) / times)
            figures = ", ".join(f"{name} {seconds * 1e9:.1f} ns" for name, seconds in best.items())
            ours, theirs = best.values()
            print(f"{device} {call}: {figures} ({ours / theirs:.2f}x)")


if __name__ == "__main__":
    main()
