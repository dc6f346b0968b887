import importlib.util
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

DEMO = Path(__file__).resolve().parents[2] / "examples" / "demo.py"
OPTIONAL = ("torch", "jax", "paddle")


def run_demo(**environment):
    """Returns the error that each line of the output gives, by the line's first word."""
    done = subprocess.run(
        [sys.executable, DEMO],
        capture_output=True,
        text=True,
        env=os.environ | environment,
        check=False,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    lines = re.findall(r"^  (\w+) .*?(?:error (\S+)|not installed)", done.stdout, re.MULTILINE)
    return {name: float(error) if error else None for name, error in lines}


def test_with_only_onnxruntime(tmp_path):
    for name in OPTIONAL:
        (tmp_path / f"{name}.py").write_text(f"raise ModuleNotFoundError(name={name!r})")
    errors = run_demo(PYTHONPATH=os.pathsep.join([str(tmp_path), os.environ.get("PYTHONPATH", "")]))
    assert [errors[name] for name in OPTIONAL] == [None] * 3
    assert errors["onnxruntime"] == errors["RowMean"] < 1e-5
    assert errors["HcPre"] <= 2**-7


@pytest.mark.slow
def test_with_every_engine():
    for name in OPTIONAL:
        if importlib.util.find_spec(name) is None:
            pytest.skip(f"needs {name}")
    errors = run_demo()
    assert {errors[name] for name in (*OPTIONAL, "onnxruntime", "tensorrt")} == {errors["RowMean"]}
