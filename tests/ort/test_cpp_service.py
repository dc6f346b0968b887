"""examples/cpp_service, built as a user builds it, and run with no Python."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import numpy as np
import onnx
import onnx.parser
import onnxruntime
import pytest

import opweld
from opweld.build import DEFAULT_ARCHITECTURES, find_nvcc

EXAMPLE = Path(__file__).resolve().parents[2] / "examples" / "cpp_service"


def call(*command):
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


# The system's CMake is often the oldest that opweld supports.
@pytest.fixture(
    scope="module", params=["cmake", pytest.param("/usr/bin/cmake", marks=pytest.mark.slow)]
)
def build(request, built, tmp_path_factory):
    cmake = shutil.which(request.param) or pytest.skip(f"needs {request.param}")
    headers = built("ort_headers.txt").read_text()
    found = sorted(Path(onnxruntime.__file__).parent.glob("capi/libonnxruntime.so.*"))
    if not found or not Path(headers).exists():
        pytest.skip("needs ONNX Runtime's headers, and the libonnxruntime.so of its wheel")
    sdk = tmp_path_factory.mktemp("sdk")
    (sdk / "include").symlink_to(headers)
    (sdk / "lib").mkdir()
    for name in "libonnxruntime.so", "libonnxruntime.so.1":
        (sdk / "lib" / name).symlink_to(found[-1])

    folder = tmp_path_factory.mktemp("build")
    architecture = os.environ.get("OPWELD_CUDA_ARCHITECTURES") or DEFAULT_ARCHITECTURES
    settings = [
        "-DCMAKE_EXPORT_COMPILE_COMMANDS=ON",
        f"-DCMAKE_PREFIX_PATH={opweld.cmake_prefix()};{sdk}",
        f"-DOPWELD_CUDA_ARCHITECTURES={architecture.split(';')[-1]}",
        f"-DCMAKE_CUDA_COMPILER={find_nvcc() or 'NOTFOUND'}",
    ]
    call(cmake, "-S", EXAMPLE, "-B", folder, *settings)
    call(cmake, "--build", folder, "--parallel", "2")
    return folder


def serve(build, library, text):
    command = [build / "service", library, EXAMPLE / "model.onnx"]
    return subprocess.run(command, input=text, capture_output=True, text=True, env={}, check=False)


def test_it_runs_the_model(build):
    logits = np.random.default_rng(0).normal(0, 10, 3000).astype(np.float32)
    done = serve(build, build / "libsoftcap.so", " ".join(map(str, logits)))
    assert done.returncode == 0, done.stderr
    expected = np.exp(5 * np.tanh(logits.astype(float) / 5))
    # It prints six digits.
    np.testing.assert_allclose(
        np.float64(done.stdout.split()), expected / expected.sum(), rtol=1e-5
    )


def test_the_library_links_no_engine_and_has_its_kernels(build):
    assert "libpython" not in call("ldd", build / "service")
    assert "onnxruntime" not in call("ldd", build / "libsoftcap.so")
    kernels = opweld.load(build / "libsoftcap.so").ops.softcap.schema.kernels
    assert any(kernel.device == "cuda" for kernel in kernels) == bool(find_nvcc())


def test_kernels_are_optimized_without_a_build_type(build):
    commands = json.loads((build / "compile_commands.json").read_text())
    flags = {Path(entry["file"]).name: entry["command"].split() for entry in commands}
    assert "-O3" in flags["softcap.cpp"]


def test_bad_input(build):
    done = serve(build, opweld.library_path(), "1")
    assert done.returncode == 1 and "service:Softcap" in done.stderr
    done = serve(build, build / "libsoftcap.so", "1 two")
    assert done.returncode == 1 and "must be numbers" in done.stderr


def test_the_model_is_what_its_text_says():
    text = (EXAMPLE / "model.onnxtxt").read_text()
    assert onnx.load(EXAMPLE / "model.onnx") == onnx.parser.parse_model(text)
