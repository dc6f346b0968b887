"""Calls on each kind of array."""

import copy
import gc
import inspect

import ml_dtypes
import numpy as np
import pytest

X = np.arange(-3, 9, dtype=np.float32).reshape(3, 4)


@pytest.fixture(
    params=[
        "numpy",
        "torch",
        "jax",
        *(pytest.param(k, marks=pytest.mark.gpu) for k in ("torch cuda", "jax cuda", "cupy cuda")),
    ]
)
def put(request):
    """Turns a NumPy array into one of the kind under test."""
    name, _, device = request.param.partition(" ")
    package = pytest.importorskip(name)
    if name == "torch":
        return lambda array: package.tensor(array, device=device or "cpu")
    if name == "jax":
        return lambda array: package.device_put(array, package.devices(device or "cpu")[0])
    return package.array


def fetch(array):
    return np.array(array.tolist())


def address(array):
    for method in ("data_ptr", "unsafe_buffer_pointer"):
        if hasattr(array, method):
            return getattr(array, method)()
    return array.ctypes.data if isinstance(array, np.ndarray) else array.data.ptr


def test_returns_the_kind_that_it_was_given(features, put):
    x = put(X)
    y = features.ops.twice(x)
    assert (type(y), y.dtype, y.__dlpack_device__()) == (type(x), x.dtype, x.__dlpack_device__())
    np.testing.assert_array_equal(fetch(y), 2 * X)


def test_the_kernel_reads_and_writes_the_arrays_own_memory(test_library, put):
    x = put(X)
    seen = test_library("addresses").ops.addresses(x)
    assert np.uint8(seen.tolist()).view(np.uint64).tolist() == [address(x), address(seen)]


def test_outputs_of_mixed_types_and_a_workspace(features, put):
    sums, positives = features.ops.running_sum(put(X))
    np.testing.assert_array_equal(fetch(sums), X.cumsum(1)[:, ::-1])
    assert positives.tolist() == [0, 4, 4]
    assert "int32" in str(positives.dtype)


def test_a_counted_output_is_cut_to_size(features, put):
    values, places = features.ops.positives(put(np.float32([0, 2, -1, 5])))
    assert (values.tolist(), places.tolist()) == ([2, 5], [[1], [3]])


def test_views_scalars_and_empty_arrays(features, put):
    for view in (lambda a: a.T, lambda a: a[1:, ::2], lambda a: a[:0], lambda a: a[1, 2]):
        y = features.ops.twice(view(put(X)))
        assert tuple(y.shape) == view(X).shape
        assert y.tolist() == (2 * view(X)).tolist()


def test_bound_weights_are_copied(features, put):
    bound = features.ops.project.bind(w=put(X.T.copy()))
    gc.collect()
    np.testing.assert_array_equal(fetch(bound(put(X), put(X[:, 0].copy()))), X @ X.T + X[:, 0])


def test_a_weight_that_is_not_bound_never_goes_stale(features):
    w = X.T.copy()
    features.ops.project(X, w)
    w += 1
    np.testing.assert_array_equal(features.ops.project(X, w), X @ w)


@pytest.mark.parametrize(
    "dtype", [np.float16, ml_dtypes.bfloat16, np.float64, np.int8, np.int32, np.longlong]
)
def test_numpy_types(features, dtype):
    x = X.astype(dtype)
    np.testing.assert_array_equal(features.ops.twice(x), x + x, strict=True)


def test_numpy_layouts_that_dlpack_cannot_say(features):
    off_alignment = np.frombuffer(b"\0" + X.tobytes(), np.float32, offset=1)
    in_records = np.rec.fromarrays([X, X.astype(np.int8)])["f0"]
    for x in (X[::-1, ::-2], np.broadcast_to(X, (2, 3, 4)), X.astype(">f4"), off_alignment):
        np.testing.assert_array_equal(features.ops.twice(x), 2 * x)
    np.testing.assert_array_equal(features.ops.twice(in_records), 2 * X)


def test_an_unknown_dlpack_kind_gets_numpy_back(features):
    class Foreign:
        __dlpack__ = X.__dlpack__
        __dlpack_device__ = X.__dlpack_device__

    np.testing.assert_array_equal(features.ops.twice(Foreign()), 2 * X, strict=True)


@pytest.mark.gpu
def test_torch_tensors_run_on_the_current_stream(features):
    torch = pytest.importorskip("torch")
    x = torch.tensor([1.0, 2.0], device="cuda")
    features.ops.nested(x)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        y = features.ops.nested(x)
    x += 2
    graph.replay()
    assert y.tolist() == [7, 3]


def test_signature_and_docstring_come_from_the_definition(features):
    assert str(inspect.signature(features.ops.project)) == "(x, w, bias=None, /)"
    assert "mode: plain | negate | square, default 'plain'" in features.ops.attributes.__doc__


def test_an_attribute_may_have_the_name_of_a_keyword(test_library):
    operator = test_library("addresses").ops.addresses
    assert str(inspect.signature(operator)) == "(x, /, *, lambda_=2)"
    assert operator(X, lambda_=1).shape == (8,)


def test_a_model_that_holds_operators_can_be_copied(features):
    held = [features, features.ops.twice, features.ops.twice.bind()]
    assert all(a is b for a, b in zip(copy.deepcopy(held), held, strict=True))
