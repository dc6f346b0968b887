import concurrent.futures
import re
import weakref

import pytest

import opweld

torch = pytest.importorskip("torch")

from pytorch.samples import SAMPLES, assert_same, hc_pre_inputs, numbers  # noqa: E402

import opweld.torch  # noqa: E402


@pytest.mark.parametrize("key", SAMPLES)
def test_results(ops, device, key):
    sample = SAMPLES[key]
    inputs = sample.inputs(device=device)
    assert_same(getattr(ops, sample.name)(*inputs, **sample.attributes), sample.expected(*inputs))


@pytest.mark.parametrize("key", SAMPLES)
def test_strided_inputs(ops, device, key):
    sample = SAMPLES[key]
    inputs = sample.inputs(device=device)
    strided = [torch.stack([x, x + 1], -1)[..., 0] for x in inputs]
    assert_same(getattr(ops, sample.name)(*strided, **sample.attributes), sample.expected(*inputs))


def test_every_type(ops, features, device):
    for variant in features.ops.twice.schema.variants:
        x = torch.arange(5, device=device).to(getattr(torch, variant.inputs[0]))
        assert_same(ops.twice(x), x + x)


@pytest.mark.parametrize("shape", [(), (0,), (2, 0, 3), (1,) * 8, (100_003,)])
def test_shapes(ops, device, shape):
    x = numbers(*shape).to(device)
    assert_same(ops.twice(x), x + x)


def test_a_large_workspace(ops, device):
    x = numbers(100, 100).to(device)
    assert_same(ops.running_sum(x), SAMPLES["workspace"].expected(x))


def test_views_that_pytorch_keeps_lazy(ops):
    x = numbers(4)
    assert_same(ops.twice(x.expand(3, 4)), (x + x).expand(3, 4))
    assert_same(ops.twice(torch.complex(x, x).conj().imag), -2 * x)


@pytest.mark.parametrize("values", [[], [-1.0, 0.0], [1.0, 2.0]])
def test_none_or_all_rows_filled(ops, device, values):
    x = torch.tensor(values, device=device)
    assert_same(ops.positives(x), SAMPLES["counted"].expected(x))


def test_built_in_operator_equals_opweld_ops(device):
    inputs = hc_pre_inputs(device=device)
    attributes = {"hc_sinkhorn_iters": 3, "hc_eps": 1e-3}
    assert_same(
        torch.ops.opweld.hc_pre(*inputs, **attributes), opweld.ops.hc_pre(*inputs, **attributes)
    )


def test_a_users_library(row_mean, device):
    opweld.torch.register(row_mean)
    x = numbers(3, 8).to(device)
    assert_same(torch.ops.acme.row_mean(x, scale=2), 2 * x.mean(-1, keepdim=True))


def test_a_changed_weight_is_seen(ops, device):
    x, w = SAMPLES["no_bias"].inputs(device=device)
    ops.project(x, w)
    w.data.add_(1)
    assert_same(ops.project(x, w, bias=None), x @ w)


def test_each_change_between_calls_is_seen(ops):
    x, w, bias = numbers(3, 3), numbers(3, 3), numbers(3)
    for inputs in [(x, w), (x.T, w), (x, w), (x[:2], w), (x[0], w), (x.half(), w.half()), (x, w)]:
        assert_same(ops.project(*inputs), inputs[0] @ inputs[1])
    assert_same(ops.project(x, w, bias), x @ w + bias)
    with pytest.raises(opweld.Error):
        ops.project(numbers(5, 2), w, bias)
    assert_same(ops.project(x, w, bias), x @ w + bias)


def test_threads_with_different_attributes(ops):
    x = numbers(5)

    def work(repeats):
        for scale in range(100):
            y = ops.attributes(x, repeats=repeats, scale=scale // 2)
            assert torch.equal(y, x.repeat(repeats) * (scale // 2))

    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(1, 5)))


X = torch.ones(3)
REFUSALS = {
    "type": ("twice", [X.bool()], {}, "Twice: input 'x' must be float32"),
    "foreign type": ("twice", [X.cfloat()], {}, "Twice: input 'x' must be float32"),
    "rank": ("positives", [X[None]], {}, "Positives: input 'x'"),
    "rank 9": ("twice", [torch.ones([1] * 9)], {}, "Twice: "),
    "shape": ("project", [X, torch.ones(4, 2)], {}, "Project: "),
    "none": ("project", [X, None], {}, "Project: input 'w'"),
    "no tensor": ("twice", [[1.0]], {}, "Twice: "),
    "device": ("project", [X, torch.ones(3, 2, device="meta")], {}, "'w' must be on cpu like x"),
    "range": ("attributes", [X], {"repeats": 9}, "'repeats' must be from 1 to 8, got 9"),
    "choice": ("attributes", [X], {"repeats": 1, "mode": "%s"}, 'got the string "%s"'),
    "missing": ("attributes", [X], {}, "Attributes: attribute 'repeats' is required"),
    "unknown": ("twice", [X], {"scale": 1}, "Twice: unknown attribute 'scale'"),
    "kind": ("attributes", [X], {"repeats": "3"}, "attribute 'repeats' must be an int"),
    "positional": ("attributes", [X, 3], {}, "Attributes: "),
    "in the kernel": ("pick", [X, torch.tensor([7])], {}, "Pick: input 'index' must lie inside x"),
}


@pytest.mark.parametrize("key", REFUSALS)
def test_refusals(ops, key):
    name, inputs, attributes, message = REFUSALS[key]
    with pytest.raises(opweld.Error, match=re.escape(message)) as raised:
        getattr(ops, name)(*inputs, **attributes)
    assert isinstance(raised.value, RuntimeError)


def test_lack_of_memory_is_pytorchs_error(ops, device):
    with pytest.raises(torch.OutOfMemoryError, match="Twice: out of memory"):
        ops.twice(torch.ones(1, device=device).expand(2**50))


@pytest.mark.parametrize("width", [4, 5], ids=["accepted", "refused"])
def test_a_call_keeps_no_argument(ops, width):
    inputs = [numbers(2, 3), numbers(3, 4), numbers(width)]
    storages = [weakref.ref(x.untyped_storage()) for x in inputs]
    try:
        ops.project(*inputs)
    except opweld.Error:
        assert width == 5
    del inputs
    assert [storage() for storage in storages] == [None] * 3


def test_meta_tensors(ops):
    y, positives = ops.running_sum(torch.empty(2, 5, dtype=torch.bfloat16, device="meta"))
    assert (y.shape, y.dtype, y.device.type) == ((2, 5), torch.bfloat16, "meta")
    assert (positives.shape, positives.dtype) == ((2,), torch.int32)
