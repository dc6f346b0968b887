from pathlib import Path

import pytest

import opweld

SPECS = Path(__file__).parents[3] / "shared" / "tensorrt-specs"


@pytest.fixture(scope="session")
def formats(test_library):
    return test_library("formats")


@pytest.fixture(scope="session")
def nvidia():
    """NVIDIA's own descriptions and golden data, which are no part of this repository."""
    if not SPECS.exists():
        pytest.skip("needs NVIDIA's plugin descriptions")
    return SPECS


@pytest.fixture(scope="session")
def run():
    """Runs a command that must succeed."""

    def succeed(*arguments):
        assert opweld.cli.main([str(argument) for argument in arguments]) == 0

    return succeed


@pytest.fixture(scope="session")
def build_together():
    """Builds every header of a folder as one translation unit."""

    def build(folder):
        source = folder / "together.cc"
        source.write_text("".join(f'#include "{h.name}"\n' for h in sorted(folder.glob("*.hpp"))))
        return opweld.load(source, flags=["-O0", "-Wall", "-Werror"])

    return build


@pytest.fixture(scope="session")
def grouped(formats, run, tmp_path_factory):
    """The exported description of Grouped."""
    folder = tmp_path_factory.mktemp("grouped")
    run("export", "tensorrt-spec", formats.path, "--op", "Grouped", "-o", folder)
    return folder / "Grouped_TRT_PluginConfig.yaml"
