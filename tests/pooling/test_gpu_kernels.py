"""Each CUDA kernel against the CPU's, past 2^31 elements, and under compute-sanitizer."""

import math
import random

import compute_sanitizer
import pytest

import opweld
from opweld.check.draw import Drawer

torch = pytest.importorskip("torch")

pytestmark = pytest.mark.gpu

FLOATS = ["float32", "float16", "bfloat16"]
TYPES = {
    "max_pool": [*FLOATS, "int8", "uint8"],
    "avg_pool": [*FLOATS, "int8"],
    "adaptive_avg_pool": FLOATS,
}


def window(kernel, stride, pad, **more):
    rank = len(kernel)
    return {"kernel_shape": kernel, "strides": [stride] * rank, "pads": [pad] * 2 * rank, **more}


# The kernel, x's shape, where its channels lie, and the attributes.
PROBLEMS = [
    ("runs", (3, 37, 7, 7), "first", window([7, 7], 1, 0)),
    ("runs", (1, 5, 51, 47), "first", window([51, 47], 1, 0)),
    ("runs", (2, 3, 165), "first", window([33], 33, 0)),
    ("runs_in_parts", (1, 3, 301, 301), "first", window([301, 301], 1, 0)),
    # Tiles of several images, with and without gaps between them; of rows; and of pieces of rows.
    ("walking", (9, 301, 8, 8), "first", window([2, 2], 2, 0)),
    ("walking", (3, 7, 27, 27), "first", window([3, 3], 2, 0, ceil_mode=True)),
    ("walking", (1, 3, 99, 91), "first", window([3, 3], 1, 1)),
    ("walking", (1, 1, 21, 1203), "first", window([5, 5], 1, 2)),
    ("walking", (1, 2, 45, 43), "first", window([9, 9], 1, 4)),
    ("walking", (2, 3, 38, 41), "first", window([4, 4], 4, 0, ceil_mode=True)),
    ("walking", (2, 3, 37, 41), "first", window([5, 5], 3, 2)),
    ("walking", (1, 19, 1001), "first", window([25], 1, 12)),
    ("walking", (1, 9, 501), "first", window([3], 1, 1)),
    ("walking", (1, 9, 501), "first", window([2], 2, 1)),
    ("walking", (1, 9, 501), "first", window([5], 4, 3)),
    ("walking", (1, 3, 7, 9, 11), "first", window([3, 3, 3], 2, 1)),
    ("walking", (1, 2, 9, 19, 21), "first", window([3, 3, 3], 1, 1)),
    ("walking", (5, 9, 3, 5, 4), "first", window([2, 2, 2], 2, 0, ceil_mode=True)),
    ("walking", (2, 3, 31, 33), "last", window([2, 2], 2, 0)),
    ("walking", (1, 5, 17, 190), "last", window([3, 3], 2, 1)),
    ("walking", (1, 3, 17, 19), "last", window([3, 3], 1, 1)),
    ("walking", (1, 3, 17, 19), "last", window([5, 5], 1, 2)),
    ("sliding_first", (3, 23, 20, 20), "first", window([13, 13], 1, 6)),
    ("sliding_first", (1, 3, 37, 203), "first", window([3, 11], 1, 1)),
    ("sliding_last", (2, 144, 35, 19), "last", window([5, 3], 1, 2)),
    ("sliding_last", (1, 116, 15, 19), "last", window([7, 7], 1, 3)),
    ("sliding_last", (2, 32, 5, 9, 11), "last", window([3, 3, 3], 1, 1)),
    ("patches", (2, 3, 1001), "first", window([67], 50, 9)),
    ("patches", (1, 3, 99, 161), "first", window([45, 50], 17, 3)),
    ("patches", (1, 2, 9, 11, 61), "first", window([4, 3, 50], 3, 4, dilations=[2, 3, 1])),
    ("patches_in_parts", (1, 1, 290, 301), "first", window([290, 280], 30, 9)),
    ("separable", (2, 5, 32, 32), "first", window([3, 3], 3, 1)),
    ("separable", (1, 3, 99, 61), "first", window([45, 3], 3, 2)),
    ("separable", (1, 3, 9001), "first", window([3], 2, 4, dilations=[2])),
    ("separable", (1, 3, 7, 9, 11), "first", window([3, 3, 3], 3, 1)),
    ("separable", (2, 3, 31, 33), "last", window([4, 4], 4, 0)),
    ("direct", (2, 116, 9, 11), "last", window([4, 4], 3, 1)),
    ("direct", (1, 32, 8, 12, 12), "last", window([5, 6, 6], 3, 1)),
    ("direct_in_parts", (1, 92, 151, 151), "last", window([151, 151], 1, 0)),
    ("direct", (2, 48, 19, 21), "last", window([3, 3], 2, 1)),
    ("direct", (1, 16, 5, 9, 11), "last", window([2, 3, 3], 2, 3, dilations=[1, 2, 2])),
    ("direct", (3, 32, 30, 30), "last", window([15, 10], 10, 0)),
    ("direct", (3, 21, 7, 7), "last", window([7, 7], 1, 0)),
    ("direct_in_parts", (1, 21, 151, 151), "last", window([151, 151], 1, 0)),
    ("copied", (2, 5, 9, 11), "between", window([3, 3], 2, 1)),
    (
        "copied",
        (1, 2, 2, 9),
        "first",
        window([2, 2], 2, 0, dilations=[2**28, 1], pads=[2**28, 0, 0, 0]),
    ),
]


