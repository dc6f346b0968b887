import pytest

import opweld


@pytest.fixture(scope="session")
def ops(features):
    return opweld.paddle.register(features)
