import json
import subprocess
import sys
from pathlib import Path

import pytest

pytest.importorskip("torch")
pytest.importorskip("onnxscript")

MAIN = Path(__file__).parents[2] / "bench" / "main.py"


@pytest.mark.slow
def test_a_model_is_timed_in_both_engines(tmp_path):
    options = ["--device", "cpu", "--match", "sppf 1$", "--seconds", "0.01"]
    subprocess.check_call([sys.executable, MAIN, "models", *options, "--json", tmp_path / "rows"])
    rows = json.loads((tmp_path / "rows").read_text())
    assert [row["case"] for row in rows] == [
        f"{way} sppf 1" for way in ("eager", "compile", "onnxruntime")
    ]
    assert all(row["error"] < 1e-5 for row in rows)
