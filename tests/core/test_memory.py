"""Many lives of an instance leave the heaps as they were, and built-in operators take little."""

import contextlib
import ctypes
import gc
import sys

import numpy as np
import pytest

import opweld
from opweld.check.data import channels_last_strides

needs_mallinfo = pytest.mark.skipif(
    not hasattr(ctypes.CDLL(None), "mallinfo2"), reason="needs glibc 2.33"
)

CYCLES = 100_000
X = np.arange(12, dtype=np.float32).reshape(3, 4)


class HeapInfo(ctypes.Structure):
    _fields_ = (("counters", ctypes.c_size_t * 10),)


def memory():
    """Bytes that malloc has handed out, Python's blocks, and references to the input."""
    gc.collect()
    mallinfo2 = ctypes.CDLL(None).mallinfo2
    mallinfo2.restype = HeapInfo
    mapped, used = mallinfo2().counters[4:8:3]
    return np.array([mapped + used, sys.getallocatedblocks(), sys.getrefcount(X)])


def expect_flat(cycle):
    for step in range(1024):
        cycle(step)
    before = memory()
    # The caches of instances end as full as they began.
    for step in range(1024, 1024 + CYCLES + -CYCLES % 256):
        cycle(step)
    grown = memory() - before
    assert (grown <= [CYCLES, 100, 0]).all(), grown


def create_plan_run_and_destroy(features):
    project, weight = features.ops.project, X.T.copy()

    def cycle(step):
        instance = project.bind(w=weight)
        if step % 4 == 0:
            instance = project.load(instance.save())
        instance.plan([("float32", (step, 4), None)])
        instance(X[: step % 4])

    expect_flat(cycle)


def call_and_be_refused(features):
    class Foreign:
        __dlpack__ = X.__dlpack__
        __dlpack_device__ = X.__dlpack_device__

    def cycle(step):
        features.ops.attributes(X[0], repeats=2, scale=step / CYCLES, offsets=[1, 2])
        features.ops.running_sum(X.T if step % 8 else Foreign())
        features.ops.positives(X[1])
        with contextlib.suppress(opweld.Error):
            features.ops.project(X, X if step % 8 == 0 else X.T)

    expect_flat(cycle)


def call_through_pytorch(features):
    import torch

    import opweld.torch

    opweld.torch.register(features)
    x, ops = torch.tensor(X), torch.ops.features

    def cycle(step):
        ops.attributes(x[0], repeats=2, scale=step / CYCLES, offsets=[1, 2], label="abc")
        ops.positives(x[1])
        features.ops.running_sum(x.T)

    expect_flat(cycle)


@needs_mallinfo
@pytest.mark.parametrize(
    "cycles", [create_plan_run_and_destroy, call_and_be_refused, call_through_pytorch]
)
def test_memory_stays_flat(in_a_new_process, cycles):
    if cycles is call_through_pytorch:
        pytest.importorskip("torch")
    in_a_new_process(cycles)


PARTIAL_SUMS = 1 << 20  # of a window that several blocks of a GPU share
CALLS = [
    ("max_pool", [(32, 64, 112, 112)], {"kernel_shape": [3, 3], "strides": [2, 2]}),
    ("max_pool", [(8, 35, 16, 57, 57)], {"kernel_shape": [3, 3, 3]}),
    ("avg_pool", [(32, 3, 299, 299)], {"kernel_shape": [5, 5], "pads": [2] * 4}),
    ("adaptive_avg_pool", [(1, 3, 2160, 3840)], {}),
    ("adaptive_avg_pool", [(64, 80, 3001)], {"output_size": [7]}),
    ("elementwise", [(32, 64, 56, 56), (64, 1, 1)], {"op": "sum"}),
    ("elementwise", [(32, 64, 56, 56), (32, 64, 56, 56)], {"op": "div"}),
    ("compare", [(32, 1, 512, 1), (1, 12, 1, 511)], {"op": "less"}),
]


@pytest.mark.parametrize("channels_last", [False, True])
@pytest.mark.parametrize(("name", "shapes", "attributes"), CALLS, ids=[call[0] for call in CALLS])
def test_a_workspace_holds_only_partial_sums(device, name, shapes, attributes, channels_last):
    layouts = [("float16", shape, None) for shape in shapes]
    if channels_last:
        layouts[0] = ("float16", shapes[0], channels_last_strides(shapes[0]))
    plan = opweld.builtin().operator(name).bind(**attributes).plan(layouts, device)
    assert plan.workspace_bytes <= (PARTIAL_SUMS + 512) * (device == "cuda" and "pool" in name)


@needs_mallinfo
@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])
@pytest.mark.parametrize("shape", [(512, 512), (65_537, 1), (9, 30_001), (30_001, 17)], ids=str)
def test_packing_adds_at_most_one_and_a_half_weights(shape, dtype, transposed):
    weight = np.ones(shape, dtype)
    before = memory()[0]
    bound = opweld.ops.fully_connected.bind(weight=weight, transposed=transposed)
    assert bound.is_constant(1)
    # The original is kept, for the saved state.
    assert weight.nbytes <= memory()[0] - before <= 2.5 * weight.nbytes + (1 << 14)
