"""Every feature of a definition, from createPlugin to enqueue, in opweld's host."""

import dataclasses
import itertools
import pickle
import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from trt.harness import assert_same, define, deploy, execute, like, needs_cuda_kernels, ramp, run

import opweld
from opweld.tensorrt.fields import BYTES, Field, field
from opweld.tensorrt.host import CHANNELS_LAST, VECTORIZED, Creator, Refusal, Tensor


@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16", "int8", "int32", "int64"])
def test_every_type(features, device, safety, dtype):
    for x in ramp(3, 5, dtype=dtype), np.array(3, dtype), ramp(0, 4, dtype=dtype):
        assert_same(run(features.ops.twice, x, device=device, safety=safety), [x + x])


@pytest.mark.parametrize(
    "attributes",
    [
        {},
        {"scale": 0.5},
        {"reverse": True},
        {"mode": "square"},
        {"label": "né"},
        {"label": ""},
        {"offsets": [1, 2]},
        {"offsets": []},
        {"gains": [2.0, -0.5]},
    ],
    ids=str,
)
def test_every_kind_of_attribute_survives_saving(features, device, safety, attributes):
    operator, x = features.ops.attributes, ramp(4)
    results = run(operator, x, device=device, safety=safety, repeats=2, **attributes)
    assert_same(results, operator(x, repeats=2, **attributes))


@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_a_weight_is_an_input_or_a_field(features, device, safety, dtype):
    x, w, bias = ramp(2, 3, dtype=dtype), ramp(3, 4, dtype=dtype), ramp(4, dtype=dtype)
    project, where = features.ops.project, {"device": device, "safety": safety}
    assert_same(run(project, x, w, **where), x @ w)
    assert_same(run(project, x, w, bias, **where), x @ w + bias)
    assert_same(run(project, x, w=w, **where), x @ w)
    assert_same(run(project, x, bias, w=w, **where), x @ w + bias)


def test_optional_inputs_are_never_guessed(plugins, device, safety):
    x, other = ramp(5), ramp(5) + 3
    affine, where = plugins.ops.affine, {"device": device, "safety": safety}
    assert_same(run(affine, x, **where), x)
    assert_same(run(affine, x, other, x, **where), x * other + x)
    assert_same(run(affine, x, other, omitted_inputs="shift", **where), x * other)
    assert_same(run(affine, x, other, omitted_inputs="gain", **where), x + other)
    with pytest.raises(Refusal, match="got 2; name the others in the field 'omitted_inputs'"):
        run(affine, x, other, **where)


def test_two_type_parameters_and_a_callee(features, device, safety):
    x, index = ramp(6), np.array([5, 0, 2, 3, 1])
    assert_same(
        run(features.ops.pick, x, index, steps=[2], device=device, safety=safety), x[index[::2]]
    )
    rows = ramp(3, 4)
    assert_same(
        run(features.ops.nested, rows, device=device, safety=safety), rows.cumsum(-1)[:, ::-1]
    )


def test_a_size_that_depends_on_the_data(features, device):
    context, engine = deploy(features.ops.positives, [Tensor("float32", (9,), low=(0,))], device)
    assert [engine.size_tensor(i) for i in range(3)] == [2, 2, None]
    for x in ramp(9), -abs(ramp(4)), ramp(0):
        expected = [x[x > 0], np.argwhere(x > 0), np.array((x > 0).sum())]
        assert_same(execute(context, engine, [x], device), expected)


def test_the_expressions_agree_with_the_shape_rule(plugins, device):
    ranges = [Tensor("float32", (5,), low=(1,))] * 2
    context, engine = deploy(plugins.ops.ramp, ranges, device)
    assert len({step.opcode for step in engine.expressions.steps}) == 9 + 2
    for n, m in (0, 1), (1, 0), (0, 0), (1, 1), (1, 5), (5, 1), (4, 4):
        expected = plugins.ops.ramp(ramp(n), ramp(m))
        assert engine.outputs([(n,), (m,)])[0].shape == expected.shape
        for fixed in [ranges[0], *like(ramp(m))], [*like(ramp(n)), ranges[1]]:
            partly = define(plugins.ops.ramp).infer(fixed)
            assert partly.outputs([(n,), (m,)])[0].shape == expected.shape
        if n and m:
            assert_same(execute(context, engine, [ramp(n), ramp(m)], device), expected)


def test_the_combinations_are_the_variants(features, safety):
    plugin = define(features.ops.pick, safety=safety)
    types = ["float32", "float16", "bfloat16", "int8", "int32", "int64", "uint8", "bool"]
    supported = {
        (x, index, y)
        for x, index, y in itertools.product(types, repeat=3)
        if plugin.supports([Tensor(x, (4,)), Tensor(index, (2,))], [Tensor(y, (2,))])
    }
    assert supported == {(*v.inputs, *v.outputs) for v in features.ops.pick.schema.variants}


