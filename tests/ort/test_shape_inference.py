import numpy as np
import onnxruntime
import pytest

from opweld.onnxruntime import Session

ANY = ...  # an extent that got a name of its own


@pytest.mark.parametrize(
    ("name", "inputs", "attributes", "expected"),
    [
        ("twice", [["batch", 3]], {}, [["batch", 3]]),
        ("twice", [[None, 3]], {}, [[ANY, 3]]),
        ("attributes", [[4]], {"repeats": 2}, [[8]]),
        ("attributes", [["n"]], {"repeats": 2}, [[ANY]]),
        ("project", [["b", "t", "k"], ["k", 5]], {}, [["b", "t", 5]]),
        ("running_sum", [["b", 7]], {}, [["b", 7], ["b"]]),
        ("exceeds", [[4, 1, 3], [5, 1]], {}, [[4, 5, 3]]),
        ("exceeds", [["a"], ["b"]], {}, [[ANY]]),
        ("positives", [[6]], {}, [[ANY], [ANY, 1]]),
    ],
)
def test_output_shapes(features, name, inputs, attributes, expected):
    if name == "project" and int(onnxruntime.__version__.split(".")[1]) < 24:
        pytest.skip("an operator with optional inputs has shape inference from ONNX Runtime 1.24")
    node = Session(features.operator(name), [("float32", shape) for shape in inputs], attributes)
    shapes = [
        [ANY if str(extent).startswith("features_unknown") else extent for extent in output.shape]
        for output in node.session.get_outputs()
    ]
    assert shapes == expected


def test_a_list_attribute_decides_a_shape(features):
    node = Session(features.ops.pick, [("float16", [9]), ("int32", [7])], {"steps": [3]})
    (output,) = node.session.get_outputs()
    assert (output.type, output.shape) == ("tensor(float16)", [3])


def test_an_unknown_rank_is_not_taken_for_a_scalar(load):
    """ONNX Runtime folds Shape into a constant where it believes that it knows the shape."""
    session = load("(float[] x) => (int64[r] s) { y = features.Twice(x)  s = Shape(y) }")
    assert session.run(None, {"x": np.ones((2, 3), np.float32)})[0].tolist() == [2, 3]


def test_unknown_extents_are_not_taken_for_equal(load):
    """ONNX Runtime hands a dead tensor's memory to another of the same symbolic shape."""
    session = load(
        """(float[n] x) => (float[m] y) {
               a = features.Attributes<repeats = 2>(x)
               b = features.Attributes<repeats = 2>(a)
               c = features.Attributes<repeats = 2>(b)
               y = Neg(c) }"""
    )
    assert session.run(None, {"x": np.float32([1, 2])})[0].tolist() == [-1, -2] * 8
