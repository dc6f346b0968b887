"""A plain call skips PyTorch's dispatcher. Whatever would act on a call there must still see it."""

import concurrent.futures
import contextlib

import numpy as np
import pytest

torch = pytest.importorskip("torch")

from pytorch.samples import SAMPLES, Calls, assert_same, numbers  # noqa: E402
from torch.autograd import forward_ad  # noqa: E402
from torch.overrides import TorchFunctionMode  # noqa: E402

from opweld._native._core import torch_call  # noqa: E402
from opweld.torch._call import _facts  # noqa: E402


def dispatched(operator, *inputs, **attributes):
    """Whether the call would go to the dispatcher."""
    call = torch_call(_facts(), operator, lambda *_, **__: None, print)
    return call(*inputs, **attributes) is None


@pytest.mark.parametrize("mode", [torch.enable_grad, torch.no_grad, torch.inference_mode])
@pytest.mark.parametrize("key", ["defaults", "no_bias", "workspace", "counted"])
def test_both_ways_give_the_same(ops, features, device, key, mode):
    sample = SAMPLES[key]
    packet = getattr(ops, sample.name)
    with mode():
        inputs = sample.inputs(device=device)
        assert not dispatched(features.operator(sample.name), *inputs, **sample.attributes)
        expected = packet.op(*inputs, **sample.attributes)
        for call in (packet, packet.default):
            assert_same(call(*inputs, **sample.attributes), expected)


def test_a_result_is_an_ordinary_tensor(ops, device):
    x = numbers(3).to(device)
    assert ops.twice(x).resize_(100).shape == (100,)
    with torch.inference_mode():
        assert ops.twice(x).is_inference()


def test_parameters_are_dispatched_only_where_autograd_records(features):
    weight = torch.nn.Parameter(numbers(3))
    assert dispatched(features.ops.twice, weight)
    with torch.no_grad():
        assert not dispatched(features.ops.twice, weight)


class Passing(TorchFunctionMode):
    def __torch_function__(self, function, types, inputs=(), keywords=None):
        return function(*inputs, **(keywords or {}))


OBSERVERS = {
    "dispatch mode": Calls,
    "function mode": Passing,
    "autocast": lambda: torch.autocast("cpu"),
    "profiler": torch.profiler.profile,
    "forward AD": forward_ad.dual_level,
    "Python dispatcher": torch._dispatch.python.enable_python_dispatcher,
}


@pytest.mark.parametrize("key", OBSERVERS)
def test_what_observes_calls_gets_them(features, key):
    x = numbers(3)
    with OBSERVERS[key]():
        assert dispatched(features.ops.twice, x)
    assert not dispatched(features.ops.twice, x)


def test_each_thread_has_its_own_modes(features):
    def check(mode):
        with mode():
            return dispatched(features.ops.twice, torch.ones(3))

    with concurrent.futures.ThreadPoolExecutor(1) as pool:
        assert [pool.submit(check, Calls).result(), check(contextlib.nullcontext)] == [True, False]
        assert [pool.submit(check, contextlib.nullcontext).result(), check(Calls)] == [False, True]


class Subclass(torch.Tensor):
    pass


TENSORS = {
    "subclass": lambda x: x.as_subclass(Subclass),
    "negated": torch._neg_view,
    "zeros without memory": lambda x: torch._efficientzerotensor(3),
    "sparse": torch.Tensor.to_sparse,
    "meta": lambda x: x.to("meta"),
    "functional": torch._to_functional_tensor,
    "oneDNN": torch.Tensor.to_mkldnn,
}


@pytest.mark.parametrize("key", TENSORS)
def test_other_tensors_are_dispatched(features, key):
    assert dispatched(features.ops.twice, TENSORS[key](numbers(3)))


@pytest.mark.parametrize(
    "change",
    [
        {"repeats": np.int64(2)},
        {"scale": 3},
        {"scale": np.float32(3)},
        {"reverse": 1},
        {"label": "é"},
        {"offsets": None},
        {"offsets": (1, 2)},
        {"offsets": torch.Size([1, 2])},
        {"gains": [2, -1.5]},
        {"".join(["sca", "le"]): 3.0},
    ],
    ids=str,
)
def test_attributes_mean_what_pytorch_takes_them_for(ops, change):
    x, attributes = numbers(4), {"repeats": 1} | change
    assert_same(ops.attributes(x, **attributes), ops.attributes.op(x, **attributes))


def test_a_list_that_changes_in_place_is_read_again(ops):
    x, offsets = numbers(4), [1]
    for _ in range(3):
        assert_same(ops.attributes(x, repeats=1, offsets=offsets), x + sum(offsets))
        offsets.append(2)


def test_a_release_that_keeps_its_keys_elsewhere_dispatches_everything(features, monkeypatch):
    monkeypatch.setattr(_facts(), "keys_offset", -1)
    assert dispatched(features.ops.twice, numbers(3))
