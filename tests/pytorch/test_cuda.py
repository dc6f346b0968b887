"""Streams, CUDA graphs and the allocator."""

import pytest

import opweld

torch = pytest.importorskip("torch")

from pytorch.samples import Everything, assert_same, hc_pre_inputs  # noqa: E402

import opweld.torch  # noqa: E402

pytestmark = pytest.mark.gpu


def capture(function):
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, stream=torch.cuda.Stream()):
        return graph, function()


def test_the_kernel_runs_on_the_current_stream(ops):
    x = torch.tensor([1.0, 2.0], device="cuda")
    graph, y = capture(lambda: ops.twice(x))
    x.copy_(torch.tensor([3.0, 4.0]))
    graph.replay()
    assert y.tolist() == [6, 8]


def test_every_operator_can_be_captured(ops):
    model = Everything(ops, without=["counted"])
    inputs = model.inputs(9, "cuda")
    graph, outputs = capture(lambda: model(inputs))
    for _ in range(2):
        for own in inputs:
            own[0].neg_().add_(1)
        graph.replay()
        assert_same(outputs, model.expected(inputs))


@pytest.mark.parametrize(("tokens", "width"), [(3, 24), (1, 4096), (700, 4096)])
def test_hyper_connections_can_be_captured_on_their_first_call(tokens, width):
    x, *weights = hc_pre_inputs(tokens, width, device="cuda")
    norm, hc = torch.ones_like(x[0, 0]), torch.ops.opweld
    head = weights[0][:4], weights[1][:1], weights[2][:4]

    def layer():
        y, *coefficients = hc.hc_pre_norm(x, *weights, norm)
        streams, y, *coefficients = hc.hc_post_pre(y, x, *coefficients, *weights, norm)
        streams = hc.hc_post(y, streams, *coefficients)
        return hc.hc_pre(streams, *weights), hc.hc_head(streams, *head)

    graph, outputs = capture(layer)
    for _ in range(2):
        x.normal_()
        graph.replay()
        assert_same(outputs, layer())


def test_inductors_cuda_graphs(ops):
    compiled = torch.compile(lambda x: ops.nested(ops.twice(x)), mode="reduce-overhead")
    for step in range(4):
        x = torch.full((4, 6), float(step), device="cuda")
        assert_same(compiled(x), (2 * x).cumsum(-1).flip(-1))


def test_memory_comes_from_pytorch_and_goes_back(ops):
    x = torch.ones(1024, 1024, device="cuda")
    before = torch.cuda.memory_allocated()
    torch.cuda.reset_peak_memory_stats()
    ops.running_sum(x)
    assert torch.cuda.max_memory_allocated() >= before + 2 * x.nbytes  # output and workspace
    assert torch.cuda.memory_allocated() == before


def test_mixed_devices_are_refused(ops):
    with pytest.raises(opweld.Error, match="input 'w' must be on cuda:0 like x, got cpu"):
        ops.project(torch.ones(2, 3, device="cuda"), torch.ones(3, 2))
