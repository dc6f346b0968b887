"""Every kernel against NumPy, and against cases from other projects' bug reports."""

import itertools

import ml_dtypes
import numpy as np
import pytest
from trt.harness import assert_same, define, deploy, execute, like

import opweld

FLOATS = ["float32", "float16", "bfloat16"]
INTEGERS = ["int32", "int64", "int8", "uint8"]
NUMPY = {
    "sum": np.add,
    "prod": np.multiply,
    "max": np.maximum,
    "min": np.minimum,
    "sub": np.subtract,
    "equal": np.equal,
    "greater": np.greater,
    "less": np.less,
}
FLOAT_RULES = {
    **NUMPY,
    "div": np.divide,
    "pow": np.power,
    "floor_div": lambda a, b: np.floor(a / b),
}
INTEGER_RULES = {
    "div": lambda a, b: b and abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1),
    "floor_div": lambda a, b: b and a // b,
    "pow": lambda a, b: pow(a, b, 2**64) if b >= 0 or abs(a) == 1 else 0,
}


def expect(found, wanted):
    for result in found:
        assert_same([result], np.asarray(wanted))


def ramp(*shape):
    return np.arange(np.prod(shape), dtype=np.float32).reshape(shape)


def pairs(values):
    return np.repeat(values, len(values)), np.tile(values, len(values))


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("op", FLOAT_RULES)
def test_floats_are_rounded_once(results, op, dtype):
    info = ml_dtypes.finfo(dtype)
    special = [0, 0.1, 0.5, 1, 2, 3, 7, np.inf, np.nan, info.max, info.smallest_subnormal]
    sizes = np.array([*special, *np.random.default_rng(0).uniform(0, 9, 20)], np.float64)
    x, y = pairs(np.concatenate([sizes, -sizes]).astype(dtype))
    with np.errstate(all="ignore"):
        wanted = FLOAT_RULES[op](x.astype(np.float64), y.astype(np.float64))
        if wanted.dtype == bool:
            expect(results(op, x, y), wanted)
            return
        wanted = wanted.astype(dtype).astype(np.float64)
    # On a GPU, pow is within 4 units in the last place, and floats from 2^24 on skip whole numbers.
    units = {"pow": 4 if dtype == "float32" else 1, "floor_div": abs(wanted) >= 2**24}.get(op, 0)
    step = float(info.eps) * np.nan_to_num(abs(wanted), posinf=0) + float(info.smallest_subnormal)
    for result in results(op, x, y):
        assert result.dtype == dtype
        close = np.isclose(result.astype(np.float64), wanted, 0, units * step, equal_nan=True)
        close &= (
            np.isnan(wanted) | (np.signbit(result) == np.signbit(wanted)) | (op in ("max", "min"))
        )
        assert close.all(), (x[~close], y[~close], result[~close])


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
@pytest.mark.parametrize("op", ["div", "floor_div", "pow"])
def test_every_pair_of_halves(op, dtype):
    """The GPU has short cuts for these."""
    torch = pytest.importorskip("torch")
    dtype = getattr(torch, dtype)
    x = torch.arange(-(2**15), 2**15, dtype=torch.int16, device="cuda").view(dtype)
    for y in x[:, None].split(1024):
        exact = x.double() ** y.double() if op == "pow" else x.double() / y.double()
        if op == "floor_div":
            exact = exact.floor()
            exact = exact.where(exact.abs() < 2**24, (x.float() / y.float()).double())
        wanted, result = exact.to(dtype), opweld.ops.elementwise(x, y, op=op)
        apart = (result.view(torch.int16).int() - wanted.view(torch.int16).int()).abs()
        right = (apart <= (op == "pow")).where(~wanted.isnan(), result.isnan())
        assert right.all(), [t.expand_as(right)[~right][:5] for t in (x, y, result, wanted)]


@pytest.mark.parametrize("dtype", INTEGERS)
@pytest.mark.parametrize("op", [*NUMPY, *INTEGER_RULES])
def test_integers_are_exact_and_wrap(results, op, dtype):
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    drawn = np.random.default_rng(0).integers(low, high, 20)
    values = [low, low + 1, high - 1, high, 39, *range(-7, 8), *drawn]
    x, y = pairs(np.array(range(256) if high < 256 else values).astype(dtype))
    if op in NUMPY:
        wanted = NUMPY[op](x, y)
    else:
        exact = map(INTEGER_RULES[op], x.tolist(), y.tolist())
        wanted = np.array([n % 2**64 for n in exact], np.uint64).astype(dtype)
    expect(results(op, x, y), wanted)


