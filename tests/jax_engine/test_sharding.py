import re

import numpy as np
import pytest
from function_cases import assert_same, draw, hc_pre_inputs

import opweld

jax = pytest.importorskip("jax")
# This runs while tests are collected, before any of them has started a backend.
jax.config.update("jax_num_cpu_devices", 4)
P, AxisType = jax.sharding.PartitionSpec, jax.sharding.AxisType

COLLECTIVE = re.compile("all-gather|all-reduce|all-to-all|collective-|reduce-scatter")


def mesh_of(*kinds):
    devices = np.reshape(jax.devices("cpu")[: 2 ** len(kinds)], [2] * len(kinds))
    return jax.sharding.Mesh(devices, ("a", "b")[: len(kinds)], axis_types=kinds)


@pytest.fixture(params=[AxisType.Auto, AxisType.Explicit], ids=str)
def mesh(request):
    return mesh_of(request.param)


def run(function, mesh, inputs, *specs):
    """Returns the outputs and the compiled program. Inputs with no spec are replicated."""
    specs = [*specs, *[P()] * (len(inputs) - len(specs))]
    placed = jax.device_put(list(inputs), [jax.NamedSharding(mesh, spec) for spec in specs])
    compiled = jax.jit(function).lower(*placed).compile()
    return compiled(*placed), compiled.as_text()


@pytest.mark.parametrize(("spec", "part"), [(P("a"), (2, 6)), (P(None, "a"), (4, 3))])
def test_sharded_tokens_are_never_gathered(mesh, spec, part):
    inputs = hc_pre_inputs(4, 6)
    outputs, text = run(opweld.jax.ops.hc_pre, mesh, inputs, spec)
    assert not COLLECTIVE.search(text)
    assert {shard.data.shape[:2] for y in outputs for shard in y.addressable_shards} == {part}
    for got, expected in zip(outputs, opweld.ops.hc_pre(*inputs), strict=True):
        np.testing.assert_allclose(got, expected, rtol=0, atol=2e-5)


def test_workspace_and_vmap_stay_local(ops, features, mesh):
    x = draw(4, 3, 5)
    outputs, text = run(lambda x: jax.vmap(ops.running_sum)(x + 1), mesh, [x], P("a"))
    assert not COLLECTIVE.search(text)
    assert_same(outputs, features.ops.running_sum(x + 1))


def test_eager_calls_under_a_current_mesh(ops, features, mesh):
    with jax.set_mesh(mesh):
        y = ops.project(jax.device_put(draw(4, 3), P("a")), draw(3, 2))
    assert y.addressable_shards[0].data.shape == (2, 2)
    assert_same(y, features.ops.project(draw(4, 3), draw(3, 2)))


@pytest.mark.parametrize(
    ("name", "inputs", "specs"),
    [
        ("running_sum", [draw(4, 6)], [P(None, "a")]),
        ("project", [draw(4, 6), draw(6, 2)], [P("a"), P("a")]),
        ("nested", [draw(4, 6)], [P("a")]),
    ],
)
def test_other_dimensions_are_gathered(ops, features, mesh, name, inputs, specs):
    outputs, text = run(getattr(ops, name), mesh, inputs, *specs)
    assert COLLECTIVE.search(text)
    assert_same(outputs, features.operator(name)(*inputs))


def test_inside_shard_map(ops, features, mesh):
    inputs = [draw(4, 3), draw(3, 2)]
    function = jax.shard_map(ops.project, mesh=mesh, in_specs=(P(), P(None, "a")), out_specs=P("a"))
    y, text = run(function, mesh, inputs, P(), P(None, "a"))
    assert not COLLECTIVE.search(text)
    assert_same(y, features.ops.project(*inputs).T.reshape(8, 1))
    with pytest.raises(ValueError, match="replicat"):  # JAX still knows that the result varies
        run(
            jax.shard_map(ops.twice, mesh=mesh, in_specs=P("a"), out_specs=P()),
            mesh,
            [draw(4)],
            P("a"),
        )


@pytest.mark.parametrize("first", [AxisType.Auto, AxisType.Explicit], ids=str)
def test_two_mesh_axes(ops, features, first):
    x = draw(4, 6, 5)
    outputs, text = run(ops.running_sum, mesh_of(first, AxisType.Auto), [x], P("a", "b"))
    assert not COLLECTIVE.search(text)
    assert_same(outputs, features.ops.running_sum(x))


def test_shard_map_over_one_of_two_axes(ops, features):
    x = draw(4, 6, 5)
    mesh = mesh_of(AxisType.Auto, AxisType.Auto)
    function = jax.shard_map(
        ops.running_sum, mesh=mesh, in_specs=P("a"), out_specs=P("a"), axis_names={"a"}
    )
    assert_same(run(function, mesh, [x], P("a", "b"))[0], features.ops.running_sum(x))


def test_a_constraint_on_the_result_splits_the_call(ops):
    split = jax.NamedSharding(mesh_of(AxisType.Auto), P("a"))
    function = jax.jit(lambda x: jax.lax.with_sharding_constraint(ops.twice(x), split))
    assert "f32[2,3]{1,0} custom-call" in function.lower(draw(4, 3)).compile().as_text()
    assert_same(function(draw(4, 3)), 2 * draw(4, 3))
