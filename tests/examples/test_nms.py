import numpy as np
import pytest

onnx = pytest.importorskip("onnx")
onnxruntime = pytest.importorskip("onnxruntime")


def oracle(boxes, scores, center_point_box=False, **limits):
    feeds = {
        "boxes": boxes,
        "scores": scores,
        "most": np.array([limits.get("max_output_boxes_per_class", 100)]),
        "iou": np.float32([limits.get("iou_threshold", 0.5)]),
        "score": np.float32([limits.get("score_threshold", 0)]),
    }
    model = onnx.parser.parse_model(f"""
        <ir_version: 8, opset_import: ["": 17]>
        nms (float[b, n, 4] boxes, float[b, c, n] scores, int64[1] most, float[1] iou,
             float[1] score) => (int64[k, 3] selected) {{
          selected = NonMaxSuppression<center_point_box = {int(center_point_box)}>(
              boxes, scores, most, iou, score)
        }}""")
    return onnxruntime.InferenceSession(model.SerializeToString()).run(None, feeds)[0]


def draw(batch, classes, n):
    random = np.random.default_rng(n)
    return random.random((batch, n, 4), np.float32), random.random((batch, classes, n), np.float32)


@pytest.fixture
def nms(example):
    return example("nms").ops.nms


@pytest.mark.parametrize("sizes", [(1, 1, 1), (2, 3, 50), (1, 2, 3000), (9, 11, 7)])
@pytest.mark.parametrize(
    "attributes",
    [
        {},
        {"iou_threshold": 0.1},
        {"iou_threshold": 0.0, "score_threshold": 0.6},
        {"max_output_boxes_per_class": 3},
        {"max_output_boxes_per_class": 0},
        {"max_output_boxes_per_class": 2**40, "center_point_box": True},
    ],
)
def test_selects_what_onnx_runtime_selects(nms, run_on, sizes, attributes):
    inputs = draw(*sizes)
    expected = oracle(*inputs, **attributes)
    np.testing.assert_array_equal(run_on(nms, *inputs, **attributes), expected, strict=True)
    np.testing.assert_array_equal(nms.bind(**attributes)(*inputs, kernel=reference(nms)), expected)


def reference(operator):
    return len(operator.schema.kernels) - 1


def test_ties_and_negative_scores_fall_as_in_onnx_runtime(nms, run_on):
    random = np.random.default_rng(0)
    boxes = random.integers(0, 5, (2, 600, 4)).astype(np.float32)
    scores = random.choice(np.float32([-2, -1, -0.0, 0.0, 1]), (2, 2, 600))
    expected = oracle(boxes, scores, score_threshold=-1.5, max_output_boxes_per_class=600)
    actual = run_on(nms, boxes, scores, score_threshold=-1.5, max_output_boxes_per_class=600)
    np.testing.assert_array_equal(actual, expected)


@pytest.mark.parametrize("sizes", [(0, 2, 5), (2, 0, 5), (2, 2, 0)])
def test_nothing_in_gives_nothing_out(nms, run_on, sizes):
    assert run_on(nms, *draw(*sizes)).shape == (0, 3)


@pytest.mark.parametrize("center_point_box", [False, True])
def test_any_bits_give_the_reference_result(nms, run_on, center_point_box):
    random = np.random.default_rng(1)
    inputs = draw(2, 3, 900)
    for array in inputs:
        noise = np.frombuffer(random.bytes(array.nbytes), np.float32).reshape(array.shape)
        special = random.choice(np.float32([np.nan, np.inf, -np.inf, 0]), array.shape)
        array[...] = np.choose(random.integers(0, 6, array.shape), [noise, special, *[array] * 4])
    instance = nms.bind(center_point_box=center_point_box)
    expected = instance(*inputs, kernel=reference(nms))
    assert len(expected) > 100
    np.testing.assert_array_equal(run_on(instance, *inputs), expected)
