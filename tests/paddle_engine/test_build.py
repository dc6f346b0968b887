import dataclasses
from pathlib import Path

import pytest
from function_cases import assert_same, draw

import opweld
from opweld.build import find_compiler, find_nvcc, run_tool

paddle = pytest.importorskip("paddle")
from opweld.paddle import _build  # noqa: E402

SOURCE = Path(__file__).with_name("static_source.cpp")


@pytest.fixture(scope="module")
def static_twice(features):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("OPWELD_TEST_LIBRARY", str(features.path))
        paddle.utils.cpp_extension.load_op_meta_info_and_register_op(str(_build.build(SOURCE)))
    return "static_twice"


def test_a_source_of_ones_own_shares_the_adapter(static_twice):
    assert_same(paddle._C_ops._run_custom_op(static_twice, paddle.to_tensor(draw(3))), 2 * draw(3))


def test_a_name_that_another_extension_has_is_refused(static_twice, test_library, monkeypatch):
    monkeypatch.setattr(opweld.paddle, "op_type", lambda _: static_twice)
    with pytest.raises(opweld.Error, match="already has a custom operator called static_twice"):
        opweld.paddle.register(test_library("addresses"))


@pytest.mark.slow
def test_the_cuda_path_compiles(monkeypatch):
    if (nvcc := find_nvcc()) is None:
        pytest.skip("needs CUDA's headers")
    monkeypatch.setattr(paddle, "is_compiled_with_cuda", lambda: True)
    flags = _build.compile_flags()
    assert "-DPADDLE_WITH_CUDA" in flags
    run_tool(
        [*find_compiler(), *flags, "-fsyntax-only", SOURCE], f"compiling with {nvcc}'s headers"
    )


def test_no_name_looks_like_a_gradient_or_in_place_operator(features):
    schema = dataclasses.replace(features.ops.twice.schema, domain="a.b", snake_name="x_gradient_")
    assert opweld.paddle.op_type(schema) == "a_b_x_Gradient__v1"
