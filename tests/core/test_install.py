"""`pip install` into a clean environment, which then builds and runs an example elsewhere."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]

USE = """
import numpy, opweld
print(opweld.__file__)
print(opweld.load("librow_mean.so").ops.row_mean(numpy.float32([[1, 3], [5, 9]]), scale=2).tolist())
"""


def test_an_installed_package_builds_an_example(tmp_path):
    environment = {key: value for key, value in os.environ.items() if key != "PYTHONPATH"}
    environment |= {"OPWELD_CACHE": str(tmp_path / "cache"), "CUDACXX": "none"}

    def run(*command):
        return subprocess.check_output(command, cwd=tmp_path, env=environment, text=True)

    venv = tmp_path / "venv"
    run(sys.executable, "-m", "venv", "--without-pip", venv)
    # Without CUDA and unoptimised, since only the packaging is under test.
    quick = ["-Ccmake.define.OPWELD_CUDA=OFF", "-Ccmake.define.CMAKE_CXX_FLAGS_RELEASE=-O0"]
    pip = [sys.executable, "-m", "pip", "--python", venv / "bin" / "python"]
    run(*pip, "install", "--no-compile", ROOT, *quick)

    (native,) = venv.glob("lib/*/site-packages/opweld/_native")
    staged_only = [*native.glob("testing"), *native.glob("lib/libcudart*")]
    assert not staged_only, "the wheel took files that were staged in the checkout"
    assert len(list(native.glob("_core.*.so"))) == 1

    shutil.copytree(ROOT / "examples" / "row_mean", tmp_path / "row_mean")
    assert "domain acme, with RowMean" in run(venv / "bin" / "opweld", "build", "row_mean")
    where, result = run(venv / "bin" / "python", "-c", USE).splitlines()
    assert Path(where).is_relative_to(venv)
    assert result == "[[4.0], [14.0]]"
    assert "my_op.hpp" in run(venv / "bin" / "opweld", "new", "my_op")
