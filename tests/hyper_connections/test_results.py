"""Results against the formulas in double. `opweld check` tries each kernel by itself."""

import pytest

import opweld

torch = pytest.importorskip("torch")
import hc_formulas  # noqa: E402

NAMES = [op.schema.snake_name for op in opweld.builtin().ops if op.schema.name.startswith("Hc")]
COEFFICIENT_ERROR = 2e-5


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


def make(name, tokens, d, device, dtype=torch.bfloat16, m=4):
    return hc_formulas.random_inputs(opweld.builtin().operator(name), tokens, d, dtype, device, m)


def run(name, inputs, **attributes):
    results = opweld.builtin().operator(name)(*inputs.values(), **attributes)
    return results if isinstance(results, tuple) else (results,)


def assert_follows_formulas(name, inputs, **attributes):
    results = run(name, inputs, **attributes)
    dtype = inputs["x"].dtype
    wide = [t.double() if t.dtype == torch.float32 else t for t in inputs.values()]
    if "residual" in inputs:
        streams, *results = results
        assert_rounded(streams, hc_formulas.hc_post(*wide[:4]), roundings=1)
        if name == "hc_post":
            return
        # The projection sees the streams as they were rounded, so the oracle starts from those.
        name, wide = name.replace("post_", ""), [streams.to(wide[0].dtype), *wide[4:]]
    expected = getattr(hc_formulas, name)(*wide, **attributes)
    y, *coefficients = expected if isinstance(expected, tuple) else (expected,)
    assert results[0].dtype == dtype
    assert_rounded(results[0], y, roundings=2 if "norm_weight" in inputs else 1)
    for got, want in zip(results[1:], coefficients, strict=True):
        torch.testing.assert_close(got.double(), want, rtol=0, atol=COEFFICIENT_ERROR)


def assert_rounded(got, want, roundings):
    # Each rounding may fall the other way. The gates' error reaches y through terms of order 10.
    ulp = torch.finfo(got.dtype).eps
    torch.testing.assert_close(
        got.double(), want.double(), rtol=roundings * ulp, atol=10 * COEFFICIENT_ERROR
    )


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.float32])
@pytest.mark.parametrize("name", NAMES)
def test_real_widths(name, dtype, device):
    for tokens, d in (3, 4096), (14, 7168):
        assert_follows_formulas(name, make(name, tokens, d, device, dtype))


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
@pytest.mark.parametrize("name", NAMES)
def test_every_tuned_width(name, dtype):
    for d in [*range(256, 4096, 256), *range(4096, 8193, 512)]:
        for tokens in 9, 1203:
            assert_follows_formulas(name, make(name, tokens, d, "cuda", dtype))


@pytest.mark.parametrize("m", range(1, 9))
def test_every_stream_count(m, device):
    for name in "hc_pre", "hc_post_pre_delayed":
        assert_follows_formulas(name, make(name, 15, 37, device, m=m), hc_mult=m)
    assert_follows_formulas("hc_head", make("hc_head", 15, 37, device, m=m))


@pytest.mark.parametrize("tokens", [5, 300])
def test_each_attribute_has_its_own_effect(tokens, device):
    inputs = make("hc_pre_norm", tokens, 1024, device)
    chosen = {"hc_eps": 1e-2, "norm_eps": 0.5, "rms_eps": 0.125, "hc_sinkhorn_iters": 3}
    assert_follows_formulas("hc_pre_norm", inputs, **chosen)
    plain = run("hc_pre_norm", inputs)
    for key, value in chosen.items():
        assert not all(map(torch.equal, plain, run("hc_pre_norm", inputs, **{key: value}))), key


@pytest.mark.parametrize("tokens", [5, 300])
@pytest.mark.parametrize("hc_eps", [0.0, 1e-15, 1e-6, 1.0])
def test_logits_of_a_hundred(hc_eps, tokens, device):
    inputs = make("hc_pre", tokens, 1024, device)
    for _ in range(8):
        inputs["hc_base"] = 100.0 * torch.randint(-1, 2, (24,), device=device)
        assert_follows_formulas("hc_pre", inputs, hc_eps=hc_eps)


