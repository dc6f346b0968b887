import pytest

import opweld


@pytest.fixture
def pool(device):
    """Calls a built-in operator on the device, and gives its result on the CPU."""
    torch = pytest.importorskip("torch")

    def call(name, x, **attributes):
        return opweld.builtin().operator(name)(torch.as_tensor(x).to(device), **attributes).cpu()

    return call
