"""A user's operator that calls a built-in one."""

import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

import opweld

PROJECT = Path(__file__).parent / "calls_builtin"


def by_cmake(folder):
    if shutil.which("cmake") is None:
        pytest.skip("needs cmake")
    prefix = f"-DCMAKE_PREFIX_PATH={opweld.cmake_prefix()}"
    subprocess.run(["cmake", "-S", PROJECT, "-B", folder, prefix], check=True)
    subprocess.run(["cmake", "--build", folder], check=True)
    return opweld.load(folder / "libmixed.so")


@pytest.mark.parametrize("build", [lambda _: opweld.load(PROJECT), by_cmake], ids=["load", "cmake"])
def test_the_callee_is_linked_privately(build, tmp_path):
    library = build(tmp_path)
    assert (library.domain, [op.schema.name for op in library.ops]) == ("mixer", ["Mixed"])

    random = np.random.default_rng(0)
    inputs = [random.random(shape, np.float32) for shape in [(5, 2, 16), (8, 32), 3, 8]]
    expected = opweld.ops.hc_pre(*inputs, hc_mult=2)[0]
    np.testing.assert_array_equal(library.ops.mixed(*inputs), expected)