@pytest.mark.parametrize("tokens", [5, 300])
@pytest.mark.parametrize("size", [1e-12, 1e12])
def test_weights_outside_the_range_of_f16(size, tokens, device):
    inputs = make("hc_pre", tokens, 1024, device, torch.float16)
    inputs["hc_fn"] *= size
    inputs["hc_scale"] /= size
    assert_follows_formulas("hc_pre", inputs)


def first_tokens(inputs, count):
    per_token = ("x", "residual", "post", "comb", "pre")
    return {key: value[:count] if key in per_token else value for key, value in inputs.items()}


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.float32])
@pytest.mark.parametrize("name", NAMES)
def test_a_tokens_bits_do_not_depend_on_the_batch(name, dtype, device):
    """The sizes lie on both sides of every handover between kernels."""
    on_gpu = device == "cuda"
    for d in (512, 2560, 4096, 6144, 7168) if on_gpu else (4096,):
        inputs = make(name, 1500 if on_gpu else 65, d, device, dtype)
        whole = run(name, inputs)
        for count in [0, 1, 12, 13] + [32, 33, 128, 129, 133, 144, 145, 256, 257] * on_gpu:
            for part, full in zip(run(name, first_tokens(inputs, count)), whole, strict=True):
                assert torch.equal(part, full[:count]), (d, count)


@pytest.mark.parametrize("tokens", [11, 300])
@pytest.mark.parametrize("poison", [float("nan"), float("inf")])
@pytest.mark.parametrize("name", NAMES)
def test_one_tokens_poison_touches_no_other(name, poison, tokens, device):
    inputs = make(name, tokens, 1024, device)
    clean = run(name, inputs)
    inputs["x"][9].view(-1)[700] = poison
    others = torch.arange(tokens, device=device) != 9
    poisoned = run(name, inputs)
    assert not poisoned[0][9].isfinite().all()
    for got, want in zip(poisoned, clean, strict=True):
        assert torch.equal(got[others], want[others])


@pytest.mark.parametrize("tokens", [7, 300])
def test_fused_forms_give_the_bits_of_the_separate_operators(tokens, device):
    inputs = list(make("hc_post_pre", tokens, 2048, device).values())
    streams = opweld.ops.hc_post(*inputs[:4])
    separate = streams, *opweld.ops.hc_pre_norm(streams, *inputs[4:])
    assert all(map(torch.equal, opweld.ops.hc_post_pre(*inputs), separate))
    without_norm = streams, *opweld.ops.hc_pre(streams, *inputs[4:7])
    assert all(map(torch.equal, opweld.ops.hc_post_pre(*inputs[:7]), without_norm))


def constant_inputs(x, weight):
    device = x.device
    hc_fn = torch.full((24, 4 * x.shape[-1]), weight, device=device)
    return x.bfloat16(), hc_fn, torch.ones(3, device=device), torch.zeros(24, device=device)


@pytest.mark.parametrize("d", [2048, 3072, 4096, 5120, 7168])
def test_constant_streams_at_each_width(d, device):
    for tokens in 1, 512:
        x = torch.arange(1, 5, device=device)[:, None].repeat(tokens, 1, d)
        y, post, comb = opweld.ops.hc_pre(*constant_inputs(x, 0.0))
        assert (y == 5).all()
        assert (post - 1).abs().max() <= 1e-6
        assert (comb - 0.25).abs().max() <= 1e-6
    assert_follows_formulas("hc_pre", make("hc_pre", 13, d, device))


def test_the_mean_square_is_over_all_streams(device):
    y, post, comb = opweld.ops.hc_pre(*constant_inputs(torch.ones(1, 4, 8, device=device), 1 / 32))
    assert (y == 2.921875).all()
    assert (post - 1.462117).abs().max() <= 1e-6
    assert (comb - 0.25).abs().max() <= 1e-6
