import functools
from pathlib import Path

import numpy as np
import pytest

import opweld


@pytest.fixture(scope="session")
def example_folder():
    return Path(__file__).resolve().parents[2] / "examples"


@pytest.fixture(scope="session")
def example(example_folder):
    """Builds a folder of examples/ by its name, as a user would."""
    return functools.cache(lambda name: opweld.load(example_folder / name))


@pytest.fixture
def run_on(device):
    """Calls an operator on NumPy arrays that it first moves to the device."""

    def run(operator, *arrays, **attributes):
        if device == "cpu":
            return operator(*arrays, **attributes)
        torch = pytest.importorskip("torch")
        tensors = [torch.from_numpy(np.array(array)).to(device) for array in arrays]
        return operator(*tensors, **attributes).cpu().numpy()

    return run