def strides_of(shape, layout):
    order = list(range(len(shape)))
    order.insert({"first": 1, "between": 2, "last": len(shape) - 1}[layout], order.pop(1))
    return torch.empty_permuted(shape, order, device="meta").stride()


def draw(shape, layout, kind, shift=0):
    dtype, count = getattr(torch, kind), shift + math.prod(shape)
    if dtype.is_floating_point:
        flat = torch.randn(count, dtype=dtype, device="cuda")
    else:
        flat = torch.randint(256, (count,), dtype=torch.uint8, device="cuda").view(dtype)
    return flat.as_strided(shape, strides_of(shape, layout), shift)


def kernel_for(name, x, attributes):
    operator = opweld.builtin().operator(name)
    layout = str(x.dtype).removeprefix("torch."), x.shape, x.stride()
    plan = operator.bind("cuda", **attributes).plan([layout], "cuda")
    return operator.schema.kernels[plan.kernel].name


def compare(name, x, attributes, y=None):
    function, floating = getattr(opweld.ops, name), x.dtype.is_floating_point
    expected = function(
        x.to("cpu", torch.float32 if floating else x.dtype).contiguous(), **attributes
    )
    y = function(x, **attributes) if y is None else y
    # One rounding to the output's type, after two float sums of terms of size about 1.
    rtol, atol = (torch.finfo(x.dtype).eps / 2, 2e-6) if floating and "avg" in name else (0, 0)
    case = f"{name} {attributes} {x.dtype} {x.shape} {x.stride()} +{x.storage_offset()}"
    torch.testing.assert_close(
        y.to(expected), expected, rtol=rtol, atol=atol, equal_nan=True, msg=lambda m: f"{case}\n{m}"
    )


@pytest.mark.parametrize(("kernel", "shape", "layout", "attributes"), PROBLEMS, ids=str)
def test_every_type_and_alignment(kernel, shape, layout, attributes):
    torch.manual_seed(0)
    for name in "max_pool", "avg_pool":
        for kind in TYPES[name]:
            for shift in 0, 1:
                x = draw(shape, layout, kind, shift)
                compare(name, x, attributes)
            assert kernel_for(name, x, attributes) == kernel


