"""Each CPU kernel that this machine can run, on every edge of its tiles and pieces."""

import itertools
import platform
import random
from pathlib import Path

import ml_dtypes  # noqa: F401  (teaches NumPy the name "bfloat16")
import numpy as np
import pytest
from walls import before_a_wall

import opweld

OPERATOR = opweld.ops.fully_connected
KERNELS = {
    kernel.name: index
    for index, kernel in enumerate(OPERATOR.schema.kernels)
    if kernel.device == "cpu" and kernel.name != "reference"
}
ROWS = [1, 2, 3, 4, 5, 6, 7, 11, 13, 16, 17, 24, 25, 32, 33, 48, 49, 197, 401]
DEPTHS = [1, 3, 8, 33, 130, 1031, 2080, 8231]
COLUMNS = [1, 5, 16, 27, 50, 64, 150, 512, 2075]


def why_not(name, dtype):
    """By the processor's own flags, so that a kernel that wrongly declines is noticed."""
    words = set(Path("/proc/cpuinfo").read_text().split())
    needs = {"avx2": "avx2", "avx512": "avx512bw", "avx512_bf16": "avx512_bf16", "neon": "asimd"}
    isa = name.removesuffix("_packed")
    pairs = dtype == "bfloat16" and {"avx512_bf16", "AuthenticAMD"} <= words
    if needs[isa] not in words:
        return f"this {platform.machine()} lacks {isa}"
    if isa == "avx512_bf16" and not pairs:
        return "it is for bfloat16 on AMD's processors"
    if name.endswith("_packed") and pairs and isa != "avx512_bf16":
        return "bfloat16 is packed in pairs here"
    return None


@pytest.fixture(params=itertools.product(KERNELS, ["float32", "float16", "bfloat16"]), ids="-".join)
def kernel(request):
    """Checks one product of whole numbers, whose sums are exact in any order."""
    name, dtype = request.param
    if reason := why_not(name, dtype):
        pytest.skip(reason)
    packs = name.endswith("_packed")

    def check(x, weight, bias, transposed):
        if packs and (weight.shape[0] < 8 or weight.shape[1] < 16):
            return  # too thin to pack
        # Not by BLAS, whose spinning threads crawl beside other tests.
        expected = (np.einsum("mk,kn", x, weight) + bias).astype(dtype).astype("float32")
        stored = weight.T if transposed else weight
        x, stored, bias = (before_a_wall(array.astype(dtype)) for array in (x, stored, bias))
        constants = {"weight": stored, "bias": bias} if packs else {}
        instance = OPERATOR.bind(transposed=transposed, **constants)
        y = instance(*([x] if packs else [x, stored, bias]), kernel=KERNELS[name])
        case = f"{x.shape} {stored.shape} transposed={transposed}"
        np.testing.assert_array_equal(y.astype("float32"), expected, case)

    return check


def whole_numbers(m, k, n):
    values = np.random.default_rng(0)
    return [values.integers(-3, 4, size, "int8").astype("float32") for size in ((m, k), (k, n), n)]


@pytest.mark.parametrize("transposed", [False, True])
def test_sums_are_exact_and_stay_within_the_tensors(kernel, transposed):
    draw = random.Random(0)
    sizes = [(k, n) for k in DEPTHS for n in COLUMNS if k * n < 400_000]
    for m in ROWS:
        for k, n in draw.sample(sizes, 3):
            kernel(*whole_numbers(m, k, n), transposed)
    for m, k, n in (1, 1031, 600), (13, 1700, 700), (2, 40, 9000):  # in parts, and in many blocks
        kernel(*whole_numbers(m, k, n), transposed)
    for k, n in sizes:
        kernel(*whole_numbers(draw.choice(ROWS[:-2]), k, n), transposed)


@pytest.mark.parametrize("transposed", [False, True])
def test_an_infinity_reaches_only_its_own_row_and_column(kernel, transposed):
    for m in (2, 9, 40):
        x, weight, bias = (abs(array) + 1 for array in whole_numbers(m, 35, 27))
        # What lies next to the end of another row, or is repeated as padding.
        x[-1, 0] = x[-1, -1] = weight[0, -1] = weight[-1, 0] = np.inf
        kernel(x, weight, bias, transposed)
