import numpy as np
import pytest
from function_cases import assert_same, draw, hc_pre_inputs

import opweld

jax = pytest.importorskip("jax")


def stacked(operator, inputs, axes):
    """What vmap must give: one call for each item."""
    size = next(x.shape[axis] for x, axis in zip(inputs, axes, strict=True) if axis is not None)
    items = [
        operator(*(x if a is None else x.take(i, a) for x, a in zip(inputs, axes, strict=True)))
        for i in range(size)
    ]
    return jax.tree.map(lambda *parts: np.stack(parts), *items)


@pytest.mark.parametrize(
    ("name", "inputs", "axes", "one_call"),
    [
        ("twice", [draw(3)], (0,), True),
        ("running_sum", [draw(2, 5, 3)], (2,), True),
        ("project", [draw(4, 2, 3), draw(3, 5), draw(5)], (1, None, None), True),
        ("project", [draw(4, 3), draw(3, 5), None], (0, None, None), True),
        ("project", [draw(2, 3), draw(4, 3, 5)], (None, 0), False),
        ("exceeds", [draw(4, 3), draw(4, 2, 1)], (0, 0), False),
        ("twice", [draw(2, *[1] * 7, 3)], (0,), False),
    ],
)
def test_vmap(ops, features, put, name, inputs, axes, one_call):
    function = jax.vmap(getattr(ops, name), axes)
    expected = stacked(features.operator(name), inputs, axes)
    assert_same(function(*jax.tree.map(put, inputs)), expected)
    text = jax.jit(function).lower(*inputs).as_text()
    assert text.count("custom_call @opweld") == 1
    assert ("stablehlo.while" not in text) == one_call


def test_nested_vmap_of_the_built_in_operator():
    inputs = hc_pre_inputs(2, 3)
    axes = (0, None, None, None)
    function = jax.jit(jax.vmap(jax.vmap(opweld.jax.ops.hc_pre, axes), axes))
    on_cpu = jax.device_put(inputs, jax.devices("cpu")[0])
    assert_same(function(*on_cpu), opweld.ops.hc_pre(*inputs))
    assert "stablehlo.while" not in function.lower(*on_cpu).as_text()


def test_scan(ops, put):
    last, _ = jax.lax.scan(lambda x, _: (ops.twice(x), None), put(draw(3)), length=4)
    assert_same(last, 16 * draw(3))


@pytest.mark.parametrize("derivative", [jax.grad, jax.jacfwd, lambda f: jax.jit(jax.grad(f))])
def test_derivatives_are_refused(ops, derivative):
    with pytest.raises(opweld.Error, match=r"Twice: .* no derivative; .*jax\.custom_vjp"):
        derivative(lambda x: ops.twice(x).sum())(draw(3))


def test_what_the_refusal_advises_works(ops):
    x = draw(3)
    assert_same(jax.grad(lambda x: (ops.twice(jax.lax.stop_gradient(x)) * x).sum())(x), 2 * x)
    twice = jax.custom_vjp(ops.twice)
    twice.defvjp(lambda x: (twice(x), None), lambda _, dy: (2 * dy,))
    assert_same(jax.grad(lambda x: twice(x).sum())(x), np.full_like(x, 2))
