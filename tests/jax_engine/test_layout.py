from pathlib import Path

import pytest

from opweld.build import find_compiler, run_tool

jax = pytest.importorskip("jax")


def test_declarations_match_jaxlibs_header():
    include = Path(jax.ffi.include_dir())
    assert (include / "xla/ffi/api/c_api.h").exists()
    source = Path(__file__).with_name("layout.cpp")
    flags = ["-std=c++20", "-fsyntax-only", "-fpermissive", "-isystem", include]
    run_tool([*find_compiler(), *flags, source], "comparing the declarations")
