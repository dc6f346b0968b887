"""Each operator of tests/libraries/faulty has one fault, which the checker must name."""

import shlex

import pytest

from opweld.check import check
from opweld.cli import main

# operator: (what was tried, what went wrong)
ON_CPU = {
    "RunsAcrossRows": ("values", "values"),
    "IgnoresAttribute": ("attributes", "values"),
    "SumsInHalf": ("values", "precision"),
    "UsesTf32": ("values", "precision"),
    "PicksLastOfEquals": (None, "values"),
    "DropsTail": ("odd", "values"),
    "NeedsTwoTerms": ("ones", "values"),
    "AbortsWhenEmpty": ("empty", "crash"),
    "NeverReturns": ("long", "hang"),
    "Throws": ("odd", "error"),
    "AssumesAlignment": ("misaligned", "crash"),
    "IgnoresStrides": ("strided", "values"),
    "MisreadsChannelsLast": ("values", "values"),
    "DropsNan": ("nonfinite", "values"),
    "LeaksNan": ("nonfinite", "values"),
    "SplitsInfinity": ("nonfinite", "values"),
    "StoresWholeVectors": ("odd", "overrun"),
    "ScratchTooSmall": ("values", "workspace-overrun"),
    "ReadsPastInput": ("values", "overread"),
    "LoadsWholeVectors": ("page-end", "crash"),
    "SkipsLastRow": ("values", "unwritten"),
    "AddsToOutput": ("values", "unwritten"),
    "ForgetsCount": ("values", "unwritten"),
    "WorksInInput": ("values", "input-modified"),
    "TrustsWorkspace": ("workspace", "dirty-workspace"),
    "NeedsWarmProcess": ("reload", "values"),
    "PacksIntoGlobal": ("clone", "values"),
    "RemembersShape": ("resize", "values"),
    "SharesGlobal": ("threads", "values"),
    "VariesLastBit": ("repeat", "not-repeatable"),
    "FalselyIndependent": ("independence", "dependent-rows"),
    "BitsFollowBatch": ("independence", "dependent-rows"),
    "WearsOut": (None, "history"),
    "TakesNothing": (None, "no-case"),
    "IsNotWritten": (None, "no-oracle"),
}
ON_GPU = {
    "UsesDefaultStream": ("stream", "wrong-stream"),
    "ClearsOnDefaultStream": ("stream", "wrong-stream"),
    "WaitsForStream": ("graph", "not-capturable"),
    "AllocatesOnGpu": ("graph", "not-capturable"),
    "OverrunsOnGpu": ("odd", "overrun"),
    "LoadsWideOnGpu": ("misaligned", "crash"),
    "FaultsOnGpu": ("ones", "crash"),
    "HangsOnGpu": ("long", "hang"),
    "ExceedsGridLimit": ("long", "error"),
    "SharesDeviceGlobal": ("threads", "values"),
    "AddsAtomically": ("repeat", "not-repeatable"),
}
HANGS = ("NeverReturns", "HangsOnGpu")


@pytest.fixture(scope="module")
def faulty(test_library):
    return test_library("faulty")


def run(library, ops, device="cpu", **options):
    return check(library, ops=ops, engines="native", devices=device, draws=2, **options)


@pytest.fixture(scope="module")
def report(faulty):
    return run(faulty, [name for name in ON_CPU if name not in HANGS])


def failures_of(report, name):
    return [failure for failure in report.failures if failure.operator == name]


def expect_named(failures, probe, cause):
    assert failures, "the fault was missed"
    assert (failures[0].probe, failures[0].cause) == (probe or failures[0].probe, cause), failures


@pytest.mark.parametrize("name", [name for name in ON_CPU if name not in HANGS])
def test_a_fault_is_named_once(report, name):
    expect_named(failures_of(report, name), *ON_CPU[name])
    assert len(failures_of(report, name)) == 1


def test_the_run_goes_on_after_a_hang(faulty):
    report = run(faulty, "NeverReturns", timeout=0.5, probes=["long", "strided"])
    expect_named(report.failures, *ON_CPU["NeverReturns"])
    later = {r.kernel: r.status for r in report.results if r.probe == "strided"}
    assert later["never_returns"] == "passed"


@pytest.mark.gpu
@pytest.mark.parametrize("name", ON_GPU)
def test_a_gpu_fault_is_named(faulty, name):
    report = run(faulty, name, "cuda", timeout=2 if name in HANGS else 10)
    print(report)
    expect_named(report.failures, *ON_GPU[name])


def test_every_operator_is_accounted_for(faulty):
    names = {operator.schema.name for operator in faulty.ops}
    assert {name for name in names if not name.startswith("Right")} == {*ON_CPU, *ON_GPU}


def test_right_operators_pass(faulty, device):
    names = [op.schema.name for op in faulty.ops if op.schema.name.startswith("Right")]
    report = run(faulty, names, device)
    assert report.ok, report


def test_only_the_faulty_kernel_is_blamed(report):
    blamed = {failure.operator for failure in report.failures if failure.kernel == "reference"}
    assert blamed == {"FalselyIndependent", "ForgetsCount", "IsNotWritten"}


def test_the_run_goes_on_after_a_crash(report):
    own = [r for r in report.results if r.kernel == "aborts_when_empty"]
    assert {r.probe: r.status for r in own}["reload"] == "passed"


def test_another_engine_finds_a_crash_unless_the_native_one_has(faulty):
    options = {"ops": "AbortsWhenEmpty", "probes": "empty"}
    alone = check(faulty, engines="onnxruntime", **options)
    assert [(f.engine, f.cause) for f in alone.failures] == [("onnxruntime", "crash")]
    both = check(faulty, engines=["native", "onnxruntime"], **options)
    assert [failure.engine for failure in both.failures] == ["native"]
    assert "onnxruntime: it already fails in the native engine" in repr(both)


def test_a_crash_shows_its_signal_and_last_words(report):
    (failure,) = failures_of(report, "AbortsWhenEmpty")
    assert "SIGABRT" in failure.message
    assert failure.message.endswith("\n| rows must not be empty")


@pytest.mark.parametrize(
    ("name", "case"),
    [
        ("DropsTail", "...=[1] n=1"),
        ("RunsAcrossRows", "...=[2] n=1"),
        ("AbortsWhenEmpty", "...=[1] n=0"),
        ("WorksInInput", "...=[1] n=2"),
    ],
)
def test_a_failure_is_shrunk(report, name, case):
    assert failures_of(report, name)[0].case == case


@pytest.mark.parametrize(
    "name", ["IgnoresAttribute", "PacksIntoGlobal", "BitsFollowBatch", "MisreadsChannelsLast"]
)
def test_the_printed_command_repeats_the_failure(report, name, capsys):
    (failure,) = failures_of(report, name)
    assert main(shlex.split(failure.command)[1:]) == 1
    assert failure.message in capsys.readouterr().out


def test_a_kernel_that_no_case_fits_is_skipped(faulty):
    report = run(faulty, "RightRoughly", probes=["values"])
    statuses = {result.kernel: result.status for result in report.results}
    assert statuses == {"reference": "passed", "rounded": "passed", "unreached": "skipped"}
    assert "kernel unreached: it takes no drawn case" in repr(report)
    assert run(faulty, "RightRoughly", kernels="unreached", cases="n=7919").ok