def test_a_constant_fixes_the_type(features, safety):
    plugin = define(features.ops.project, safety=safety, w=ramp(3, 4, dtype="float16"))
    for dtype in "float16", "float32":
        assert plugin.supports([Tensor(dtype, (2, 3))], [Tensor(dtype, (2, 4))]) == (
            dtype == "float16"
        )


@pytest.mark.parametrize("layout", [VECTORIZED, CHANNELS_LAST])
@pytest.mark.parametrize("low", [(2, 3, 4), (1, 3, 4)])
def test_only_the_linear_format_is_taken(features, safety, layout, low):
    plugin = define(features.ops.twice, safety=safety)
    linear, other = Tensor("float32", (2, 3, 4), low), Tensor("float32", (2, 3, 4), low, layout)
    assert plugin.supports([linear], [linear])
    assert not plugin.supports([other], [linear])
    assert not plugin.supports([linear], [other])
    with pytest.raises(Refusal, match="Twice: 'x' must be in the linear format"):
        plugin.configure([other], [linear])


def test_a_floating_tensor_is_never_taken_quantized(features):
    def offered(declared, dtype):
        plugin = define(features.ops.twice)
        plugin.infer([Tensor(declared, (2,))])
        return plugin.clone().supports([Tensor(dtype, (2,))], [Tensor(dtype, (2,))])

    assert offered("float32", "float16")
    assert offered("int8", "int8")
    assert not offered("float32", "int8")


def test_the_timing_cache_tells_attributes_and_weights_apart(features):
    def identify(operator, **keywords):
        return define(operator, **keywords).timing_cache_id()

    attributes, project = features.ops.attributes, features.ops.project
    assert identify(attributes, repeats=1) == identify(attributes, repeats=1, scale=1.0)
    assert identify(attributes, repeats=1) != identify(attributes, repeats=2)
    assert identify(project, w=ramp(2, 2)) != identify(project, w=-ramp(2, 2))


def test_creators_declare_every_field(features, plugins, safety):
    def declared(operator):
        return Creator.of(operator, safety=safety).field_names()

    operator = features.ops.attributes
    assert declared(operator) == [attribute.name for attribute in operator.schema.attributes]
    assert declared(features.ops.project) == ["w", "w_shape"]
    assert declared(plugins.ops.affine) == ["omitted_inputs"]


def test_the_file_saves_what_the_copy_in_the_host_loads(features, safety):
    needs_cuda_kernels(features)
    operator, x = features.ops.running_sum, ramp(2, 5)
    engine = define(operator, "cuda", safety).build(like(x))
    context = Creator.of(operator, device="cpu", safety=safety).load(engine).attach()
    assert_same(execute(context, engine, [x], "cpu"), operator(x))


def test_the_saved_fields_of_format_1_always_load(features, safety, pytestconfig):
    """Engine files hold them. The words: the format, no omitted input, x's rank, a checksum."""
    state = (pytestconfig.rootpath / "tests/cpp/fixtures/project.opwd").read_bytes()
    saved = (
        Field("opweld_state", BYTES, np.frombuffer(state, np.uint8)),
        field("opweld_inputs", np.int32([1, 0, 2, 231360402])),
    )
    x = np.float32([[1, 2]])
    engine = define(features.ops.project, safety=safety, w=ramp(2, 3)).build(like(x))
    creator = Creator.of(features.ops.project, device="cpu", safety=safety)
    context = creator.load(dataclasses.replace(engine, saved=saved)).attach()
    assert_same(execute(context, engine, [x], "cpu"), np.float32([[9, 12, 15]]))


def test_contexts_run_on_their_own_threads(features, device, safety):
    operator = features.ops.running_sum
    first, engine = deploy(operator, [Tensor("float32", (4, 9), low=(1, 1))], device, safety)

    def work(width):
        context = first.attach()
        for rows in [1, 4, 2] * 5:
            x = ramp(rows, width)
            assert_same(execute(context, engine, [x], device), operator(x))

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, [1, 3, 8, 9]))


def test_a_built_in_operator(device, safety):
    random = np.random.default_rng(0)
    x = random.standard_normal((3, 4, 64), np.float32)
    weights = [random.uniform(-0.02, 0.02, s).astype("float32") for s in [(24, 256), 3, 24]]
    results = run(opweld.ops.hc_pre, x, *weights, device=device, safety=safety, hc_sinkhorn_iters=5)
    for result, expected in zip(
        results, opweld.ops.hc_pre(x, *weights, hc_sinkhorn_iters=5), strict=True
    ):
        np.testing.assert_allclose(result, expected, atol=2e-5)


