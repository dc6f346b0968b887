"""Each CPU kernel that this machine can run, beside the reference, on every way through it."""

import math
import random

import numpy as np
import pytest
from walls import before_a_wall

import opweld
from opweld.check.data import channels_last, layouts_of

TYPES = {
    "MaxPool": ["float32", "float16", "bfloat16", "int8", "uint8"],
    "AvgPool": ["float32", "float16", "bfloat16", "int8"],
    "AdaptiveAvgPool": ["float32", "float16", "bfloat16"],
}
ROUNDING = {"float32": 2**-23, "float16": 2**-10, "bfloat16": 2**-7}


def window(kernel, strides=1, pads=0, dilations=1, **others):
    """A number holds for every dimension."""
    given = {"strides": strides, "pads": pads, "dilations": dilations}
    lists = {k: v if isinstance(v, list) else [v] * len(kernel) for k, v in given.items()}
    return lists | {"kernel_shape": kernel, "pads": lists["pads"] * 2} | others


def channels_last_before_a_wall(x):
    return np.moveaxis(before_a_wall(np.moveaxis(x, 1, -1)), -1, 1)


def compare(name, shape, dtype, attributes, seed=0):
    operator = opweld.builtin().operator(name)
    instance, kernels = operator.bind(**attributes), operator.schema.kernels
    generator = np.random.default_rng(seed)
    if dtype in ROUNDING:
        x = generator.standard_normal(shape, np.float32)
        x.flat[generator.integers(x.size, size=3)] = [np.nan, np.inf, -np.inf]
    else:
        x = generator.integers(-128, 128, shape)
    x = x.astype(dtype)
    expected = instance(x, kernel=len(kernels) - 1).astype(np.float64)
    # The two round sums that differ in the last bits of a float, of terms of size about 1.
    rtol, atol = (ROUNDING[dtype], 1e-6) if dtype in ROUNDING and name != "MaxPool" else (0, 0)
    for view in before_a_wall(x), channels_last_before_a_wall(x):
        assert instance.plan(layouts_of([view])).kernel != len(kernels) - 1
        for index, kernel in enumerate(kernels[:-1]):
            try:
                instance.plan(layouts_of([view]), "cpu", index)
            except opweld.Error:
                continue
            y = instance(view, kernel=index).astype(np.float64)
            case = f"{kernel.name} {name} {dtype} {shape} {view.strides} {attributes}"
            np.testing.assert_allclose(y, expected, rtol, atol, err_msg=case)


def draw_window(draw, name, sizes):
    if name == "AdaptiveAvgPool":
        return {"output_size": [draw.choice([1, 1, 2, 3, 7, 20]) for _ in sizes]}
    kernel = [draw.choice([1, 2, 3, 3, 5, 9] if len(sizes) < 3 else [1, 2, 3]) for _ in sizes]
    dilations = [draw.choice([1, 1, 1, 2, 7]) for _ in sizes]
    reaches = [(k - 1) * d + 1 for k, d in zip(kernel, dilations, strict=True)]
    starts = [draw.choice([0, reach // 2, reach]) for reach in reaches]
    ends = [
        max(draw.randint(0, 2), r - s - n) for r, s, n in zip(reaches, starts, sizes, strict=True)
    ]
    strides = [draw.choice([1, 1, 2, 2, 3, 19]) for _ in sizes]
    more = {"count_include_pad": draw.random() < 0.5} if name == "AvgPool" else {}
    return window(kernel, strides, 0, dilations, ceil_mode=draw.random() < 0.5, **more) | {
        "pads": starts + ends
    }


@pytest.mark.parametrize("name", TYPES)
def test_random_problems(name):
    draw = random.Random(0)
    for seed in range(120):
        sizes = draw.choices([1, 2, 7, 15, 16, 17, 33, 70], k=draw.choice([1, 2, 2, 2, 3]))
        channels = draw.choice([1, 2, 3, 4, 7, 9, 16, 67, 150])
        shape = [draw.choice([1, 2, 5]), channels, *sizes]
        if math.prod(shape) > 1 << 16:
            shape[:2] = 1, min(channels, 3)
        compare(name, shape, draw.choice(TYPES[name]), draw_window(draw, name, sizes), seed)


@pytest.mark.parametrize("name", ["MaxPool", "AvgPool"])
def test_wide_windows_at_stride_one(name):
    draw = random.Random(0)
    for seed in range(40):
        kernel = [draw.choice([1, 2, 3, 4, 9]), draw.choice([5, 7, 9, 13, 26])]
        sizes = draw.choice([(1, 3300), (4, 17), (21, 20), (70, 35), (9, 200)])
        starts = [draw.choice([0, k // 2, k - 1]) for k in kernel]
        ends = [
            max(draw.choice([0, k // 2, k - 1]), k - s - n)
            for k, s, n in zip(kernel, starts, sizes, strict=True)
        ]
        more = {"count_include_pad": seed % 2 == 0} if name == "AvgPool" else {}
        shape = [draw.choice([1, 2]), draw.choice([1, 3, 5, 19]), *sizes]
        attributes = window(kernel, **more) | {"pads": starts + ends}
        compare(name, shape, draw.choice(TYPES[name]), attributes, seed)


@pytest.mark.parametrize(
    ("name", "shape", "dtype", "attributes"),
    [
        pytest.param("MaxPool", (1, 5, 2, 40001), "float32", window([2, 3], 2, 1), id="wide rows"),
        pytest.param(
            "AvgPool", (1, 5, 3, 900), "float16", window([2, 60], 1, 700), id="many edges"
        ),
        pytest.param("AdaptiveAvgPool", (2, 3, 2, 3001), "float32", {"output_size": [2, 2000]}),
        pytest.param("MaxPool", (1, 5, 3, 300), "bfloat16", window([2, 101], 1, 50), id="long"),
        pytest.param("AvgPool", (1, 9, 500), "float32", window([70], 3, 9, 4), id="long, dilated"),
        pytest.param("MaxPool", (1, 9, 30000), "int8", window([3], 5, 0, 9000), id="far apart"),
        pytest.param("MaxPool", (1, 5, 30000), "float32", window([9000], 7000), id="huge"),
        pytest.param("AvgPool", (1, 5, 450, 451), "int8", window([450, 450]), id="many bytes"),
        pytest.param("AdaptiveAvgPool", (2, 19, 150, 131), "float32", {}, id="in parts"),
        pytest.param("MaxPool", (1, 70, 40, 40), "uint8", window([40, 40]), id="maxima in parts"),
        pytest.param("AdaptiveAvgPool", (2, 4200, 3, 5), "float16", {}, id="many channels"),
        pytest.param("MaxPool", (1, 4200, 3, 9), "float32", window([2, 8]), id="wider than a ring"),
        pytest.param("AvgPool", (1, 9, 2, 5000), "float32", window([2, 3], 1, 0, [1, 1815])),
        pytest.param("AdaptiveAvgPool", (1, 3, 2100, 70), "float32", {"output_size": [2, 1]}),
        pytest.param("AdaptiveAvgPool", (1, 40, 3, 13, 300), "bfloat16", {"output_size": [2] * 3}),
    ],
)
def test_an_extreme_problem(name, shape, dtype, attributes):
    compare(name, shape, dtype, attributes)


@pytest.mark.parametrize("lay_out", [np.asarray, channels_last])
def test_a_long_sum_does_not_drift(lay_out):
    x = lay_out(np.full((1, 3, 1024, 1024), 0.1, np.float32))
    np.testing.assert_allclose(opweld.ops.adaptive_avg_pool(x), np.float32(0.1), rtol=5e-6)
