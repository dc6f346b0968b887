"""What needs PyTorch's headers and a compiler."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

import opweld

torch = pytest.importorskip("torch")

HERE = Path(__file__).parent
TORCH = Path(torch.__file__).parent
PREFIX = Path(opweld.cmake_prefix())
ADAPTER = PREFIX / "lib" / "libopweld_torch.so"
COMPILER = [os.environ.get("CXX", "c++"), "-std=c++20", "-isystem", TORCH / "include"]


def test_declarations_match_pytorchs_headers():
    options = ["-fsyntax-only", "-DUSE_CUDA", "-I", HERE.parent.parent / "hosts"]
    subprocess.run([*COMPILER, *options, HERE / "declarations.cpp"], check=True)


def test_the_adapter_loads_without_pytorch_and_says_what_it_needs():
    script = """if True:
        import ctypes, sys
        register = ctypes.CDLL(sys.argv[1]).opweld_torch_register
        register.restype = ctypes.c_char_p
        print(register(sys.argv[2].encode()), "libtorch_" in open("/proc/self/maps").read())
    """
    command = [sys.executable, "-c", script, ADAPTER, opweld.library_path()]
    output = subprocess.check_output(command, text=True)
    assert "expected PyTorch 2.10 or later in this process" in output
    assert output.endswith("False\n")


@pytest.mark.slow
def test_aot_inductor_without_python(ops, features, tmp_path):
    class Model(torch.nn.Module):
        def forward(self, x, index):
            y = ops.pick(ops.project(x + 1, x.outer(x)), index)
            y = ops.attributes(y, repeats=2, mode="negate", gains=[2.0])
            y = ops.attributes(y, repeats=1, offsets=[1, 2])
            return ops.running_sum(y)[0] + 0.5

    program = torch.export.export(
        Model(),
        (torch.arange(8.0), torch.arange(4)),
        dynamic_shapes=[None, {0: torch.export.Dim.DYNAMIC}],
    )
    package, host = tmp_path / "model.pt2", tmp_path / "host"
    torch._inductor.aoti_compile_and_package(program, package_path=str(package))
    links = [ADAPTER, f"-L{TORCH}/lib", "-Wl,--no-as-needed", "-ltorch", "-ltorch_cpu", "-lc10"]
    links += [f"-Wl,-rpath,{folder}/lib" for folder in (TORCH, PREFIX)]
    source = ["-I", PREFIX / "include", HERE / "aot_host.cpp"]
    subprocess.run([*COMPILER, *source, *links, "-o", host], check=True)

    ran = subprocess.run([host, package, features.path], capture_output=True, text=True, check=True)
    *numbers, last = ran.stdout.split()
    assert list(map(float, numbers)) == Model()(torch.arange(8.0), torch.arange(3)).tolist()
    assert last == "refused" and "Pick: input 'index' must lie inside x" in ran.stderr
