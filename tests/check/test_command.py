"""`opweld check` as its users see it."""

import functools
import json
import subprocess
import sys
from xml.etree import ElementTree

import pytest

from opweld.check import check

QUICK = ["--engine", "native", "--probe", "values", "--probe", "odd"]


@pytest.fixture
def command(command):
    return functools.partial(command, "check")


@pytest.fixture
def functions(tmp_path, monkeypatch):
    (tmp_path / "mine.py").write_text(
        "def twice(x): return 2 * x\n"
        "def thrice(x): return 3 * x\n"
        "def broken(x): return x.missing\n"
        "def attributes(x, repeats, scale): return scale * __import__('numpy').tile(x, repeats)\n"
    )
    monkeypatch.chdir(tmp_path)


def test_a_pass_ends_with_the_table(command, features):
    status, out, progress = command(features.path, "--op", "pick", "--device", "cpu", *QUICK)
    assert status == 0
    header, row, _, verdict = out.splitlines()
    assert header.split() == ["operator", "device", "native"]
    assert row.split()[:2] + row.split()[3:] == ["Pick", "cpu", "passed"]
    assert verdict.startswith("OK: ")
    assert progress.startswith("[1/1] Pick in native")


def test_json_and_junit_tell_failed_from_skipped(command, test_library, tmp_path):
    path, xml = test_library("faulty").path, tmp_path / "out" / "check.xml"
    chosen = ["--op", "DropsTail", "--op", "RightRoughly"]
    status, out, _ = command(path, *chosen, *QUICK, "--junit", xml, "--json")
    report = json.loads(out)
    assert (status, report["ok"]) == (1, False)
    assert [(f["kernel"], f["cause"]) for f in report["failures"]] == [("drops_tail", "values")]
    statuses = {(r["kernel"], r["probe"]): r["status"] for r in report["results"]}
    assert statuses["drops_tail", "values"] == "passed"
    assert statuses["drops_tail", "odd"] == "failed"
    assert statuses["unreached", ""] == "skipped"

    root = ElementTree.parse(xml).getroot()
    (failed,) = root.findall(".//testcase[failure]")
    assert failed.attrib == {"classname": "DropsTail.native.cpu.drops_tail", "name": "odd"}
    assert report["failures"][0]["command"] in failed.find("failure").text
    assert "no drawn case" in root.find(".//skipped").get("message")


def test_a_missing_engine_is_skipped_and_nothing_checked_is_no_pass(
    features, tmp_path, monkeypatch
):
    (tmp_path / "onnx.py").write_text("raise ModuleNotFoundError(name='onnx')")
    monkeypatch.syspath_prepend(tmp_path)
    report = check(features, ops="Twice", engines="onnxruntime")
    assert {(r.status, r.reason) for r in report.results} == {("skipped", "onnx is not installed")}
    assert not report.ok
    assert repr(report).endswith("Nothing could be checked")


def test_a_device_without_kernels_says_so(test_library):
    report = check(test_library("faulty"), ops="RightGelu", engines="native", devices="cuda")
    assert [r.reason for r in report.results] == ["it has no CUDA kernel"]
    assert not report.ok


def test_a_function_is_the_oracle_of_its_namesake(command, features, functions):
    status, out, _ = command(
        features.path, "--against", "mine:twice", "--case", "x:float16", *QUICK
    )
    assert status == 0, out
    assert "Twice" in out
    assert "Pick" not in out


def test_a_function_that_disagrees_fails_the_reference_too(features, functions):
    options = {"engines": "native", "devices": "cpu", "cases": "x:float32", "probes": "values"}
    report = check(features, ops="Twice", against="mine.py:thrice", **options)
    assert {failure.kernel for failure in report.failures} == {"reference", "threaded"}
    assert all("--against mine.py:thrice" in failure.command for failure in report.failures)


def test_only_the_attributes_that_a_function_takes_are_drawn(features, functions):
    options = {"engines": "native", "devices": "cpu", "probes": ["attributes", "random"]}
    report = check(features, ops="Attributes", against="mine:attributes", **options)
    assert report.ok, report
    assert not any(result.skipped for result in report.results)


def test_a_function_that_raises_passes_nothing(command, features, functions):
    status, out, _ = command(features.path, "--op", "Twice", "--against", "mine:broken", *QUICK)
    assert status == 1
    assert "mine:broken raised AttributeError" in out


def test_a_pytorch_function_gets_tensors(row_mean, tmp_path):
    pytest.importorskip("torch")
    source = tmp_path / "theirs.py"
    source.write_text(
        "import torch\ndef f(x, scale): return torch.mean(x, dim=-1, keepdim=True) * scale\n"
    )
    report = check(row_mean, against=f"{source}:f", engines="native", devices="cpu", draws=0)
    assert report.ok, report
    assert not any(result.skipped for result in report.results)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--op", "Nope"], "no operator 'Nope'"),
        (["--engine", "caffe"], "no engine 'caffe'; there are native, torch"),
        (["--probe", "luck"], "no probe 'luck'"),
        (["--kernel", "fast"], "no kernel 'fast'"),
        (["--kernel", "threaded", "--engine", "torch"], "only the native engine"),
        (["--seed", "-1"], "seed must be from 0"),
        (["--timeout", "nan"], "timeout must be from"),
        (["--against", "mine:thrice"], "choose one of"),
        (["--op", "Twice", "--engine", "native", "--against", "mine:nope"], "no function 'nope'"),
        (["--op", "Twice", "--engine", "native", "--case", "q=1"], "no size or attribute 'q'"),
        (["--json", "mine.py"], "expected a file for the results"),
    ],
)
def test_bad_input_exits_with_2(command, features, functions, words, message):
    status, _, error = command(features.path, *words)
    assert status == 2
    assert message in error


def test_a_script_needs_no_main_guard(features):
    code = (
        "import opweld.check, sys\n"
        "print(opweld.check.check(sys.argv[1], ops='Pick', engines='native', probes='empty').ok)"
    )
    done = subprocess.run(
        [sys.executable, "-c", code, features.path], capture_output=True, check=True
    )
    assert done.stdout == b"True\n"
