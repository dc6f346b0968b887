"""opweld.load and opweld build."""

import ctypes
import os
import re
import shutil
import subprocess
import sys

import numpy as np
import pytest

import opweld
import opweld.build

QUICK = ["-O0"]


def value_of(library):
    return library.ops.fill(np.float32([0])).item()


@pytest.fixture
def compilations(tmp_path, monkeypatch):
    """Counts the compilations of this process and its children."""
    log = tmp_path / "compilations"
    log.touch()
    compiler = tmp_path / "counting c++"
    compiler.write_text(f'#!/bin/sh\ncase "$*" in *" -c "*) echo >>"{log}";; esac\nexec c++ "$@"\n')
    compiler.chmod(0o755)
    monkeypatch.setenv("CXX", f'"{compiler}"')
    return lambda: len(log.read_text())


def test_the_cache_follows_content_headers_and_flags(write_fill, workshop, compilations):
    def load(extra=0):
        library = opweld.load(workshop, flags=[*QUICK, f"-DEXTRA={extra}"])
        return value_of(library), compilations()

    header = workshop / "a value.hpp"
    header.write_text("#define BASE 1")
    source = write_fill("BASE + EXTRA", before='#include "a value.hpp"')
    assert load() == (1, 1)
    source.touch()
    assert load() == (1, 1)

    written = header.stat()
    header.write_text("#define BASE 2")
    os.utime(header, ns=(written.st_atime_ns, written.st_mtime_ns))
    assert load() == (2, 2)
    header.write_text("#define BASE 1")
    assert load() == (1, 2)

    assert load(extra=10) == (11, 3)
    write_fill("5")
    header.unlink()
    assert load() == (5, 4)


def test_two_builds_at_once_compile_once(write_fill, compilations):
    command = [sys.executable, "-m", "opweld", "build", write_fill("3"), "--flag=-O0", "-o"]
    builds = [subprocess.Popen([*command, name]) for name in ("liba.so", "out/")]
    assert [build.wait() for build in builds] == [0, 0]
    assert compilations() == 1
    assert value_of(opweld.load("liba.so")) == value_of(opweld.load("out/libfill.so")) == 3


def test_build_spares_other_files_and_a_changed_library_is_noticed(features, workshop, command):
    output = workshop / "libcopy.so"
    output.write_text("notes")
    status, _, errors = command("build", features.path, "-o", output)
    assert (status, output.read_text()) == (2, "notes")
    assert "--force overwrites it" in errors

    assert command("build", features.path, "-o", output, "--force")[0] == 0
    assert opweld.load(output).domain == "features"
    assert command("build", opweld.library_path(), "-o", output)[0] == 0
    with pytest.raises(opweld.Error, match="has changed since this process loaded it"):
        opweld.load(output)


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (
            {"members": 'opweld::Out<float> z{"z", "[m]"};'},
            """Fill: in the shape of 'z', "[m]": unknown name 'm'.""",
        ),
        (
            {"members": 'opweld::Attr<int> k{"k", 9, {.max = 8}};'},
            "Fill: the default of attribute 'k' must be at most 8, got 9",
        ),
        (
            {"after": "void fast(Fill&, int); OPWELD_KERNEL(Fill, opweld::Cpu, fast);"},
            "the kernel fast must have the form void fast(const Fill<T>&, opweld::Cpu)",
        ),
        (
            {"after": 'struct Bare {}; OPWELD_OP(Bare, "fill");'},
            "a definition needs `void reference() const`",
        ),
        (
            {"members": 'opweld::Attr<std::string> s{"s", ""};'},
            "an attribute is a number, a bool, an enum, std::string_view",
        ),
        (
            {"members": "void infer(opweld::Shapes&) {}"},
            "write `void infer(opweld::Shapes&) const`",
        ),
        (
            {"after": 'struct Other : Fill {}; OPWELD_OP(Other, "other");'},
            "a library has one domain",
        ),
        (
            {"after": 'template <class T> struct Other : Fill {}; OPWELD_OP(Other, "fill");'},
            "Other is a template, so list its types",
        ),
        (
            {"after": "struct Other {}; void k(Other, int); OPWELD_KERNEL(Other, opweld::Cpu, k);"},
            "OPWELD_KERNEL needs OPWELD_OP(Other, ...) before it",
        ),
    ],
    ids=["name", "default", "kernel", "reference", "attribute", "hook", "domain", "types", "order"],
)
def test_a_mistake_gives_one_line(write_fill, workshop, command, edit, message):
    status, _, errors = command("build", write_fill(**edit), "--flag=-O0")
    assert status == 2
    assert message in errors
    assert errors.count("\n") == 1
    assert not list(workshop.glob("*.so"))


