import os
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def plugins(test_library):
    return test_library("plugins")


@pytest.fixture(params=[False, True], ids=["standard", "safety"])
def safety(request):
    return request.param


@pytest.fixture
def new_process():
    """Runs Python code that may import the harness, and returns what it printed."""

    def run(code, *arguments, **variables):
        path = os.pathsep.join([str(Path(__file__).parent.parent), *sys.path])
        done = subprocess.run(
            [sys.executable, "-c", textwrap.dedent(code), *map(str, arguments)],
            env={**os.environ, "PYTHONPATH": path, **variables},
            capture_output=True,
            text=True,
            check=False,
        )
        assert done.returncode == 0, done.stdout + done.stderr
        return done

    return run
