"""Every example, and what `opweld new` writes, passes `opweld check` as it is."""

import pytest

# Starting an engine takes seconds, so CI leaves the others to their own tests and to --full.
ENGINES = [
    pytest.param(["--engine", "native"], id="native"),
    pytest.param([], id="every engine", marks=pytest.mark.slow),
]


def assert_passes(command, *arguments):
    status, output, _ = command("check", *arguments)
    assert status == 0, output
    assert "passed" in output


@pytest.mark.parametrize("engines", ENGINES)
@pytest.mark.parametrize("name", ["row_mean", "deformable_attention", "nms"])
def test_an_example(command, example_folder, name, device, engines):
    assert_passes(command, example_folder / name, "--device", device, *engines)


@pytest.mark.parametrize("engines", ENGINES)
def test_a_new_operator(command, tmp_path, monkeypatch, device, engines):
    monkeypatch.setenv("OPWELD_CACHE", str(tmp_path / "cache"))
    assert command("new", tmp_path / "my_op", *["--cuda"] * (device == "cuda"))[0] == 0
    assert_passes(command, tmp_path / "my_op", "--device", device, *engines)
