import pytest

import opweld

torch = pytest.importorskip("torch")

from pytorch.samples import SAMPLES, Calls, assert_same, hc_pre_inputs, numbers  # noqa: E402

import opweld.torch  # noqa: E402


def test_independent_dimensions_take_the_batch_in_one_call(ops, device):
    x, w = numbers(2, 6, 3).to(device), numbers(3, 4).to(device)
    with Calls() as calls:
        y = torch.vmap(ops.project, in_dims=(1, None))(x, w)
    assert_same(y, x.transpose(0, 1) @ w)
    assert calls.names == ["project"]


def test_nested_maps_and_several_outputs(ops):
    x = numbers(2, 3, 5)
    with Calls() as calls:
        results = torch.vmap(torch.vmap(ops.running_sum))(x)
    assert_same(results, SAMPLES["workspace"].expected(x))
    assert calls.names == ["running_sum"]


def test_attributes_reach_the_call():
    x, *weights = hc_pre_inputs()

    def call(x):
        return torch.ops.opweld.hc_pre(x, *weights, hc_sinkhorn_iters=1)

    assert_same(torch.vmap(call)(x), call(x))


@pytest.mark.parametrize("batch", [0, 2])
def test_mapped_weights_are_looped_over(ops, batch):
    x, w, bias = numbers(5, 3), numbers(batch, 3, 4), numbers(4)
    assert_same(torch.vmap(ops.project, in_dims=(None, 0, None))(x, w, bias), x @ w + bias)


def test_an_operator_without_independent_dimensions(ops):
    x = numbers(3, 4)
    y = torch.vmap(lambda row: ops.attributes(row, repeats=2, reverse=True))(x)
    assert_same(y, x.flip(1).repeat(1, 2))


def test_the_batch_may_be_a_ninth_dimension(ops):
    x = numbers(2, *[1] * 7, 3)
    assert_same(torch.vmap(ops.twice)(x), x + x)


def test_an_example_must_itself_be_valid(ops):
    with pytest.raises(opweld.Error, match="RunningSum: input 'x'"):
        torch.vmap(ops.running_sum)(numbers(4))


def test_counted_outputs_are_refused(ops):
    with pytest.raises(opweld.Error, match="Positives: vmap cannot stack"):
        torch.vmap(ops.positives)(numbers(2, 3))
