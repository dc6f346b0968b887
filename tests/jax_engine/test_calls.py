import inspect
import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from function_cases import (
    BAD,
    BF16,
    GOOD,
    as_tuple,
    assert_same,
    check_awkward,
    draw,
    hc_pre_inputs,
)

import opweld

jax = pytest.importorskip("jax")


@pytest.mark.parametrize(("name", "inputs", "attributes"), GOOD)
def test_eager_and_jit(ops, features, put, device, name, inputs, attributes):
    function = getattr(ops, name)
    expected = features.operator(name)(*inputs, **attributes)
    arrays = jax.tree.map(put, inputs)
    assert_same(function(*arrays, **attributes), expected)
    outputs = jax.jit(lambda *xs: function(*xs, **attributes))(*arrays)
    assert_same(outputs, expected)
    assert as_tuple(outputs)[0].devices() == {jax.devices(device)[0]}


@pytest.mark.parametrize(("name", "inputs", "attributes", "message"), BAD)
def test_bad_input(ops, name, inputs, attributes, message):
    with pytest.raises(opweld.Error, match=message):
        getattr(ops, name)(*inputs, **attributes)


def test_built_in_operator(put):
    inputs = hc_pre_inputs(2, 3, dtype=BF16)
    got = opweld.jax.ops.hc_pre(*map(put, inputs), hc_sinkhorn_iters=3)
    y, post, comb = opweld.ops.hc_pre(*inputs, hc_sinkhorn_iters=3)
    np.testing.assert_allclose(np.float32(got[0]), np.float32(y), rtol=2**-7, atol=1e-4)
    np.testing.assert_allclose(got[1], post, atol=2e-5, rtol=0)
    np.testing.assert_allclose(got[2], comb, atol=2e-5, rtol=0)


def test_library_built_outside_the_tree(row_mean, put):
    x = draw(300, 256)
    assert_same(opweld.jax.register(row_mean).row_mean(put(x), scale=2), 2 * x.mean(1)[:, None])


def test_functions_describe_themselves(ops, features):
    assert ops.attributes.__name__ == "attributes"
    assert ops.attributes.__doc__ == features.ops.attributes.schema.docstring()
    assert inspect.signature(ops.project) == features.ops.project.schema.signature()


def test_attributes_that_look_alike_are_told_apart(ops):
    x = draw(3)
    assert_same(ops.attributes(x, repeats=1, scale=np.float32(2)), 2 * x)
    with pytest.raises(opweld.Error, match="'scale' must be from"):
        ops.attributes(x, repeats=1, scale=np.float32(2).view(np.int32))
    assert_same(ops.attributes(x, repeats=1), x)
    with pytest.raises(opweld.Error, match="'repeats' must be an int"):
        ops.attributes(x, repeats=1.0)


def test_a_traced_attribute_is_refused(ops):
    with pytest.raises(opweld.Error, match="Attributes: attribute 'scale' must be a constant"):
        jax.jit(lambda x, scale: ops.attributes(x, repeats=1, scale=scale))(draw(3), 2.0)


def test_with_jit_disabled(ops):
    with jax.disable_jit():
        assert_same(ops.twice(draw(3)), 2 * draw(3))


def test_64_bits(ops, put):
    with jax.enable_x64():
        assert_same(ops.twice(put(np.int64([2**40]))), np.int64([2**41]))
        assert_same(ops.twice(put(np.float64([0.1]))), np.float64([0.2]))


def test_data_dependent_outputs_are_refused_by_name(ops):
    with pytest.raises(opweld.Error, match="Positives: the size of output 'values' depends on"):
        ops.positives(draw(4))


def test_a_kernels_refusal_is_a_runtime_error(ops):
    x = jax.device_put(draw(3), jax.devices("cpu")[0])
    with pytest.raises(jax.errors.JaxRuntimeError, match="Pick: input 'index' must lie inside x"):
        ops.pick(x, np.int32([3])).block_until_ready()
    assert_same(ops.pick(x, np.int32([2])), draw(3)[2:])


def test_workspace_follows_the_shape(ops, features, put):
    for n in (8, 64, 1, 64):
        assert_same(ops.running_sum(put(draw(5, n))), features.ops.running_sum(draw(5, n)))


def test_calls_are_ordered_with_xlas_own_work(ops, features, put):
    """On a GPU, XLA captures this into a CUDA graph, which misses work on any other stream."""

    def chain(running_sum, twice, x):
        for _ in range(4):
            x = twice(running_sum(x - 1)[0] % 4)
        return x

    options = {"xla_gpu_graph_min_graph_size": 1}
    compiled = jax.jit(lambda x: chain(ops.running_sum, ops.twice, x), compiler_options=options)
    for shift in range(4):
        x = draw(500, 64) + shift
        assert_same(compiled(put(x)), chain(features.ops.running_sum, features.ops.twice, x))


def test_many_callers_share_xlas_threads(ops, put):
    """Independent calls in one program occupy the pool while each of them asks it for help."""
    spread = jax.jit(lambda x: [ops.twice(x + i) for i in range(8)])
    x = draw(40_000)
    with ThreadPoolExecutor(4) as pool:
        for outputs in pool.map(lambda _: spread(put(x)), range(16)):
            assert_same(outputs, [2 * (x + i) for i in range(8)])


def test_registering_again(ops, features, tmp_path):
    assert opweld.jax.register(features) is ops
    copy = shutil.copy(features.path, tmp_path / "copy.so")
    assert opweld.jax.register(copy) is ops

    other = tmp_path / "other.so"
    other.write_bytes(features.path.read_bytes() + b"\0")
    with pytest.raises(opweld.Error, match=r"features::\w+ version 1 is already registered from"):
        opweld.jax.register(opweld.load(other))


def test_awkward_names_and_defaults(test_library):
    awkward = opweld.jax.register(test_library("spelling")).awkward
    with jax.enable_x64():
        x = jax.device_put(np.float32([7]), jax.devices("cpu")[0])
        check_awkward(awkward, x)
