"""The drop-in for TensorRT's CustomFCPluginDynamic."""

from pathlib import Path

import numpy as np
import pytest
from trt.harness import execute, like

import opweld
from opweld.tensorrt.fields import field
from opweld.tensorrt.host import Creator

FOLDER = Path(__file__).resolve().parents[2] / "examples" / "custom_fc"


@pytest.fixture(scope="module")
def custom_fc():
    return opweld.load(FOLDER).operator("CustomFCPluginDynamic")


def test_it_has_at_most_40_lines():
    assert sum(len(file.read_text().splitlines()) for file in FOLDER.glob("*.*pp")) <= 40


def test_check_passes(command, device):
    status, output, _ = command("check", FOLDER, "--engine", "native", "--device", device)
    assert status == 0, output


@pytest.mark.parametrize(("type_id", "dtype"), [(0, "float32"), (1, "float16")])
def test_the_vendors_fields(custom_fc, device, type_id, dtype):
    """W comes flat, as the ONNX parser gives it, and is row-major [K, N]."""
    random = np.random.default_rng(0)
    x = random.integers(-4, 5, (3, 2, 8, 1, 1)).astype(dtype)
    w = random.integers(-4, 5, (8, 5)).astype("float32")
    fields = [field("out_dims", np.int32(5)), field("type_id", np.int32(type_id)), field("W", w)]
    creator = Creator.of(custom_fc, device=device)
    engine = creator.define(fields).build(like(x))
    [y] = execute(creator.load(engine).attach(), engine, [x], device)
    expected = (x[..., 0, 0] @ w).astype(dtype)[..., None, None]
    np.testing.assert_array_equal(y, expected, strict=True)


@pytest.mark.parametrize(("type_id", "expected"), [(0, 1 + 2**-12), (1, 1)])
def test_type_id_rounds_the_weights(custom_fc, type_id, expected):
    bound = custom_fc.bind(out_dims=1, type_id=type_id, W=np.float32([[1 + 2**-12]]))
    assert bound(np.ones((1, 1, 1, 1, 1), "float32")).item() == expected


@pytest.mark.parametrize(
    ("change", "named"),
    [({"out_dims": 0}, "out_dims"), ({"out_dims": 5}, "'W'"), ({"type_id": 2}, "type_id")],
)
def test_bad_fields_are_refused_at_creation(custom_fc, change, named):
    with pytest.raises(opweld.Error, match=named):
        custom_fc.bind(**{"out_dims": 3, "type_id": 0, "W": np.ones(12, "float32")} | change)


def test_an_input_of_another_depth_is_refused(custom_fc):
    bound = custom_fc.bind(out_dims=3, type_id=0, W=np.ones(12, "float32"))
    with pytest.raises(opweld.Error, match="'W'"):
        bound(np.ones((1, 1, 5, 1, 1), "float32"))
