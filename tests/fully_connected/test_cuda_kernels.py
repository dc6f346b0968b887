"""FullyConnected's CUDA kernels: their edges, their accuracy, and what a server does to them."""

import math
import random

import compute_sanitizer
import pytest

import opweld

torch = pytest.importorskip("torch")
import overlapping  # noqa: E402

pytestmark = pytest.mark.gpu

ACTIVATIONS = {"none": torch.clone, "relu": torch.relu, "gelu": torch.nn.functional.gelu}
HALVES = [torch.float16, torch.bfloat16]
layouts = pytest.mark.parametrize("transposed", [False, True])
types = pytest.mark.parametrize("dtype", [torch.float32, *HALVES], ids=str)

# Rows, K and N that reach every kernel, with and without a split of the sum.
SHAPES = [
    (5, 1096, 136),
    (5, 2056, 760),
    (5, 1096, 4099),
    (40, 75, 77),
    (40, 1080, 264),
    (300, 523, 141),
    (300, 264, 1000),
    (2100, 72, 4099),
]


@pytest.fixture(autouse=True)
def _seed():
    torch.manual_seed(0)


def shifted(tensor, elements):
    """A dense copy that starts this far past an aligned address, between NaNs."""
    room = tensor.new_full((tensor.numel() + 32,), torch.nan)
    return room[16 + elements :][: tensor.numel()].view(tensor.shape).copy_(tensor)


def run(x, weight, bias=None, transposed=False, shifts=(0, 0, 0), constant=False, **attributes):
    """`weight` is [K, N], whichever way the operator gets it."""
    tensors = [x, weight.T if transposed else weight, bias]
    x, weight, bias = (
        t if t is None else shifted(t, s) for t, s in zip(tensors, shifts, strict=True)
    )
    operator = opweld.ops.fully_connected
    if constant:
        return operator.bind(weight=weight, bias=bias, transposed=transposed, **attributes)(x)
    return operator(x, weight, bias, transposed=transposed, **attributes)


def normal(dtype, m, k, n):
    return [torch.randn(size, device="cuda").to(dtype) for size in ((m, k), (k, n), (n,))]


@types
def test_random_shapes_alignments_and_constants(dtype):
    draw = random.Random(0)
    for _ in range(150):
        m, k, n = (round(2 ** draw.uniform(0, most)) for most in (12, 12.5, 13))
        k, n = (math.ceil(extent / 8) * 8 if draw.random() < 0.6 else extent for extent in (k, n))
        options = {
            "transposed": draw.random() < 0.5,
            "activation": draw.choice(["none", *ACTIVATIONS]),
            "shifts": [draw.randrange(8) * (draw.random() < 0.1) for _ in range(3)],
            "constant": draw.random() < 0.2,
        }
        inputs = normal(dtype, m, k, n)
        y = run(*inputs, **options)
        x, weight, bias = (tensor.double() for tensor in inputs)
        expected = ACTIVATIONS[options["activation"]](x @ weight + bias)
        # One rounding to the output's type, and float's errors in the sum.
        terms = x.abs() @ weight.abs() + bias.abs()
        allowed = torch.finfo(dtype).eps / 2 * expected.abs() + 8 * 2.0**-23 * terms + 2.0**-24
        assert ((y - expected).abs() <= allowed).all(), (m, k, n, options)


@layouts
def test_persistent_tiles_of_every_height(transposed):
    """Whole numbers, so the sums are exact. Most blocks take several tiles."""
    if torch.cuda.get_device_capability() != (9, 0):
        pytest.skip("needs Hopper")
    operator = opweld.ops.fully_connected
    persistent = [kernel.name for kernel in operator.schema.kernels].index("persistent")
    bound = operator.bind(transposed=transposed, activation="relu")
    for m in [*range(32, 600, 13), 9001, 40003]:
        for columns in [16896, 16904] if m < 600 else [8, 264]:
            n = columns + m % 8 * transposed  # every alignment of y's rows
            x, weight, bias = (t.round() for t in normal(torch.float16, m, 16, n))
            y = bound(x, weight.T.contiguous() if transposed else weight, bias, kernel=persistent)
            assert torch.equal(y, torch.relu(x.float() @ weight.float() + bias).half()), (m, n)


