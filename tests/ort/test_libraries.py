"""Library files in one process and in one session."""

import gc
import shutil
import subprocess
import sys

import numpy as np
import onnxruntime
import pytest

import opweld
from opweld.onnxruntime import make_model

X = np.float32([[1, 3]])
BOTH = "(float[1, 2] x) => (float[1, 1] y) { t = features.Twice(x)  y = acme.RowMean(t) }"


def run_python(code, *arguments):
    command = [sys.executable, "-c", code, *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


def test_declarations_agree_with_the_real_header(built):
    """The file is made only if every static_assert of declarations.cpp holds."""
    assert built("libort_declarations.so").stat().st_size > 0


@pytest.mark.parametrize("step", [1, -1])
def test_several_libraries_in_either_order(load, features, row_mean, step):
    session = load(BOTH, libraries=[features, opweld.builtin(), row_mean][::step])
    assert session.run(None, {"x": X}) == [4]


def test_one_library_twice_and_in_two_sessions(make_options, features):
    model = make_model(features.ops.twice, ["float32"]).SerializeToString()
    first, second = (
        onnxruntime.InferenceSession(model, make_options("cpu", features, features))
        for _ in range(2)
    )
    del first
    gc.collect()
    assert second.run(None, {"x": X})[0].tolist() == [[2, 6]]


def test_two_files_with_one_domain(make_options, features, tmp_path):
    options = make_options("cpu", features)
    copy = shutil.copy(features.path, tmp_path)
    with pytest.raises(Exception, match="one library for each domain") as raised:
        options.register_custom_ops_library(copy)
    assert f"'features' is that of both {features.path} and {copy}" in str(raised.value)


@pytest.mark.parametrize("node", ["features.Thrice", "acme.Twice", "features.RunningSum"])
def test_a_wrong_request_names_what_was_asked_for(load, features, row_mean, node):
    with pytest.raises(Exception, match=node.replace(".", ":")):
        load(f"(float[2] x) => (float[2] y) {{ y = {node}(x) }}", libraries=[features, row_mean])


def test_a_saved_model_in_a_new_process_without_opweld(make_options, features, row_mean, tmp_path):
    """Another library's symbols are global there, as when a program links one."""
    model = make_model(features.ops.project, ["float32"], constants={"w": np.float32([[2], [5]])})
    options = make_options("cpu", features)
    options.optimized_model_filepath = str(tmp_path / "saved.onnx")
    onnxruntime.InferenceSession(model.SerializeToString(), options)
    code = """if True:
        import ctypes, sys, numpy, onnxruntime
        other, library, model = sys.argv[1:]
        ctypes.CDLL(other, ctypes.RTLD_GLOBAL)
        options = onnxruntime.SessionOptions()
        options.register_custom_ops_library(library)
        session = onnxruntime.InferenceSession(model, options)
        print(session.run(None, {"x": numpy.float32([1, 3])})[0], "opweld" in sys.modules)"""
    assert run_python(code, row_mean.path, features.path, tmp_path / "saved.onnx") == "[17.] False"
