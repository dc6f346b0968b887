"""Others' tests and operators. `pytest -s` shows how many cases ran, and which were left out."""

import collections
import functools
import importlib
import warnings

import numpy as np
import pytest

import opweld

TYPES = {variant.inputs[0] for variant in opweld.ops.elementwise.schema.variants}
ONNX = {
    "Add": "sum",
    "Mul": "prod",
    "Max": "max",
    "Min": "min",
    "Sub": "sub",
    "Div": "div",
    "Pow": "pow",
    "And": "and",
    "Or": "or",
    "Xor": "xor",
    "Equal": "equal",
    "Greater": "greater",
    "Less": "less",
}
# Paddle 3's comparisons ignore `axis`.
PADDLE = {
    "sum": "elementwise_add",
    "prod": "elementwise_mul",
    "max": "elementwise_max",
    "min": "elementwise_min",
    "sub": "elementwise_sub",
    "div": "elementwise_div",
    "pow": "elementwise_pow",
    "floor_div": "elementwise_floordiv",
}


@functools.cache
def onnx_cases():
    """Importing a module of the suite adds its cases; collecting all modules takes far longer."""
    suite = pytest.importorskip("onnx.backend.test.case.node")
    with warnings.catch_warnings(action="ignore"):
        for name in ONNX:
            importlib.import_module(
                f"{suite.__name__}.{name.lower()}" + "_" * (name in ("And", "Or"))
            )
    nodes = ((case, case.model.graph.node) for case in suite._NodeTestCases)
    return [(case, ONNX[n[0].op_type]) for case, n in nodes if len(n) == 1 and n[0].op_type in ONNX]


def why_not(inputs):
    types = {x.dtype.name for x in inputs}
    if len(inputs) != 2:
        return "not two inputs"
    if len(types) > 1:
        return "inputs of two types"
    return None if types <= TYPES else "a type that is not offered"


def test_onnx_node_tests(results):
    ran, left_out = collections.Counter(), collections.defaultdict(list)
    for case, op in onnx_cases():
        ((inputs, (wanted,)),) = case.data_sets
        if reason := why_not(inputs):
            left_out[reason].append(case.name)
            continue
        for result in results(op, *map(np.asarray, inputs)):
            np.testing.assert_allclose(result, wanted, 1e-6, err_msg=case.name, strict=True)
        ran[op] += 1
    print(f"\n{ran.total()} ONNX node tests ran")
    for reason, names in left_out.items():
        print(f"{len(names)} left out, {reason}: {' '.join(names)}")
    assert set(ran) == set(ONNX.values())


@pytest.mark.parametrize("op", PADDLE)
def test_paddles_axis(results, op):
    paddle = pytest.importorskip("paddle")
    theirs = getattr(paddle._legacy_C_ops, PADDLE[op])
    random = np.random.default_rng(0)
    placed = [
        ((2, 3, 4, 5), (2,), 0),
        ((2, 3, 4, 5), (3, 4), 1),
        ((2, 3, 4, 5), (4, 1), -1),
        ((2, 3, 4, 5), (3, 1), 1),
        ((3, 3, 3), (3,), 1),
        ((2, 1, 4), (3,), 1),
        ((2, 3, 4), (), -1),
    ]
    for higher, lower, axis in placed:
        for shapes in (higher, lower), (lower, higher):
            x, y = (np.asarray(random.integers(1, 6, shape), np.float32) for shape in shapes)
            wanted = theirs(paddle.to_tensor(x), paddle.to_tensor(y), "axis", axis).numpy()
            for result in results(op, x, y, axis=axis):
                np.testing.assert_allclose(result, wanted, 1e-6, err_msg=str(shapes), strict=True)