def test_powers_of_floats_over_their_whole_range(results, device):
    random = np.random.default_rng(0)
    near_one = 1 + random.normal(size=50_000) * 10 ** random.uniform(-6, -1, 50_000)
    x = np.float32([*near_one, *2 ** random.uniform(-149, 127, 50_000)])
    x = x[x != 1]
    y = np.float32(random.uniform(-155, 127.9, x.size) / np.log2(np.float64(x)))
    wanted = np.float32(np.float64(x) ** np.float64(y))
    for result in results("pow", x, y):
        np.testing.assert_array_max_ulp(result, wanted, 4 if device == "cuda" else 1)


def test_floors_of_floats_beside_a_whole_number(results):
    random = np.random.default_rng(0)
    y = np.float32(random.choice([-1, 1], 100_000) * 2 ** random.uniform(-149, 104, 100_000))
    whole = np.round(random.choice([-1, 1], y.size) * 2 ** random.uniform(0, 23, y.size))
    x = np.float32(whole * y)
    x = np.where(random.random(y.size) < 0.5, x, np.nextafter(x, -x))
    expect(results("floor_div", x, y), np.float32(np.float64(x) // np.float64(y)))


@pytest.mark.parametrize(
    ("dtype", "most_bits", "signed"),
    [("int32", 20, False), ("int32", 21, False), ("int32", 30, True), ("int64", 20, False)]
    + [("int64", bits, True) for bits in (30, 31, 32, 63)],
)
def test_quotients_beside_a_whole_number(results, dtype, most_bits, signed):
    random = np.random.default_rng(0)
    x, y = random.integers(-(2**most_bits) * signed, 2**most_bits, (2, 50_000), dtype)
    y >>= random.integers(0, most_bits, y.size, dtype)
    x = x // np.where(y == 0, 1, y) * y + random.integers(-1, 2, y.size, dtype)
    for op in "div", "floor_div":
        wanted = list(map(INTEGER_RULES[op], x.tolist(), y.tolist()))
        expect(results(op, x, y), np.array(wanted, dtype))


@pytest.mark.parametrize("op", ["and", "or", "xor", "equal", "greater", "less"])
def test_bools(results, op):
    x, y = np.random.default_rng(0).integers(0, 2, (2, 203)).astype(bool)
    expect(results(op, x, y), (NUMPY.get(op) or getattr(np, f"logical_{op}"))(x, y))


@pytest.mark.parametrize("dtype", ["uint8", "float16", "float32", "int64"])
def test_every_way_to_stretch_four_dimensions(results, dtype):
    random = np.random.default_rng(0)
    shapes = (2, 3, 2, 3), (3, 5, 7, 7), (2, 3, 4, 32), (2, 9, 41, 3), (2, 2, 3, 1100)
    for shape, kept in itertools.product(shapes, itertools.product("xyb", repeat=4)):
        x, y = (
            random.integers(0, 99, np.where(np.array(kept) == other, 1, shape)).astype(dtype)
            for other in "yx"
        )
        expect(results("sub", x, y), x - y)


def test_threads_share_a_result_in_the_middle_of_rows(results):
    x = ramp(37, 101, 7, 7)
    for y in ramp(101, 1, 1), ramp(7), ramp(37, 1, 7, 1), ramp():
        expect(results("sub", y, x), y - x)
        expect(results("less", y * 999, x), y * 999 < x)


def test_trailing_ones_may_hang_over(results):
    y = np.float32([[10], [20], [30]])
    expect(results("sum", ramp(2, 3), y, axis=1), ramp(2, 3) + y.T)


def test_cases_from_bug_reports(results):
    tens, higher = np.float32([[10], [20], [30]]), np.float32([[1, 5, 1], [5, 5, 1]])
    by_rows = [10, 11, 22, 23, 34, 35, 16, 17, 28, 29, 40, 41]
    sevens, twos = np.int32([7, -7, 7, -7]), np.int32([2, 2, -2, -2])
    reported = [
        ("sum", ramp(2, 2, 2), tens[:2].T, -1, [10, 21, 12, 23, 14, 25, 16, 27]),
        ("sum", ramp(2, 3, 2), tens, -1, by_rows),
        ("sum", ramp(2, 3, 2), tens, 1, by_rows),
        ("equal", np.float32([1, 5]), higher, 0, [True, False, True, True, True, False]),
        ("floor_div", sevens, twos, -1, [3, -4, -4, 3]),
        ("div", sevens, twos, -1, [3, -3, -3, 3]),
        ("floor_div", np.int32([6, -6]), np.int32([3, 0]), -1, [2, 0]),
        ("div", np.float32([1, -1, 0]), np.float32([0]), -1, [np.inf, -np.inf, np.nan]),
    ]
    for op, x, y, axis, wanted in reported:
        for result in results(op, x, y, axis=axis):
            np.testing.assert_array_equal(result.ravel(), wanted, op)
    print(f"\n{len(reported)} cases from bug reports ran")


def test_misaligned_and_strided_inputs(device):
    torch = pytest.importorskip("torch")
    v = torch.arange(33, dtype=torch.float16, device=device)[1:]
    assert opweld.ops.elementwise(v, v, op="sum").tolist() == list(range(2, 65, 2))
    left, right = torch.arange(8.0, device=device).reshape(2, 4).split(2, dim=1)
    assert opweld.ops.elementwise(left, right, op="prod").tolist() == [[0, 3], [24, 35]]


@pytest.mark.parametrize("safety", [False, True])
def test_tensorrt_keeps_the_attributes_in_clones_and_saved_state(device, safety):
    arrays, operator = (ramp(2, 3), np.float32([10, 20])), opweld.ops.elementwise
    original = define(operator, device, safety, op="sub", axis=0)
    plugins = [deploy(operator, like(*arrays), device, safety, op="sub", axis=0)]
    if not safety:
        plugins += [(p, p.build(like(*arrays))) for p in (original.clone(), original)]
    for plugin, engine in plugins:
        wanted = np.float32([[-10, -9, -8], [-17, -16, -15]])
        assert_same(execute(plugin, engine, arrays, device), wanted)


@pytest.mark.parametrize(
    ("dtype", "y", "attributes", "message"),
    [
        ("float32", (3,), {"op": "and"}, "'op' must be sum, .* for inputs of type float32"),
        ("uint8", (0, 1, 3), {"op": "xor"}, "'op' must be sum, .* for inputs of type uint8"),
        ("bool", (3,), {"op": "sum"}, "'op' must be and, or or xor for inputs of type bool"),
        ("float32", (3,), {}, "'op'"),
        ("float32", (2,), {"op": "sum"}, r"must broadcast.*\(x \[2, 3\], y \[2\]\)"),
        ("float32", (3, 2), {"op": "sum", "axis": 1}, "only ones may hang over"),
        ("float32", (1,), {"op": "sum", "axis": 3}, "'axis' must be at most .* 2, got 3"),
    ],
)
def test_refusals(dtype, y, attributes, message):
    with pytest.raises(opweld.Error, match=f"Elementwise: .*{message}"):
        opweld.ops.elementwise(np.ones((2, 3), dtype), np.ones(y, dtype), **attributes)


@pytest.mark.gpu
def test_more_than_two_to_the_31_elements():
    torch = pytest.importorskip("torch")
    x = torch.empty((3, 715_829, 1001), dtype=torch.uint8, device="cuda").random_()
    assert x.numel() > 2**31
    for y in x[0, 0], x[:, :1, :1], x[:1]:
        assert torch.equal(opweld.ops.elementwise(x, y, op="sub"), x - y)
    assert torch.equal(opweld.ops.compare(x[0, 0], x, op="less"), x[0, 0] < x)
    # The first is cut into tiled parts. A row of the second spans too much memory for that.
    for y in x[:, :715_000].view(3, 715, 1000, 1001), x[None]:
        turned = y.view(*y.shape[:2], 1001, -1).mT
        assert torch.equal(opweld.ops.elementwise(y, turned, op="sub"), y - turned)
    ends = x.view(-1)[:: x.numel() - 1]
    assert torch.equal(opweld.ops.elementwise(ends, ends, op="sum"), ends + ends)


@pytest.mark.gpu
def test_a_graph_captured_on_a_side_stream():
    torch = pytest.importorskip("torch")
    x, graph = torch.tensor([1.0, 2.0], device="cuda"), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        twice = opweld.ops.elementwise(x, x, op="sum")
        square = opweld.ops.elementwise(twice, twice, op="prod")
    x.copy_(torch.tensor([3.0, 4.0]))
    graph.replay()
    assert (twice.tolist(), square.tolist()) == ([6, 8], [36, 64])