def test_other_errors_are_the_compilers_own(workshop):
    (workshop / "typo.cpp").write_text("int f() { return missing; }")
    with pytest.raises(opweld.Error, match=r"typo\.cpp:1:\d+: error: .*missing"):
        opweld.load(workshop)


def test_an_error_in_a_template_is_shown_for_one_type(write_fill):
    source = """
        template <class T> struct Two : Fill {};
        OPWELD_OP(Two, "fill", float, int);
        template <class T> void fast(const Two<T>& op, opweld::Cpu) { op.missing(); }
        OPWELD_KERNEL(Two, opweld::Cpu, fast);"""
    with pytest.raises(opweld.Error) as refusal:
        opweld.load(write_fill(after=source), flags=QUICK)
    assert str(refusal.value).count("error: ") == 1
    assert "opweld::detail" not in str(refusal.value)


def test_a_library_loads_under_any_name(features, workshop, command):
    assert command("build", features.path, "-o", "plugin")[0] == 0
    assert opweld.load("plugin").domain == "features"


def test_missing_tools_are_named(workshop, monkeypatch):
    (workshop / "only.cu").touch()
    with pytest.raises(opweld.Error, match="flags must be a list"):
        opweld.load(workshop, flags="-O0")
    monkeypatch.setenv("CUDACXX", "no-nvcc")
    with pytest.raises(opweld.Error, match="nvcc was not found"):
        opweld.load(workshop)
    monkeypatch.setenv("CXX", "no-compiler")
    with pytest.raises(opweld.Error, match="'no-compiler' was not found; set CXX"):
        opweld.load(workshop)


def test_without_nvcc_the_cpu_part_is_built(write_fill, workshop, monkeypatch, command):
    write_fill()
    (workshop / "kernel.cu").touch()
    monkeypatch.setenv("CUDACXX", "none")
    status, _, errors = command("build", workshop, "--flag=-O0")
    assert status == 0
    assert errors == f"opweld: warning: nvcc was not found, so {workshop} gets no CUDA kernels\n"


def binutils(*arguments):
    if shutil.which(arguments[0]) is None:
        pytest.skip("needs binutils")
    return subprocess.run(arguments, capture_output=True, text=True, check=True).stdout


def test_a_library_exports_only_its_entry_points_and_links_no_engine(features, row_mean):
    entry_points = set(re.findall(r"(\w+);", opweld.build.EXPORTS.read_text()))
    for library in (opweld.builtin(), features, row_mean):
        symbols = binutils("nm", "-D", "--defined-only", library.path)
        exported = {line.split()[-1] for line in symbols.splitlines()}
        assert {"opweld_library", "RegisterCustomOps"} <= exported <= entry_points
        dynamic = binutils("readelf", "-d", library.path)
        for needed in re.findall(r"NEEDED.*\[(.*)\]", dynamic):
            assert re.match(r"(lib(c|m|dl|rt|pthread|gcc_s|stdc\+\+)\.so|ld-linux)", needed)


def test_a_global_library_does_not_answer_for_another(features, row_mean):
    pytest.importorskip("onnxruntime")
    code = f"""
import ctypes, sys, onnxruntime
ctypes.CDLL(sys.argv[1], {ctypes.RTLD_GLOBAL})
import onnx.parser
options = onnxruntime.SessionOptions()
options.register_custom_ops_library(sys.argv[2])
model = onnx.parser.parse_model('''<ir_version: 8, opset_import: ["acme": 1, "": 17]>
    g (float[2] x) => (float[1] y) {{ y = acme.RowMean(x) }}''')
session = onnxruntime.InferenceSession(model.SerializeToString(), options)
print(session.run(None, {{"x": [1, 3]}})[0])
"""
    command = [sys.executable, "-c", code, features.path, row_mean.path]
    assert subprocess.check_output(command, text=True) == "[2.]\n"