@layouts
@pytest.mark.parametrize("dtype", HALVES, ids=str)
def test_halves_are_rounded_once(dtype, transposed):
    """Every sum is 4097, which neither type holds, and the bias takes 4096 away."""
    for m, k, n in [
        *SHAPES,
        (17, 8192, 64),
        (130, 16384, 128),
        (2048, 1024, 2048),
        (520, 4096, 512),
        (300, 2001, 2049),
    ]:
        x, weight, bias = (tensor.zero_() for tensor in normal(dtype, m, k, n))
        x[:, [0, 1, -1]] = 1
        weight[0], weight[1], weight[-1], bias[:] = 4096, 0.5, 0.5, -4096
        for activation, function in ACTIVATIONS.items():
            expected = function(torch.ones((), dtype=torch.float64)).to(dtype).item()
            for shifts in [(0, 0, 0), (1, 0, 0), (0, 1, 0), (0, 0, 1), (4, 4, 4)]:
                y = run(x, weight, bias, transposed, shifts, activation=activation)
                assert (y == expected).all(), (m, k, n, activation, shifts)


@pytest.mark.parametrize("dtype", HALVES, ids=str)
def test_gelu_of_every_half(dtype):
    x = torch.arange(2**16, device="cuda").to(torch.int16).view(dtype)[:, None]
    y = run(x, torch.ones_like(x[:1]), activation="gelu")
    expected = x.double() / 2 * torch.erfc(-x.double() / 2**0.5)
    # Float's error grows with x^2 in the tail, where it ends at 1e-36.
    slack = 2.0**-23 * (8 + x.double().clamp(-15, 0) ** 2) * expected.abs() + 1e-36
    low, high = ((expected + sign * slack).to(dtype) for sign in (-1, 1))
    assert ((low <= y) & (y <= high))[x.isfinite()].all()
    assert torch.equal(y.isnan(), expected.isnan())


def spread(tensor):
    return tensor * torch.exp(4 * torch.randn_like(tensor))


VALUES = {
    "normal": lambda x, weight: (x, weight),
    "positive": lambda x, weight: (x.abs(), weight.abs()),
    "spread": lambda x, weight: (spread(x), spread(weight)),
    "subnormal x": lambda x, weight: (x * 1e-39, weight * 1e30),
    "subnormal weight": lambda x, weight: (x * 1e30, weight * 1e-42),
    "subnormal sums": lambda x, weight: (x * 1e-21, weight * 1e-21),
    "sums near 2^96": lambda x, weight: (x * 2.0**46, weight * 2.0**46),
    "huge sums": lambda x, weight: (x * 1e18, weight * 1e17),
    "huge x": lambda x, weight: (x.sign() * torch.finfo().max, weight * 1e-10),
    "identity": lambda x, weight: (x, torch.eye(*weight.shape, device="cuda")),
}


@layouts
@pytest.mark.parametrize("values", VALUES)
def test_f32_errs_at_most_twice_as_much_as_strict_cublas(values, transposed):
    assert torch.get_float32_matmul_precision() == "highest"
    shapes = [(1, 4096, 4096), (16, 768, 3072), (128, 768, 3072), (384, 1023, 1001)]
    for m, k, n in [*shapes, (8, 4095, 1001), (200, 9, 500), (200, 40, 500), (700, 16384, 128)]:
        x, weight = VALUES[values](*normal(torch.float32, m, k, n)[:2])
        expected, terms = x.double() @ weight.double(), x.double().abs() @ weight.double().abs()
        theirs = x @ (weight.T.contiguous().T if transposed else weight)
        errors = [
            ((y - expected) / terms).nan_to_num(0).norm().item()
            for y in (run(x, weight, transposed=transposed), theirs)
        ]
        assert errors[0] <= 2 * errors[1], (m, k, n)


