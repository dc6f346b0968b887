"""opcheck, torch.compile, torch.export and autograd."""

import io

import pytest

torch = pytest.importorskip("torch")

from pytorch.samples import SAMPLES, Everything, assert_same, hc_pre_inputs, numbers  # noqa: E402

import opweld.torch  # noqa: E402, F401

NO_DERIVATIVE = "derivative for features::project is not implemented"
BACKENDS = ["aot_eager", pytest.param("inductor", marks=pytest.mark.slow)]


@pytest.fixture(autouse=True)
def fresh_compiler():
    torch.compiler.reset()


@pytest.mark.parametrize("key", SAMPLES)
def test_opcheck(ops, device, key):
    sample = SAMPLES[key]
    operator = getattr(ops, sample.name).default
    outcomes = torch.library.opcheck(operator, sample.inputs(device=device), sample.attributes)
    assert set(outcomes.values()) == {"SUCCESS"}


def test_opcheck_of_hc_pre(device):
    outcomes = torch.library.opcheck(torch.ops.opweld.hc_pre, hc_pre_inputs(device=device))
    assert set(outcomes.values()) == {"SUCCESS"}


@pytest.mark.parametrize("backend", BACKENDS)
def test_one_compiled_graph_serves_every_size(ops, device, backend):
    model = Everything(ops)
    compiled = torch.compile(model, fullgraph=True, dynamic=True, backend=backend)
    with torch._dynamo.config.patch(error_on_recompile=True):
        for size in (5, 9, 12):
            inputs = model.inputs(size, device)
            assert_same(compiled(inputs), model.expected(inputs))


def test_inductor_with_attributes_that_vary(device):
    def step(x, weights, iterations, eps):
        return torch.ops.opweld.hc_pre(x, *weights, hc_sinkhorn_iters=iterations, hc_eps=eps)

    compiled = torch.compile(step, fullgraph=True, dynamic=True)
    for tokens, iterations, eps in [(5, 2, 1e-3), (7, 2, 1e-3), (7, 3, 1e-2)]:
        x, *weights = hc_pre_inputs(tokens, device=device)
        assert_same(compiled(x, weights, iterations, eps), step(x, weights, iterations, eps))


def test_a_counted_output_feeds_other_operators(ops):
    def chain(x):
        values, places = ops.positives(x)
        return ops.exceeds(ops.pick(x, places[:, 0], steps=[1]), values), ops.exceeds(values, x[:1])

    compiled = torch.compile(chain, fullgraph=True, dynamic=True, backend="aot_eager")
    for x in (torch.tensor([1.0, -2, 3, 4]), torch.tensor([-1.0, -2, 3])):
        assert_same(compiled(x), chain(x))


def test_the_older_tracers(ops):
    def call(x):
        return torch.ops.features.attributes(x, repeats=2)

    x = numbers(3)
    for traced in (torch.fx.symbolic_trace(call), torch.jit.script(call), torch.jit.trace(call, x)):
        assert_same(traced(-x), -x.repeat(2))


def test_tracing_refuses_with_our_message(ops):
    compiled = torch.compile(
        lambda x, w: ops.project(x, w) + 1, fullgraph=True, backend="aot_eager"
    )
    with pytest.raises(RuntimeError, match=r"Project: .*expected 3, got 4"):
        compiled(numbers(2, 3), numbers(4, 2))


@pytest.mark.parametrize("strict", [False, True])
def test_export_save_and_load(ops, strict):
    model = Everything(ops)
    program = torch.export.export(
        model, (model.inputs(5),), dynamic_shapes=model.dynamic_shapes(), strict=strict
    )
    file = io.BytesIO()
    torch.export.save(program, file)
    inputs = model.inputs(11)
    assert_same(torch.export.load(file).module()(inputs), model.expected(inputs))


@pytest.mark.parametrize("backend", [None, *BACKENDS])
def test_forward_runs_and_backward_refuses(ops, device, backend):
    def layer(x, w):
        return ops.project(x, w) + w.sum()  # w has a gradient by another path

    x, w = SAMPLES["no_bias"].inputs(device=device)
    w.requires_grad_()
    run = torch.compile(layer, fullgraph=True, dynamic=True, backend=backend) if backend else layer
    y = run(x, w)
    assert_same(y, x @ w + w.sum())
    with pytest.raises(RuntimeError, match=NO_DERIVATIVE):
        y.sum().backward()
    with torch.no_grad():
        assert not run(x, w).requires_grad


@pytest.mark.parametrize("backend", [None, "aot_eager"])
def test_layers_after_a_frozen_operator_train(ops, backend):
    def layer(x, w):
        return (ops.twice(x) * w).sum()

    x, w = numbers(3), numbers(3).requires_grad_()
    (torch.compile(layer, backend=backend) if backend else layer)(x, w).backward()
    assert_same(w.grad, 2 * x)


def test_other_ways_to_differentiate_refuse_too(ops):
    x, w = SAMPLES["no_bias"].inputs()
    with pytest.raises(RuntimeError, match=NO_DERIVATIVE):
        torch.func.grad(lambda w: ops.project(x, w).sum())(w)
    with pytest.raises(NotImplementedError, match="forward AD with features::project"):
        torch.func.jvp(lambda w: ops.project(x, w), (w,), (w,))
