import runpy

import numpy as np
import pytest

torch = pytest.importorskip("torch")
detr = pytest.importorskip("transformers.models.deformable_detr.modeling_deformable_detr")

MAPS = [(9, 13), (5, 7), (1, 2)]


def draw(channels, dtype=np.float32):
    random = np.random.default_rng(channels)
    shapes = np.array(MAPS)
    sizes = shapes.prod(1)
    return [
        random.standard_normal((2, sizes.sum(), 3, channels)).astype(dtype),
        shapes,
        sizes.cumsum() - sizes,
        random.uniform(-0.3, 1.3, (2, 11, 3, len(MAPS), 4, 2)).astype(dtype),
        random.uniform(0, 0.2, (2, 11, 3, len(MAPS), 4)).astype(dtype),
    ]


def oracle(*arrays):
    value, shapes, starts, locations, weights = (torch.from_numpy(a).double() for a in arrays)
    module = detr.MultiScaleDeformableAttention()
    return module(value, shapes, MAPS, starts, locations, weights, 64).numpy()


@pytest.fixture
def attention(example):
    return example("deformable_attention").ops.deformable_attention


@pytest.mark.parametrize("channels", [1, 4, 32, 43])
@pytest.mark.parametrize("dtype", [np.float32, np.float16])
def test_matches_transformers(attention, run_on, channels, dtype):
    inputs = draw(channels, dtype)
    actual = run_on(attention, *inputs)
    assert actual.dtype == dtype
    np.testing.assert_allclose(actual, oracle(*inputs), rtol=np.finfo(dtype).eps, atol=2e-6)


def test_the_reference_in_double_matches_transformers(attention):
    inputs = draw(5, np.float64)
    actual = attention.bind()(*inputs, kernel=len(attention.schema.kernels) - 1)
    np.testing.assert_allclose(actual, oracle(*inputs), rtol=0, atol=1e-13)


@pytest.mark.parametrize(
    ("height", "width", "start"),
    [
        (5, 7, -1),
        (5, 7, 120),
        (5, 7, 2**63 - 1),
        (-5, -7, 117),
        (0, 7, 117),
        (2**32, 2**32, 0),
        (2**32 + 5, 7, 117),
    ],
)
def test_a_map_outside_value_adds_nothing(attention, run_on, height, width, start):
    value, shapes, starts, locations, weights = draw(8)
    expected = oracle(value, shapes, starts, locations, weights * np.float32([[1], [0], [1]]))
    shapes[1], starts[1] = (height, width), start
    actual = run_on(attention, value, shapes, starts, locations, weights)
    np.testing.assert_allclose(actual, expected, atol=2e-6)


@pytest.mark.parametrize("wild", [np.nan, np.inf, -np.inf, 3e38, -3e38])
def test_a_wild_location_adds_nothing(attention, run_on, wild):
    value, shapes, starts, locations, weights = draw(8)
    expected = oracle(value, shapes, starts, locations, weights * np.float32([0, 0, 1, 1]))
    locations[..., 0, 0] = locations[..., 1, 1] = wild
    actual = run_on(attention, value, shapes, starts, locations, weights)
    np.testing.assert_allclose(actual, expected, atol=2e-6)


def test_runs_inside_deformable_detr_in_onnx_runtime(example_folder):
    pytest.importorskip("onnxruntime")
    pytest.importorskip("onnxscript")
    script = runpy.run_path(example_folder / "deformable_attention" / "detr.py")
    exported, actual, expected = script["compare"]()
    types = [node.op_type for node in exported.graph.node]
    assert (types.count("DeformableAttention"), types.count("GridSample")) == (3, 0)
    for ours, theirs in zip(actual, expected, strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=0, atol=1e-5)
