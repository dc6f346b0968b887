import math
import shutil
import subprocess
import sys

import pytest

import opweld

torch = pytest.importorskip("torch")

import opweld.torch  # noqa: E402


def test_registering_again_changes_nothing(ops, features):
    assert opweld.torch.register(features) is ops
    assert opweld.torch.register(features.path) is ops
    assert ops.twice is torch.ops.features.twice


def test_a_name_from_another_file_is_refused(ops, features, tmp_path):
    copy = shutil.copy(features.path, tmp_path / "libcopy.so")
    with pytest.raises(opweld.Error, match=r"features::\w+ from .*libcopy.so: it is already reg"):
        opweld.torch.register(copy)
    assert ops.twice(torch.ones(1)).item() == 2


FRESH_PROCESS = """
import sys, torch, opweld.torch
assert not {"torch._dynamo", "torch.distributed.tensor", "onnxscript"} & set(sys.modules)
features, row_mean = sys.argv[1:]

theirs = torch.library.Library("features", "FRAGMENT")
theirs.define("twice(Tensor x) -> Tensor")
try:
    opweld.torch.register(features)
except opweld.Error as error:
    print(error)
assert not hasattr(torch.ops.features, "project") and not hasattr(torch.ops.features, "attributes")
theirs._destroy()

for path in (row_mean, features):
    opweld.torch.register(path)
print(torch.ops.acme.row_mean(torch.ops.features.twice(torch.tensor([1.0, 2.0]))).item())
"""


def test_a_clash_with_pytorch_registers_nothing_and_libraries_load_in_any_order(features, row_mean):
    command = [sys.executable, "-c", FRESH_PROCESS, features.path, row_mean.path]
    refusal, result = subprocess.check_output(command, text=True).splitlines()
    assert "features::twice" in refusal and "already registered" in refusal
    assert result == "3.0"


def test_awkward_names_and_defaults(test_library):
    awkward = opweld.torch.register(test_library("spelling")).awkward
    x = torch.tensor([7.0])
    assert awkward(None, x).tolist() == [7, -1e-300, math.inf, 7, -(2**53), -2e30]

    def call(x):
        return awkward(-x, x, lambda_=2, limit=0.1, text="ab", least=1, reals=[])

    for run in (call, torch.compile(call, fullgraph=True, backend="aot_eager")):
        assert run(x).tolist() == [-7, 2, 0.1, 2, 1, 1]
