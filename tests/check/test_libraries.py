"""The project's own operators pass their checks. tests/examples has the examples'."""

import pytest

import opweld
from opweld.check import check, engines


def expect_passed(report, device):
    assert report.ok, report
    ran = {result.operator for result in report.results if result.passed}
    assert ran == set(report.schemas), f"some operator never ran on {device}:\n{report}"


def test_every_feature_in_every_engine(features, device):
    expect_passed(check(features, devices=device, draws=4), device)


@pytest.mark.parametrize("name", [operator.schema.name for operator in opweld.ops])
def test_a_built_in_operator(name, device):
    expect_passed(check(ops=name, devices=device, engines="native", draws=6), device)


@pytest.mark.slow
def test_the_built_in_operators_in_every_engine(device):
    others = [name for name in engines.names() if name != "native"]
    expect_passed(check(devices=device, engines=others), device)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(1, 9))
def test_no_seed_fails_a_right_operator(features, test_library, seed):
    faulty = test_library("faulty")
    right = [op.schema.name for op in faulty.ops if op.schema.name.startswith("Right")]
    for library, ops in ((features, ()), (faulty, right)):
        report = check(library, ops=ops, engines="native", seed=seed, draws=100)
        assert report.ok, report
