import ctypes
import functools
from pathlib import Path

import pytest

import opweld

onnxruntime = pytest.importorskip("onnxruntime")
pytest.importorskip("onnx")


def find_built(name):
    path = Path(opweld.cmake_prefix()) / "testing" / name
    if not path.exists():
        pytest.skip(f"{name} was not built: it needs ONNX Runtime's headers (onnxruntime-cpp)")
    return path


@pytest.fixture(scope="session")
def built():
    """Finds a file that tests/ort/CMakeLists.txt makes."""
    return find_built


@functools.cache
def load_provider():
    path = str(find_built("libort_provider.so"))
    onnxruntime.register_execution_provider_library("opweld_tests", path)
    return ctypes.CDLL(path)


@pytest.fixture
def provider():
    """The functions that provider.cu exports."""
    return load_provider()


@pytest.fixture
def make_options():
    """Options for a device. On the GPU, no node may land on the CPU, unless `mixed`."""

    def make(device, *libraries, mixed=False):
        options = onnxruntime.SessionOptions()
        options.log_severity_level = 4
        options.intra_op_num_threads = 2
        if device == "cuda":
            load_provider()
            ours = [d for d in onnxruntime.get_ep_devices() if d.ep_vendor == "opweld's tests"]
            options.add_provider_for_devices(ours, {})
            options.add_session_config_entry("session.disable_cpu_ep_fallback", "01"[not mixed])
        for library in libraries:
            opweld.onnxruntime.register(options, library)
        return options

    return make


@pytest.fixture
def session(make_options, device):
    """Makes an opweld.onnxruntime.Session on the device."""
    return lambda *given: opweld.onnxruntime.Session(*given, options=make_options(device))


@pytest.fixture
def load(make_options, features):
    """Makes an InferenceSession of a model, which may be in ONNX's text form without its header."""
    import onnx.parser

    def make(model, device="cpu", libraries=(features,), mixed=False):
        if isinstance(model, str):
            imports = "".join(f', "{library.domain}": 1' for library in libraries)
            model = onnx.parser.parse_model(
                f'<ir_version: 9, opset_import: ["": 20{imports}]> model {model}'
            )
        options = make_options(device, *libraries, mixed=mixed)
        return onnxruntime.InferenceSession(
            model.SerializeToString(), options, enable_fallback=False
        )

    return make
