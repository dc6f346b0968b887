"""The examples that stand in for the vendors' samples."""

import functools

import numpy as np
import pytest
from trt import harness

import opweld
from opweld.check import check

torch = pytest.importorskip("torch")
F = torch.nn.functional

X = torch.randn(2, 3, 9, 14, generator=torch.Generator().manual_seed(0))


@pytest.fixture(scope="module")
def example(pytestconfig):
    return functools.cache(lambda name: opweld.load(pytestconfig.rootpath / "examples" / name))


@pytest.mark.parametrize("name", ["max_pool_plugin", "gap"])
def test_it_passes_its_check(example, name, device):
    report = check(example(name), devices=device, engines="native", draws=2)
    assert report.ok, report


@pytest.mark.parametrize("safety", [False, True], ids=["standard", "safety"])
@pytest.mark.parametrize(("kind", "function"), [(0, F.max_pool2d), (1, F.avg_pool2d)])
def test_the_plugin_takes_width_first(example, device, safety, kind, function):
    plugin = example("max_pool_plugin").ops.max_pool_plugin
    fields = {"kernel_shape": [5, 2], "strides": [3, 1], "pads": [2, 1], "pType": kind}
    (y,) = harness.run(plugin, X.numpy(), device=device, safety=safety, **fields)
    np.testing.assert_allclose(y, function(X, (2, 5), (1, 3), (1, 2)), atol=1e-6)


def test_the_plugin_has_the_vendors_identity(example):
    plugin = example("max_pool_plugin").ops.max_pool_plugin
    engine = harness.define(plugin).build(harness.like(X.numpy()))
    assert tuple(engine.identity) == ("MaxPoolPlugin", "1", "")


@pytest.mark.parametrize("fields", [{"pType": 2}, {"pads": [1, 1, 1, 1]}], ids=str)
def test_the_plugin_refuses(example, fields):
    with pytest.raises(opweld.Error, match=f"MaxPoolPlugin: attribute '{next(iter(fields))}'"):
        example("max_pool_plugin").ops.max_pool_plugin.bind(**fields)


@pytest.mark.parametrize("size", [1, 4])
def test_gap_in_paddle(example, size):
    paddle = pytest.importorskip("paddle")
    gap = opweld.paddle.register(example("gap")).gap
    y = gap(paddle.to_tensor(X.numpy()), test_attr1=[1, 2], test_attr2=size)
    np.testing.assert_allclose(y.numpy(), F.adaptive_avg_pool2d(X, size), atol=1e-6)
