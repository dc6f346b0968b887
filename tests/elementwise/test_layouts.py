"""Drawn shapes, strides and alignments, large enough to reach every way of reading an input."""

import itertools
import math
import random
from pathlib import Path

import pytest

import opweld

torch = pytest.importorskip("torch")

EXTENTS = [2, 3, 4, 7, 8, 13, 16, 20, 49, 64, 65, 96, 197, 256, 1001, 2304]


def draw_input(rng, shape, dtype, device):
    """Maybe stretched, permuted, or a part of something larger."""
    if rng.random() < 0.6:
        shape = [rng.choice([extent, 1]) for extent in shape]
    order = list(range(len(shape)))
    if rng.random() < 0.3:
        rng.shuffle(order)
    strides, size = [0] * len(shape), rng.choice([1] * 8 + [2, 3])
    for axis in reversed(order):
        strides[axis] = size
        size *= shape[axis] + rng.choice([0] * 8 + [1, 16])
    skipped = rng.choice([0, 0, 0, 1])
    memory = torch.randint(0, 120, [skipped + size], dtype=dtype, device=device)
    return memory.as_strided(shape, strides, skipped)


@pytest.mark.parametrize("dtype", [torch.uint8, torch.float16, torch.float32, torch.int64], ids=str)
def test_drawn_layouts(kernels, device, dtype):
    rng = random.Random(dtype.itemsize)
    torch.manual_seed(0)
    most, count = (2e7, 500) if device == "cuda" else (3e5, 150)
    for _ in range(count):
        shape = [math.inf]
        while math.prod(shape) > most:
            shape = rng.choices(EXTENTS, k=rng.randint(1, 6))
        x, y = (draw_input(rng, shape, dtype, device) for _ in "xy")
        op, wanted = ("sub", x - y) if rng.random() < 0.7 else ("less", x < y)
        for result in kernels(op, x, y):
            assert torch.equal(result, wanted), (op, x.shape, x.stride(), y.shape, y.stride())


@pytest.mark.parametrize("dtype", [torch.int8, torch.bfloat16, torch.int32, torch.int64], ids=str)
def test_transposed_inputs(kernels, device, dtype):
    for rows, columns in itertools.product([16, 49, 196, 300], [20, 77, 520]):
        x = torch.randint(1, 120, (2, rows, columns), dtype=dtype, device=device)
        y = torch.randint(1, 9, (2, columns, rows), dtype=dtype, device=device).mT
        for op, wanted in ("sub", x - y), ("greater", x > y), ("floor_div", x // y):
            assert all(torch.equal(result, wanted) for result in kernels(op, x, y)), (op, x.shape)


def test_a_large_input_that_is_repeated(kernels, device):
    x = torch.randn(2, 3, 1_100_003, device=device)
    for y in x[:1], x[:, :1], x[0, 0]:
        assert all(torch.equal(result, x - y) for result in kernels("sub", x, y))


@pytest.mark.parametrize("dtype", [torch.uint8, torch.float32], ids=str)
def test_a_result_too_large_for_the_caches(kernels, device, dtype):
    x = torch.empty(20_000 // dtype.itemsize, 13, 197, dtype=dtype, device=device).random_(99)
    for y in x[0, :, :1], x[0, 0]:
        assert all(torch.equal(result, x - y) for result in kernels("sub", x, y))
    assert all(torch.equal(result, x < x[0]) for result in kernels("less", x, x[0]))


def test_the_result_may_replace_an_input(device):
    """Only callers with raw addresses can ask for that."""
    instance = opweld.ops.elementwise.bind(op="sub")
    x = torch.randn(30, 77, 101, device=device)
    for y in x + 1, x[:, :, :1] + 1, x[0, 0] + 1, torch.randn(30, 101, 77, device=device).mT:
        result = x.clone()
        plan = instance.plan([("float32", t.shape, t.stride()) for t in (x, y)], device)
        plan.run([result.data_ptr(), y.data_ptr()], [result.data_ptr()])
        assert torch.equal(result, x - y)


@pytest.mark.parametrize("op", ["sub", "less"])
def test_the_result_lies_like_the_larger_input(kernels, device, op):
    x = torch.randn(2, 24, 5, 7, device=device).contiguous(memory_format=torch.channels_last)
    small = torch.randn(1, 24, 1, 7, device=device)
    for pair in (x, x), (x, small[0]), (small, x), (x, x.contiguous()):
        assert all(result.stride() == x.stride() for result in kernels(op, *pair))


def test_every_instruction_set_of_this_machine_runs():
    kernels = opweld.ops.elementwise.schema.kernels
    flags = Path("/proc/cpuinfo").read_text().split()
    needs = {"avx512": "avx512bw", "avx2": "avx2", "neon": "asimd"}
    x = torch.ones(3)
    for index, kernel in enumerate(kernels):
        if needs.get(kernel.name) in flags:
            assert opweld.ops.elementwise.bind(op="sum")(x, x, kernel=index).tolist() == [2] * 3
