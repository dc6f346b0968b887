"""The reference pages' fragments of code run, once they are given what they take for granted."""

import importlib.util
import re
import shlex
import shutil
import subprocess
import sys

import numpy as np
import pytest
from pages import DOCS, ROOT, blocks

import opweld

STREAMS = """
import numpy as np
shapes = (2, 4, 64), (24, 256), (3,), (24,)
x, hc_fn, hc_scale, hc_base = (tensor(np.ones(shape, np.float32)) for shape in shapes)
"""
# For each page, the packages that it needs and the code that comes before its own.
SETTINGS = {
    "bench.md": (
        "torch",
        "import torch\nx, bytes_per_call, my_function = torch.ones(1 << 20).cuda(), 8 << 20, abs",
    ),
    "check.md": ("torch", ""),
    "fully-connected.md": (
        "torch",
        "import opweld, torch\n"
        "x, weight, linear = torch.ones(2, 3), torch.ones(3, 4), torch.nn.Linear(3, 4)",
    ),
    "hyper-connections.md": ("torch", ""),
    "engines/pytorch.md": (
        "torch onnxscript",
        f"""from torch import nn, tensor{STREAMS}
class Model(nn.Module):
    def forward(self, x):
        return acme.row_mean(x)
model = Model().eval()""",
    ),
    "engines/jax.md": (
        "jax",
        "import jax\njax.config.update('jax_platforms', 'cpu')\n"
        f"jax.config.update('jax_num_cpu_devices', 2)\ntensor = jax.numpy.asarray{STREAMS}",
    ),
    "engines/paddle.md": (
        "paddle",
        f"""import opweld, paddle
tensor = paddle.to_tensor{STREAMS}
acme = opweld.paddle.register("librow_mean.so")
class Model(paddle.nn.Layer):
    def forward(self, x):
        return acme.row_mean(x + self.bias)
model = Model()
model.bias = model.create_parameter([4])
paddle.jit.save(model, "model", [paddle.static.InputSpec([None, 4])])""",
    ),
    "engines/onnxruntime.md": (
        "onnxruntime onnx",
        """import numpy as np, onnx, opweld.onnxruntime
x, row_mean = np.ones((2, 3), "bfloat16"), opweld.load("examples/row_mean").ops.row_mean
onnx.save(opweld.onnxruntime.make_model(row_mean, ["float32"]), "model.onnx")""",
    ),
    # No package has TensorRT's builder, so there is no real network.
    "engines/tensorrt.md": (
        "tensorrt_lean_bindings",
        "from unittest import mock\nnetwork = x = mock.Mock()",
    ),
}
# Other tests run the first two. The third needs NVIDIA's files, and the last has only signatures.
ELSEWHERE = ("tutorial.md", "models.md", "import.md", "operators.md")

# Each $n is a C++ block of definitions.md.
DEFINITIONS = """
#include <opweld/op.hpp>
#define OUTPUT_AND_REFERENCE opweld::Out<float> z{"z", "[]"}; void reference() const {}

template <class T>
struct RowMean { opweld::In<T> x{"x", "[n]"}; opweld::Dim n{"n"}; OUTPUT_AND_REFERENCE };
struct Nms {
  opweld::In<float> x{"x", "[n]"};
  opweld::Attr<int> limit{"limit", 9};
  OUTPUT_AND_REFERENCE $2
};
template <class T, class I>
struct Pick {
  opweld::In<T> x{"x", "[n, c, h, w]"};
  opweld::In<I> i{"i", "[]"};
  $3 OUTPUT_AND_REFERENCE
};
$0
template <class T>
struct Halves { $1 OUTPUT_AND_REFERENCE };
OPWELD_OP(Halves, "acme", float);

$4
template <class T>
void fast(const RowMean<T>&, opweld::Cuda) {}

struct Project {
  opweld::Weight<float> w{"w", "[n]"};
  std::vector<float> transposed() const { return {}; }
  OUTPUT_AND_REFERENCE
};
OPWELD_OP(Project, "acme");
void packed(const Project&, opweld::Cpu) {}
$5
"""


def pages_with(language):
    pages = (page for page in sorted(DOCS.rglob("*.md")) if blocks(page, language))
    return [name for page in pages if (name := str(page.relative_to(DOCS))) not in ELSEWHERE]


@pytest.fixture
def desk(tmp_path, monkeypatch, row_mean):
    """A current folder with the files that the pages name."""
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    (tmp_path / "my_op").symlink_to(ROOT / "examples" / "row_mean")
    (tmp_path / "model.py").write_text(blocks(DOCS / "check.md", "python")[0])
    shutil.copy(row_mean.path, tmp_path / "librow_mean.so")
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    "page",
    [pytest.param(p, marks=[pytest.mark.gpu] * (p == "bench.md")) for p in pages_with("python")],
)
def test_python(desk, row_mean, page):
    packages, setting = SETTINGS.get(page, ("", ""))
    for package in packages.split():
        if importlib.util.find_spec(package) is None:
            pytest.skip(f"needs {package}")
    if page == "engines/tensorrt.md" and row_mean.native.cuda is None:
        pytest.skip("needs nvcc")
    with open("page.py", "w") as script:
        print(setting, *blocks(DOCS / page, "python"), sep="\n", file=script)
    subprocess.run([sys.executable, "page.py"], check=True)


def commands():
    """What else the pages put in a shell builds or times opweld itself, or needs TensorRT."""
    for page in pages_with("sh"):
        for line in "".join(blocks(DOCS / page, "sh")).splitlines():
            if line.startswith("opweld "):
                words = shlex.split(line, comments=True)
                yield pytest.param(words, marks=[pytest.mark.gpu] * ("cuda" in words), id=line[:60])


@pytest.mark.parametrize("words", list(commands()))
def test_a_command(desk, words):
    if "--against" in words:
        pytest.importorskip("torch")
    subprocess.run([sys.executable, "-m", *words], check=True)


def test_the_parts_of_a_definition(tmp_path):
    parts = blocks(DOCS / "definitions.md", "cpp")
    (tmp_path / "parts.cpp").write_text(re.sub(r"\$(\d)", lambda n: parts[int(n[1])], DEFINITIONS))
    ops = opweld.load(tmp_path, flags=["-O0"]).ops
    assert ops.halves(np.ones((6, 4), np.float32), axis=1)[0].shape == (6, 2)
    assert ops.pick.schema.outputs[0].follows == ("x",)
