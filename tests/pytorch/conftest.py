import pytest


@pytest.fixture(scope="session")
def ops(features):
    """torch.ops.features"""
    import opweld.torch

    return opweld.torch.register(features)
