import numpy as np
import pytest
from function_cases import GOOD, as_tuple, assert_same, check_awkward, draw, hc_pre_inputs

import opweld

paddle = pytest.importorskip("paddle")
from paddle.jit.sot import utils as sot  # noqa: E402
from paddle_engine.tensors import to_numpy, to_paddle  # noqa: E402

both_modes = pytest.mark.parametrize("full_graph", [True, False], ids=["ast", "sot"])


def to_static(function, full_graph=True, **options):
    return paddle.jit.to_static(function, full_graph=full_graph, backend=None, **options)


@pytest.mark.parametrize(("name", "inputs", "attributes"), GOOD)
def test_to_static(ops, features, name, inputs, attributes):
    operator = getattr(ops, name)

    def model(tensors):
        return operator(*tensors, **attributes)

    static = to_static(model)
    expected = features.operator(name)(*inputs, **attributes)
    assert_same(to_numpy(static(to_paddle(inputs))), expected)
    assert "custom_op.features_" in str(static.concrete_program.main_program)


def test_bytecode_translation_keeps_one_graph(ops, features):
    def model(x, repeats):
        y = ops.attributes(x + 1, repeats=repeats, offsets=[1, 2])
        return ops.running_sum(y * 2)[0] - 1

    static = to_static(model, full_graph=False)
    with sot.strict_mode_guard(True), sot.min_graph_size_guard(0):
        for n, repeats in [(3, 2), (4, 2), (5, 2), (5, 3), (5, 4), (5, 5)]:
            x = paddle.to_tensor(draw(n))
            assert_same(static(x, repeats), model(x, repeats).numpy())


def infer(function, *specs, **attributes):
    with paddle.pir_utils.IrGuard(), paddle.static.program_guard(paddle.static.Program()):
        inputs = [spec and paddle.static.data(f"x{i}", *spec) for i, spec in enumerate(specs)]
        return [(y.shape, y.dtype.name.lower()) for y in as_tuple(function(*inputs, **attributes))]


def test_shapes_and_types_are_inferred(ops):
    weights = [(w.shape, "float32") for w in hc_pre_inputs(1)[1:]]
    assert infer(opweld.paddle.ops.hc_pre, ([-1, 7, 4, 64], "bfloat16"), *weights) == [
        ([-1, 7, 64], "bfloat16"),
        ([-1, 7, 4], "float32"),
        ([-1, 7, 4, 4], "float32"),
    ]
    assert infer(ops.attributes, ([5], "float32"), repeats=3) == [([15], "float32")]
    assert infer(ops.attributes, ([-1], "float32"), repeats=3) == [([-1], "float32")]
    assert infer(ops.exceeds, ([-1, 1], "int32"), ([4], "int32")) == [([-1, 4], "bool")]
    assert infer(ops.running_sum, ([-1], "float32")) == [([-1], "float32"), ([], "int32")]
    assert infer(ops.positives, ([5], "int32")) == [([-1], "int32"), ([-1, 1], "int64")]


@pytest.mark.parametrize(
    ("specs", "message"),
    [
        ([([-1, 3], "float32"), ([4, 2], "float32")], "Project: .*expected 3, got 4"),
        ([([-1, 3], "int32"), ([3, 2], "int32")], "Project: .*'x'.*int32"),
        ([([-1, 3], "float32"), ([3], "float32")], "Project: .*'w'"),
        ([([-1, 3], "float32"), None], "Project: input 'w' must be .*, got NoneType"),
    ],
)
def test_a_bad_program_is_refused_as_it_is_built(ops, specs, message):
    with pytest.raises(ValueError, match=message):
        infer(ops.project, *specs)


def test_a_bad_node_from_elsewhere_is_refused_when_it_runs(ops):
    def model(x):
        return paddle._C_ops._run_custom_op("features_project_v1", x, x, None)

    with pytest.raises(ValueError, match=r"Project: .*expected 3, got 2"):
        to_static(model)(paddle.ones([2, 3]))


def test_an_eager_tensor_is_no_part_of_a_program(ops):
    x = paddle.ones([2])
    with pytest.raises(ValueError, match="Twice: input 'x' must be a dense value of the program"):
        infer(lambda: ops.twice(x))


def test_one_program_for_many_shapes(ops, features):
    def model(x):
        sums, _ = ops.running_sum(x)
        values, places = ops.positives(sums.flatten())
        return values * 2, places

    static = to_static(model, input_spec=[paddle.static.InputSpec([2, None])])
    for n in (8, 64, 1, 64):
        values, places = features.ops.positives(features.ops.running_sum(draw(2, n))[0].ravel())
        assert_same(static(paddle.to_tensor(draw(2, n))), (values * 2, places))


@both_modes
@pytest.mark.parametrize("has_bias", [True, False])
def test_parameters_run_forward_and_refuse_backward(ops, features, full_graph, has_bias):
    def model(x, w, bias):
        sums, positives = ops.running_sum(ops.project(x, w, bias))
        return sums + w.sum(), positives

    inputs = [draw(2, 3), draw(3, 4), draw(4) if has_bias else None]
    x, w, bias = to_paddle(inputs)
    w.stop_gradient = False
    y, _ = to_static(model, full_graph)(x, w, bias)
    expected = features.ops.running_sum(features.ops.project(*inputs))[0] + np.sum(inputs[1])
    assert_same(y, expected)
    # A backward program with an absent input is refused by Paddle before it starts.
    with pytest.raises(ValueError, match=r"RunningSum: .* has no derivative|bias@OPTIONAL@GRAD"):
        y.sum().backward()


@pytest.mark.parametrize("is_static", [False, True])
def test_awkward_names_and_defaults(test_library, is_static):
    operator = opweld.paddle.register(test_library("spelling")).awkward

    def awkward(*inputs, **attributes):
        def model(tensors):
            return operator(*tensors, **attributes)

        return (to_static(model) if is_static else model)(list(inputs))

    check_awkward(awkward, paddle.to_tensor([7.0]))