def test_a_library_built_outside_the_tree(row_mean, device, safety):
    x = ramp(3, 8)
    results = run(row_mean.ops.row_mean, x, device=device, safety=safety, scale=2.0)
    assert_same(results, x.mean(-1, keepdims=True) * 2)


# The rest are faults that other plugins have had.


def test_an_engine_loads_in_a_new_process(features, device, safety, new_process, tmp_path):
    engine = define(features.ops.running_sum, device, safety).build(like(ramp(2, 3)))
    assert engine.identity == ("RunningSumNd", "2", "features")
    (tmp_path / "engine").write_bytes(pickle.dumps(engine))
    code = """
        import pathlib, pickle, sys
        from trt.harness import Creator, execute, ramp
        file, library, device, safety = sys.argv[1:]
        engine = pickle.loads(pathlib.Path(file).read_bytes())
        creator = Creator(library, engine.identity, device=device, safety=safety == "True")
        context = creator.load(engine).clone().attach()
        print(execute(context, engine, [ramp(2, 3)], device)[0].tolist())
    """
    done = new_process(code, tmp_path / "engine", features.path, device, safety)
    assert done.stdout.strip() == str(ramp(2, 3).cumsum(-1)[:, ::-1].tolist())


@pytest.mark.parametrize(
    "wrong",
    [("RunningSumNd", "1", "features"), ("RunningSumNd", "2", ""), ("RunningSum", "2", "features")],
)
def test_a_wrong_request_is_named(features, safety, wrong):
    with pytest.raises(
        Refusal, match="no plugin '{}' of version '{}' in namespace '{}'".format(*wrong)
    ):
        Creator(features.path, wrong, safety=safety)


def test_clones_and_loaded_copies_keep_the_state(plugins, device, safety):
    arrays = [np.arange(6, dtype="float32").reshape(2, 3), np.array([10, 20], "float32")]
    original = define(plugins.ops.subtract_along, device, safety, axis=0)
    untouched = original.clone()
    engine = original.build(like(*arrays))
    assert engine.identity == ("SubtractAlong", "1", "")
    # A safety plugin runs only once it has been configured.
    for plugin in [original, untouched] if safety else [original]:
        plugin.configure(engine.inputs, engine.outputs([(2, 3), (2,)]))
    for plugin in original, untouched, original.clone(), original.creator.load(engine):
        assert execute(plugin, engine, arrays, device)[0].tolist() == [
            [-10, -9, -8],
            [-17, -16, -15],
        ]


def test_the_workspace_covers_the_whole_profile(features, device, safety):
    operator = features.ops.running_sum
    context, engine = deploy(operator, [Tensor("float32", (16, 64), low=(16, 1))], device, safety)
    for width in 8, 64, 1, 64:
        x = ramp(16, width)
        assert_same(execute(context, engine, [x], device), operator(x))

    plugin = define(operator, safety=safety)
    sizes = [
        plugin.configure(*[like(ramp(16, width)), engine.outputs([(16, width)])])
        for width in (64, 8, 64)
    ]
    assert sizes[0] == sizes[2] == engine.workspace_bytes > sizes[1]


def test_the_workspace_covers_a_smaller_shape_that_needs_more(plugins, safety):
    operator = plugins.ops.ramp
    inputs = [Tensor("float32", (7,), low=None if safety else (2,)), Tensor("float32", (1,))]
    plugin = define(operator, safety=safety)
    asked = plugin.configure(inputs, plugin.infer(inputs).outputs([(7,), (1,)]))
    for n in range(2, 8):
        plan = operator.bind().plan([("float32", (n,), None), ("float32", (1,), None)])
        assert asked >= plan.workspace_bytes >= (8 - n) * 4096


def test_libraries_share_a_process(features, plugins, device, tmp_path):
    copy = opweld.load(shutil.copy(features.path, tmp_path))
    x = ramp(4)
    expected = {copy.ops.twice: x + x, plugins.ops.affine: x, features.ops.twice: x + x}
    for order in itertools.permutations(expected):
        deployed = [deploy(operator, like(x), device) for operator in order]
        for operator, pair in zip(order, deployed, strict=True):
            assert_same(execute(*pair, [x], device), expected[operator])


def test_bool_tensors_come_out_and_go_in(device, safety):
    x, y = ramp(2, 3), ramp(3)
    (greater,) = run(opweld.ops.compare, x, y, device=device, safety=safety, op="greater")
    assert_same([greater], x > y)
    either = run(opweld.ops.elementwise, greater, y < 0, device=device, safety=safety, op="xor")
    assert_same(either, (x > y) ^ (y < 0))
