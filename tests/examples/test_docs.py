"""The docs are current, and the programs that they show in full run."""

import itertools
import re
import shutil
import subprocess
import sys

import pytest
from pages import BLOCK, DOCS, ROOT, blocks

import opweld


def follow(page, folder, save):
    """Does what a reader would with each block, in order. Returns what the blocks printed."""
    output = ""
    for language, neighbours in itertools.groupby(BLOCK.findall(page), lambda block: block[1]):
        sources, _, codes = zip(*neighbours, strict=True)
        if all(sources):
            for source, code in zip(sources, codes, strict=True):
                save(ROOT / source, code)
            continue
        assert language in ("sh", "python"), f"nothing runs this block:\n{codes[0]}"
        program = ["bash", "-e"] if language == "sh" else [sys.executable]
        output += subprocess.check_output([*program, "-c", "\n".join(codes)], cwd=folder, text=True)
    return output


def test_included_sources_are_current():
    pages = [ROOT / "README.md", *DOCS.rglob("*.md")]
    found = [(page, *b) for page in pages for b in BLOCK.findall(page.read_text()) if b[0]]
    assert found
    for page, source, _, shown in found:
        assert shown == (ROOT / source).read_text(), f"copy {source} into {page}"


def test_links_lead_somewhere():
    for page in [*ROOT.glob("*.md"), *DOCS.rglob("*.md")]:
        for target in re.findall(r"\]\((?!https?:)([^)#]+)", BLOCK.sub("", page.read_text())):
            assert (page.parent / target).exists(), f"{page} links to {target}"


def test_the_operator_reference_is_current(command):
    is_current = command("list", "--markdown")[1] == (DOCS / "operators.md").read_text()
    assert is_current, "regenerate it: ./run opweld list --markdown > docs/operators.md"


def test_every_block_of_the_readme_runs():
    pytest.importorskip("torch")
    # The first is what runs this test, and tests/core/test_install.py runs the second.
    elsewhere = re.compile(r"^(\./run test|pip install \.) +#.*\n", re.M)
    page = elsewhere.sub("", (ROOT / "README.md").read_text())
    assert "HcPre" in follow(page, ROOT, save=lambda source, code: opweld.load(source.parent))


def test_every_block_of_the_tutorial_runs(tmp_path, monkeypatch):
    for package in ("torch", "onnxscript", "onnxruntime"):
        pytest.importorskip(package)
    command = tmp_path / "bin" / "opweld"
    command.parent.mkdir()
    command.write_text(f'#!/bin/sh\nexec "{sys.executable}" -m opweld "$@"\n')
    command.chmod(0o755)
    monkeypatch.setenv("PATH", str(command.parent), prepend=":")
    monkeypatch.setenv("OPWELD_CACHE", str(tmp_path / "cache"))

    def save(source, code):
        replaced = tmp_path / source.relative_to(ROOT / "examples")
        assert replaced.exists()
        replaced.write_text(code)

    assert "y = row_mean(x" in follow((DOCS / "tutorial.md").read_text(), tmp_path, save)
    assert (tmp_path / "librow_mean.so").exists()


def test_the_c_and_cpp_programs_run(tmp_path):
    if shutil.which("cmake") is None:
        pytest.skip("needs cmake")
    shutil.copytree(ROOT / "examples" / "row_mean", tmp_path / "row_mean")
    in_c = """
        enable_language(C)
        add_executable(in_c caller.c)
        target_compile_options(in_c PRIVATE -std=c99 -Wall -Werror)
        target_link_libraries(in_c PRIVATE opweld::headers)"""
    (tmp_path / "CMakeLists.txt").write_text(blocks(DOCS / "cpp.md", "cmake")[0] + in_c)
    (tmp_path / "caller.cpp").write_text(*blocks(DOCS / "cpp.md", "cpp"))
    (tmp_path / "caller.c").write_text(*blocks(DOCS / "c-abi.md", "c"))

    def run(*command):
        return subprocess.check_output(command, cwd=tmp_path, text=True)

    run("cmake", ".", f"-DCMAKE_PREFIX_PATH={opweld.cmake_prefix()}")
    run("cmake", "--build", ".")
    assert run("./caller") == run("./in_c") == "4 14\n"
