import inspect
import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from function_cases import BAD, BF16, GOOD, assert_same, draw, hc_pre_inputs

import opweld

paddle = pytest.importorskip("paddle")
from paddle_engine.tensors import to_numpy, to_paddle  # noqa: E402


@pytest.fixture(params=["direct", "through Paddle"])
def ops(ops, features, request, monkeypatch):
    """Both ways of an eager call. Gradients and GPUs take the second."""
    if request.param == "direct":
        return ops
    monkeypatch.setattr(opweld.paddle._adapter, "direct", lambda *_: lambda *_: None)
    return opweld.paddle._functions(features)


def test_plain_calls_go_directly(features, monkeypatch):
    monkeypatch.setattr(paddle._C_ops, "_run_custom_op", None)
    twice = opweld.paddle._functions(features).twice
    x = paddle.to_tensor(draw(3), stop_gradient=False)
    with paddle.no_grad():
        assert_same(twice(x), 2 * draw(3))
    y = twice(x.detach())
    assert y.stop_gradient
    (y * x).sum().backward()
    assert_same(x.grad, 2 * draw(3))


@pytest.mark.parametrize(("name", "inputs", "attributes"), GOOD)
def test_calls(ops, features, name, inputs, attributes):
    outputs = getattr(ops, name)(*to_paddle(inputs), **attributes)
    assert_same(to_numpy(outputs), features.operator(name)(*inputs, **attributes))


@pytest.mark.parametrize(("name", "inputs", "attributes", "message"), BAD)
def test_bad_input(ops, name, inputs, attributes, message):
    with pytest.raises(ValueError, match=message):
        getattr(ops, name)(*to_paddle(inputs), **attributes)


def test_other_kinds_of_tensor_are_refused(ops):
    with pytest.raises(opweld.Error, match="Twice: input 'x' must be a Paddle tensor, got ndarray"):
        ops.twice(draw(2))
    with pytest.raises(ValueError, match="Twice: input 'x' must be a dense tensor"):
        ops.twice(paddle.eye(2).to_sparse_coo(2))
    with pytest.raises(ValueError, match=r"Twice: .*'x'.*an unsupported type"):
        ops.twice(paddle.to_tensor([1j]))
    with paddle.LazyGuard():
        layer = paddle.nn.Linear(2, 2)
    with pytest.raises(ValueError, match="Twice: input 'x' must hold data"):
        ops.twice(layer.weight)


def test_a_kernels_refusal_is_a_value_error(ops):
    with pytest.raises(ValueError, match="Pick: input 'index' must lie inside x"):
        ops.pick(*to_paddle([draw(3), np.int64([3])]))


def test_built_in_operator():
    inputs = hc_pre_inputs(2, 3, dtype=BF16)
    outputs = opweld.paddle.ops.hc_pre(*to_paddle(inputs), hc_sinkhorn_iters=3)
    assert_same(to_numpy(outputs), opweld.ops.hc_pre(*inputs, hc_sinkhorn_iters=3))


def test_library_built_outside_the_tree(row_mean):
    x = draw(300, 256)
    y = opweld.paddle.register(row_mean).row_mean(paddle.to_tensor(x), scale=2)
    assert_same(y, 2 * x.mean(1)[:, None])


def test_functions_describe_themselves(ops, features):
    assert ops.attributes.__name__ == "attributes"
    assert ops.attributes.__doc__ == features.ops.attributes.schema.docstring()
    assert inspect.signature(ops.project) == features.ops.project.schema.signature()


@pytest.mark.parametrize("x", [[1, -2, 3], [-1, -2], []])
def test_data_dependent_outputs(ops, features, x):
    x = np.float32(x)
    assert_same(ops.positives(paddle.to_tensor(x)), features.ops.positives(x))


def test_views(ops):
    x = draw(4, 6)
    assert_same(ops.twice(paddle.to_tensor(x)[1:, 1::2].T), 2 * x[1:, 1::2].T)
    assert_same(ops.twice(paddle.to_tensor(x)[2:]), 2 * x[2:])


def test_a_weight_that_changes_in_place(ops):
    x, w = to_paddle([draw(2, 3), draw(3, 4)])
    before = ops.project(x, w).numpy()
    w.scale_(2)
    assert_same(ops.project(x, w), 2 * before)


def test_backward_is_refused_and_never_zero(ops):
    x, w = to_paddle([draw(2, 3), draw(3, 4)])
    w.stop_gradient = False
    with pytest.raises(ValueError, match=r"Project: .* has no derivative"):
        (ops.project(x, w).sum() + w.sum()).backward()
    assert ops.project(x, w.detach()).stop_gradient


def test_concurrent_calls_on_paddles_threads(ops, features):
    def call(n):
        paddle.base.core.set_num_threads(3)
        x = draw(n, 5000)
        assert_same(ops.twice(paddle.to_tensor(x)), 2 * x)
        assert_same(ops.running_sum(paddle.to_tensor(x)), features.ops.running_sum(x))

    with ThreadPoolExecutor(3) as pool:
        list(pool.map(call, [8, 64, 1, 64] * 2))
    paddle.base.core.set_num_threads(1)


def test_registering_again(features, tmp_path):
    ops = opweld.paddle.register(features)
    assert opweld.paddle.register(features) is ops
    assert opweld.paddle.register(opweld.load(shutil.copy(features.path, tmp_path))) is ops
    other = tmp_path / "other.so"
    other.write_bytes(features.path.read_bytes() + b"\0")
    with pytest.raises(opweld.Error, match=r"features_\w+_v1 is already registered from"):
        opweld.paddle.register(opweld.load(other))


def test_a_type_that_paddle_lacks_is_refused_and_is_no_failure(tmp_path):
    (tmp_path / "wide.cpp").write_text("""
        #include <opweld/op.hpp>
        struct Wide {
          opweld::In<float> x{"x", "[n]"};
          opweld::Out<uint32_t> y{"y", "[]"};
          void reference() const { y[0] = 1; }
        };
        OPWELD_OP(Wide, "wide");""")
    library = opweld.load(tmp_path, flags=["-O0"])
    with pytest.raises(ValueError, match="Wide: output 'y' is uint32, and Paddle cannot make"):
        opweld.paddle.register(library).wide(paddle.ones([2]))
    report = opweld.check.check(library, engines="paddle", probes="values")
    assert {result.reason for result in report.results} == {"Paddle cannot make a tensor of uint32"}
