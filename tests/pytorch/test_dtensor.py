import os
import subprocess
import sys
from pathlib import Path

import pytest

pytest.importorskip("torch")


def test_sharded_tokens_are_never_gathered(features, tmp_path):
    script = Path(__file__).with_name("sharded.py")
    processes = [
        subprocess.Popen(
            [sys.executable, script, str(rank), tmp_path / "store", features.path],
            env={**os.environ, "GLOO_SOCKET_IFNAME": "lo"},
            stdout=subprocess.PIPE,
            text=True,
        )
        for rank in range(2)
    ]
    try:
        assert [process.communicate(timeout=300)[0] for process in processes] == ["checked\n"] * 2
    finally:
        for process in processes:
            process.kill()
