"""An opweld.Error names the operator, the argument, what was expected and what came."""

import numpy as np
import pytest

import opweld


def ones(*shape, dtype=np.float32):
    return np.ones(shape, dtype)


X, W = ones(2, 3), ones(3, 4)


def refusal(function, *inputs, **attributes):
    with pytest.raises(opweld.Error) as caught:
        function(*inputs, **attributes)
    return str(caught.value)


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ((X, ones(3)), "input 'w' must have shape [k, n]: expected 2 dimensions, got 1"),
        ((ones(), W), "input 'x' must have shape [..., k]: expected at least 1 dimensions, got 0"),
        ((ones(*[1] * 9), W), "input 'x' may have up to 8 dimensions, got 9"),
        ((X, ones(5, 4)), "its dimension 0 is wrong: expected 3, got 5 (x [2, 3], w [5, 4])"),
        ((X, W, ones(3)), "input 'bias' must have shape [n]; its dimension 0 is wrong"),
        ((X.astype(np.int32), W), "input 'x' must be float32 or float16, got int32"),
        ((X.astype(float), W.astype(float)), "input 'x' must be float32 or float16, got float64"),
        ((X, W.astype(np.float16)), "input 'w' must be float32, got float16"),
        ((X.astype(np.complex64), W), "of a supported type, got complex64"),
        ((X, W.astype(object)), "input 'w' must hold real numbers"),
        ((X, [[1.0]]), "input 'w' must be a NumPy array or a DLPack tensor, got list"),
        ((X,), "input 'w' is required: expected a tensor of shape [k, n], got nothing"),
        ((None, W), "input 'x' is required"),
        ((), "input 'x' is required"),
        ((X, W, None, 2.0), "expected up to 3 inputs, got 4; attributes are keywords"),
    ],
)
def test_inputs(features, inputs, message):
    text = refusal(features.ops.project, *inputs)
    assert text.startswith("Project: ")
    assert message in text


@pytest.mark.parametrize(
    ("attributes", "message"),
    [
        ({"scal": 1}, "unknown attribute 'scal'; expected one of repeats, scale,"),
        ({"repeats": 0}, "attribute 'repeats' must be from 1 to 8, got 0"),
        ({"repeats": 2.5}, "attribute 'repeats' must be an int, got the float 2.5"),
        ({"repeats": 2**70}, "attribute 'repeats' must be a 64-bit number"),
        ({"scale": float("nan")}, "attribute 'scale' must be from -100 to 100, got nan"),
        ({"scale": None}, "got None"),
        ({"offsets": [1, "2"]}, "a list of numbers, got [1, '2']"),
        ({"offsets": [0] * (2**20 + 1)}, "may have up to 1048576 elements"),
        ({"mode": "a" + "é" * 99}, "must be one of plain, negate, square; got the string"),
        ({"label": ["a" + "é" * 99]}, "attribute 'label' must be"),
        ({"é" * 5000: 1}, "unknown attribute 'éé"),
        ({"a" + "é" * 5000: 1}, "unknown attribute 'aéé"),
        ({"x": X}, "input 'x' is given twice"),
    ],
)
def test_attributes(features, attributes, message):
    text = refusal(features.ops.attributes, ones(2), **{"repeats": 1, **attributes})
    assert text.startswith("Attributes: ")
    assert message in text


def test_a_missing_attribute(features):
    assert "'repeats' is required: expected an int" in refusal(features.ops.attributes, ones(2))


def test_requirements_and_the_kernels_own_refusals(features):
    index = np.int32([7])
    assert "must satisfy n > 0 (x [0], index [1])" in refusal(features.ops.pick, ones(0), index)
    assert refusal(features.ops.pick, ones(2), index) == "Pick: input 'index' must lie inside x"
    assert "'steps' must have at least 1 elements" in refusal(features.ops.pick.bind, steps=[])


def test_weights_devices_and_state(features):
    project = features.ops.project
    assert "must be dense to be a constant" in refusal(project.bind, w=W.T)
    assert 'got "tpu"' in refusal(project.bind, "tpu", w=W)
    assert "expected up to 2 inputs, got 3" in refusal(project.bind(w=W), X, W, None)
    assert "the saved state is damaged" in refusal(project.load, project.bind(w=W).save()[:-1])


def test_tensors_that_are_not_in_memory(features):
    torch = pytest.importorskip("torch")
    for tensor in (torch.ones(2, device="meta"), torch.ones(2).to_sparse()):
        assert refusal(features.ops.twice, tensor).startswith("Twice: input 'x' must be")


def test_a_lazily_negated_tensor_is_never_misread(features):
    torch = pytest.importorskip("torch")
    x = torch.tensor([1j, 2j]).conj().imag
    assert x.is_neg()
    assert "resolve_neg" in refusal(features.ops.twice, x)


def test_unknown_operators_and_files(features, tmp_path):
    assert "no operator 'Thrice'; it has Attributes," in refusal(features.operator, "Thrice")
    assert "does not exist" in refusal(opweld.load, tmp_path / "none")
    assert "sources or a .so library" in refusal(opweld.load, tmp_path)
    (tmp_path / "libtext.so").write_text("not a library")
    assert "cannot load" in refusal(opweld.load, tmp_path / "libtext.so")


def test_a_library_whose_copying_was_cut_short(features, tmp_path):
    whole = features.path.read_bytes()
    for size in (0, 40, 64, 5000, len(whole) // 2, len(whole) - 1):
        path = tmp_path / f"lib{size}.so"
        path.write_bytes(whole[:size])
        assert refusal(opweld.load, path).startswith(f"cannot load {path}: ")
    assert f"cut short; expected {len(whole)} bytes, got {size}" in refusal(opweld.load, path)


def test_an_instance(features):
    project = features.ops.project
    bound = project.bind(w=W)
    assert "Project: a bound operator takes positional inputs" in refusal(bound, X, scale=2)
    assert "got {'kernel': 'packed'}" in refusal(bound, X, kernel="packed")
    assert "Project: expected the bytes of a saved state, got str" in refusal(project.load, "a")
    assert project.load(bytearray(bound.save())).save() == bound.save()