@types
@layouts
def test_values_that_are_not_finite_reach_only_their_own_sums(dtype, transposed):
    for m, k, n in SHAPES:
        x, weight, _ = normal(dtype, m, k, n)
        x[0, -1], x[2, 0], x[-1, 7] = torch.inf, torch.nan, -torch.inf
        weight[0, -1], weight[-1, 0], weight[7, 5], weight[-1, 9] = (
            -torch.inf,
            torch.nan,
            0,
            torch.inf,
        )
        y, expected = run(x, weight, transposed=transposed), x.double() @ weight.double()
        for kind in torch.isnan, torch.isposinf, torch.isneginf:
            assert torch.equal(kind(y), kind(expected)), (m, k, n, kind.__name__)


@types
@layouts
def test_a_chain_of_overlapping_launches_gives_the_same_bits(dtype, transposed):
    """Each launch reads what the one before wrote over NaN: as x, and then as the weight."""
    for m, k in [(8, 1096), (40, 1080), (40, 523), (300, 523), (600, 1024), (3, 520), (9000, 264)]:
        x, weight, _ = normal(dtype, m, k, k)
        weight /= k**0.5

        def chain(between, x=x, weight=weight):
            results = [x]
            for _ in range(4):
                results.append(
                    opweld.ops.fully_connected(results[-1], weight, transposed=transposed)
                )
                between()
            return [*results[1:], opweld.ops.fully_connected(x, results[-1], transposed=True)]

        overlapping.assert_same_bits(chain)


BEYOND = 2**19 + 256  # times 4096 is more than 2^31


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16], ids=str)
def test_more_than_2_to_the_31_elements_in_each_tensor(dtype):
    weights = [(m, k, BEYOND) for m in (2, 32, 200) for k in (4096, 4095)]
    inputs = [(BEYOND, k, n) for k in (4096, 4095) for n in (24, 200)]
    outputs = [(BEYOND, 16, 4096), (4096, 16, BEYOND + 1)]
    for m, k, n in weights + inputs + outputs:
        for transposed, activation in (False, "none"), (True, "relu"):
            x = torch.zeros(m, k, device="cuda", dtype=dtype)
            weight = torch.zeros((n, k) if transposed else (k, n), device="cuda", dtype=dtype)
            x[-1, -1], weight[-1, -1] = 2, 3
            y = opweld.ops.fully_connected(x, weight, transposed=transposed, activation=activation)
            assert y[-1, -1] == 6, (m, k, n, transposed)
            y[-1, -1] = 0
            assert not y.any(), (m, k, n, transposed)
            del x, weight, y


@compute_sanitizer.each_tool
def test_compute_sanitizer(tool):
    def call(dtype, shape, transposed, **options):
        m, k, n = shape
        shapes = [(m, k), (n, k) if transposed else (k, n), (n,)]
        attributes = {"transposed": transposed, "activation": "gelu" if transposed else "none"}
        return compute_sanitizer.Call("fully_connected", dtype, shapes, attributes, **options)

    calls = []
    for transposed in False, True:
        for dtype in "float16", "float32":
            calls += [call(dtype, shape, transposed) for shape in SHAPES[:-1]]
            calls += [call(dtype, (40, 75, 77), transposed, shift=1)]
            calls += [call(dtype, (40, 75, 77), transposed, kernel="general")]
        calls += [call("float32", (40, 4, 77), transposed, kernel="cublaslt")]
    calls += [call("float16", (40, 72, 80), True, kernel="cublaslt_staged")]
    hopper = torch.cuda.get_device_capability() == (9, 0)
    if hopper:  # more steps than stages, and more tiles than blocks
        calls += [call("float16", (100, 1032, 264), False, kernel="persistent")]
        calls += [call("float16", (40, 72, 17001), True, kernel="persistent")]
        calls += [call("float16", (300, 523, 141), False, shift=1)]
        calls += [call("float16", (300, 523, 141), True, kernel="padded")]
        calls += [
            call("float16", (40, 75, 77), True, kernel="packed", constants=("weight", "bias"))
        ]
    kernels = set(compute_sanitizer.run(tool, calls))
    assert kernels >= {"general", "cublaslt", "cublaslt_staged"}
    if hopper:
        schema = opweld.ops.fully_connected.schema
        assert kernels == {kernel.name for kernel in schema.kernels if kernel.device == "cuda"}
