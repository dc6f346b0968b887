"""The docs' code is current, and runs."""

import re
import shutil
import subprocess
from pathlib import Path

import pytest

import opweld

ROOT = Path(__file__).resolve().parents[2]
DOCS = ROOT / "docs"


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```$", (DOCS / page).read_text(), re.S | re.M)


def test_included_sources_are_current():
    marked = re.compile(r"<!-- source: (\S+) -->\n```\w+\n(.*?)^```$", re.S | re.M)
    pages = [ROOT / "README.md", *DOCS.rglob("*.md")]
    found = [(page, *match) for page in pages for match in marked.findall(page.read_text())]
    assert found
    for page, source, shown in found:
        assert shown == (ROOT / source).read_text(), f"copy {source} into {page}"


def test_the_operator_reference_is_current(command):
    is_current = command("list", "--markdown")[1] == (DOCS / "operators.md").read_text()
    assert is_current, "regenerate it: ./run opweld list --markdown > docs/operators.md"


@pytest.mark.parametrize(
    ("page", "needs"), [("python.md", []), ("tutorial.md", ["torch", "onnxscript", "onnxruntime"])]
)
def test_python_blocks_run(page, needs, monkeypatch):
    for package in needs:
        pytest.importorskip(package)
    monkeypatch.chdir(ROOT / "examples")
    code = "\n".join(blocks(page, "python"))
    assert "assert" in code
    exec(code, {"__name__": "docs"})


def test_the_c_and_cpp_programs_run(tmp_path):
    if shutil.which("cmake") is None:
        pytest.skip("needs cmake")
    shutil.copytree(ROOT / "examples" / "row_mean", tmp_path / "row_mean")
    (tmp_path / "CMakeLists.txt").write_text(*blocks("cpp.md", "cmake"))
    (tmp_path / "caller.cpp").write_text(*blocks("cpp.md", "cpp"))
    (tmp_path / "caller.c").write_text(*blocks("c-abi.md", "c"))

    def run(*command):
        return subprocess.check_output(command, cwd=tmp_path, text=True)

    prefix = opweld.cmake_prefix()
    run("cmake", ".", f"-DCMAKE_PREFIX_PATH={prefix}")
    run("cmake", "--build", ".")
    run("cc", "-std=c99", "-Wall", "-Werror", f"-I{prefix}/include", "caller.c", "-ldl")
    assert run("./caller") == run("./a.out") == "4 14\n"
