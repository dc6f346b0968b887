import re

import numpy as np
import pytest

paddle = pytest.importorskip("paddle")
from opweld.paddle import _build  # noqa: E402


def call(x, ids, shift, groups=2):
    name = "formats_grouped_v3"
    return paddle._C_ops._run_custom_op(name, x, ids, shift, groups, "0.5", "subtract", [0, 1])[0]


def test_the_exported_source_runs_in_paddle(formats, run, tmp_path):
    run("export", "paddle", formats.path, "-o", tmp_path)
    source, copy = tmp_path / "formats_ops.cc", tmp_path / "libformats.so"
    assert not re.search(r'^#include ("|<opweld)', source.read_text(), re.MULTILINE)
    paddle.utils.cpp_extension.load_op_meta_info_and_register_op(str(_build.build(source)))
    random = np.random.default_rng(0)
    x, shift = random.random((3, 4), np.float32), random.random(4, np.float32)
    tensors = [paddle.to_tensor(array) for array in (x, np.zeros((3, 2), np.int32), shift)]

    copy.rename(tmp_path / "away")
    with pytest.raises(ValueError, match="cannot load"):
        call(*tensors)
    (tmp_path / "away").rename(copy)
    np.testing.assert_array_equal(call(*tensors).numpy(), np.tile(x * 0.5 - shift, 2))
    with pytest.raises(ValueError, match="c % groups == 0"):
        call(*tensors, groups=3)

    def model(x, ids, shift):
        return call(x, ids, shift)

    shapes = [([None, 4], "float32"), ([None, 2], "int32"), ([4], "float32")]
    specs = [paddle.static.InputSpec(*shape) for shape in shapes]
    static = paddle.jit.to_static(model, specs, full_graph=True)
    np.testing.assert_array_equal(static(*tensors).numpy(), call(*tensors).numpy())
    (result,) = paddle.utils.flatten(static.concrete_program.outputs)
    assert (result.shape, result.dtype.name) == ([-1, 8], "FLOAT32")


def test_tensorrt_is_offered_only_what_paddles_plugin_can_run(features, command, tmp_path):
    if features.native.cuda is None:
        pytest.skip("needs CUDA kernels")
    _, out, _ = command(
        "export", "paddle", features.path, "--op=Twice", "--op=Exceeds", "-o", tmp_path
    )
    (configs,) = re.findall(
        r"SetTrtSupportsFormatConfig\((.*)\)", (tmp_path / "features_ops.cc").read_text()
    )
    assert re.findall(r'"(\w+):LINEAR\+\1:LINEAR"', configs) == [
        "float32",
        "float16",
        "int8",
        "int32",
    ]
    assert "Exceeds: 0 of 2 combinations" in out