@pytest.mark.parametrize("name", TYPES)
def test_the_written_cases_reach_every_kernel(name):
    operator = opweld.builtin().operator(name)
    drawer = Drawer(operator, ["cuda"], seed=0)
    reached = {kernel for drawn in drawer.given(operator.schema.cases) for kernel in drawn.kernels}
    assert [operator.schema.kernels[k].name for k in drawer.kernels if k not in reached] == []


def draw_attributes(rng, name, sizes):
    if name == "adaptive_avg_pool":
        return {"output_size": [rng.choice([1, 1, 2, 6, 7, 11, size]) for size in sizes]}
    counts = {"count_include_pad": rng.random() < 0.5} if name == "avg_pool" else {}
    if rng.random() < 0.4:  # as in most models
        taps, stride = rng.choice([(2, 2), (3, 2), (3, 1), (4, 4), (5, 1), (5, 3), (9, 1)])
        pads = [max(rng.choice([0, taps // 2]), (taps + 1 - size) // 2) for size in sizes * 2]
        usual = window([taps] * len(sizes), stride, 0, ceil_mode=rng.random() < 0.5)
        return usual | {"pads": pads} | counts
    family = rng.choice(["sliding", "sliding", "strided", "strided", "dilated", "whole"])
    kernel = [n if family == "whole" else rng.choice([1, 2, 3, 3, 4, 5, 9, 13]) for n in sizes]
    dilations = [rng.randint(1, 3) if family == "dilated" else 1 for _ in sizes]
    pads = [rng.choice([0, k // 2, k // 2, k - 1, k + 1]) * (family != "whole") for k in kernel * 2]
    for i, (size, taps, dilation) in enumerate(zip(sizes, kernel, dilations, strict=True)):
        pads[i] = max(pads[i], (taps - 1) * dilation + 1 - size)
    return {
        "kernel_shape": kernel,
        "strides": [1 if family == "sliding" else rng.choice([1, 2, 2, 3, k]) for k in kernel],
        "dilations": dilations,
        "pads": pads,
        "ceil_mode": rng.random() < 0.5,
    } | counts


@pytest.mark.parametrize("seed", range(3))
def test_random_problems(seed):
    rng = random.Random(seed)
    torch.manual_seed(seed)
    for _ in range(500):
        rank = rng.choice([1, 2, 2, 2, 2, 3])
        choices = [1, 2, 7, 8, 13, 16, 20, 35] + [56, 113, 136, 300] * (rank < 3)
        sizes = rng.choices(choices + [5000, 40001] * (rank == 1), k=rank)
        channels = [c for c in (1, 3, 8, 16, 21, 48, 116, 144) if c * math.prod(sizes) < 1 << 18]
        shape = rng.choice([1, 2, 5]), rng.choice(channels), *sizes
        name = rng.choice(list(TYPES))
        layout, shift = rng.choice(["first", "last"]), int(rng.random() < 0.15)
        x = draw(shape, layout, rng.choice(TYPES[name]), shift)
        if x.dtype.is_floating_point and rng.random() < 0.2:
            for value in math.nan, math.inf, -math.inf:
                x[tuple(map(rng.randrange, shape))] = value
        compare(name, x, draw_attributes(rng, name, sizes))


@pytest.mark.parametrize("taps", [6, 98, 1022, 1026, 1 << 15, 40_002, 3_000_002])
def test_an_integer_mean_at_and_beside_a_tie(taps):
    x = torch.tensor([126, -127, 0, 1], dtype=torch.int8, device="cuda").repeat_interleave(3)
    x = x.view(1, 12, 1).repeat(1, 1, taps)
    for offset in range(3):
        x[0, offset::3, : taps // 2 + offset - 1] += 1
    y = opweld.ops.avg_pool(x, kernel_shape=[taps])
    assert y.flatten().tolist() == [126, 126, 127, -127, -126, -126, 0, 0, 1, 1, 2, 2]


@pytest.fixture
def gigabytes():
    """Gives the memory back afterwards, since other processes may share the GPU."""
    yield
    torch.cuda.empty_cache()


@pytest.mark.usefixtures("gigabytes")
@pytest.mark.parametrize(
    ("kernel", "shape", "layout", "attributes"),
    [
        ("runs", (21401, 2048, 7, 7), "first", window([7, 7], 1, 0)),
        ("walking", (2725, 64, 111, 111), "first", window([3, 3], 2, 1)),
        ("walking", (4097, 2, 64, 64, 64), "first", window([2, 2, 2], 2, 0)),
        ("walking", (350, 2048, 3001), "first", window([3], 3, 0)),
        ("patches", (350, 2048, 3001), "first", window([430], 428, 0)),
        ("sliding_first", (10487, 512, 20, 20), "first", window([7, 7], 1, 3)),
        ("sliding_last", (10487, 512, 20, 20), "last", window([5, 5], 1, 2)),
        ("separable", (2725, 64, 111, 111), "first", window([3, 3], 3, 1)),
        ("separable", (4097, 2, 64, 64, 64), "first", window([3, 3, 3], 3, 0)),
        ("direct", (2725, 64, 111, 111), "last", window([3, 3], 2, 1)),
    ],
    ids=str,
)
def test_many_images_of_more_than_two_to_the_31_elements(kernel, shape, layout, attributes):
    x = draw(shape, layout, "float16")
    assert x.numel() > 2**31 and kernel_for("avg_pool", x, attributes) == kernel
    y = opweld.ops.avg_pool(x, **attributes)
    for image in 0, len(x) // 2, len(x) - 1:
        compare("avg_pool", x[image, None], attributes, y[image, None])


@pytest.mark.usefixtures("gigabytes")
@pytest.mark.parametrize(
    ("shape", "layout"), [((1, 1, 46400, 46400), "first"), ((1, 16, 11600, 11600), "last")], ids=str
)
def test_one_image_of_more_than_two_to_the_31_elements(shape, layout):
    x = draw(shape, layout, "float16")
    x[..., -1, -1] = 100
    assert (opweld.ops.max_pool(x, kernel_shape=shape[2:]) == 100).all()
    for attributes in window([2, 2], 2, 0), window([3, 3], 1, 0):
        y = opweld.ops.max_pool(x, **attributes)
        rows = 2 if attributes["strides"][0] == 2 else 3
        compare("max_pool", x[:, :, -rows:], attributes, y[:, :, -1:])


@pytest.mark.parametrize("layout", ["first", "last"])
def test_a_dependent_launch_never_reads_early(layout):
    """Each launch reads what the one just before it wrote, over NaN."""
    first = draw((2, 32, 600, 600), layout, "float16")

    def chain(between):
        results = [first]
        for attributes in window([3, 3], 2, 1), window([5, 5], 1, 2), window([300, 300], 1, 0):
            results.append(opweld.ops.avg_pool(results[-1], **attributes))
            between()
        return results[1:]

    expected, graph = chain(torch.cuda.synchronize)[-1], torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        results = chain(lambda: None)
        matches = (results[-1] == expected).all()
        for result in results:
            result.fill_(math.nan)
    for _ in range(50):
        graph.replay()
        assert matches


@compute_sanitizer.each_tool
def test_compute_sanitizer(tool):
    variants = [("max_pool", "float16", 0), ("avg_pool", "float32", 1), ("avg_pool", "int8", 0)]
    calls = [
        compute_sanitizer.Call(
            name, kind, [shape], attributes, {"x": strides_of(shape, layout)}, shift=shift
        )
        for _, shape, layout, attributes in PROBLEMS
        for name, kind, shift in variants
    ]
    kernels = opweld.builtin().operator("max_pool").schema.kernels
    assert set(compute_sanitizer.run(tool, calls)) == {
        k.name for k in kernels if k.device == "cuda"
    }
