"""The CUDA kernels under what a server does to them."""

import compute_sanitizer
import pytest

import opweld

torch = pytest.importorskip("torch")
import hc_formulas  # noqa: E402

pytestmark = pytest.mark.gpu

# Both tuned kernels, with ranks of several widths, and then two rounds of the general one.
SIZES = [(20, 4096), (170, 4096), (20, 7168), (1100, 4096), (900, 5120), (700, 7168), (1250, 4100)]
NAMES = ["hc_pre_norm", "hc_head", "hc_post", "hc_post_pre_delayed"]


def prepare(name, tokens, d):
    torch.manual_seed(0)
    operator = opweld.builtin().operator(name)
    inputs = list(hc_formulas.random_inputs(operator, tokens, d, device="cuda").values())

    def call():
        results = operator(*inputs)
        return results if isinstance(results, tuple) else (results,)

    return inputs, call


def count_differences(call, expected, launches):
    """Several launches at a time follow each other directly, so that they overlap."""
    differences = torch.zeros((), dtype=torch.int64, device="cuda")
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        for results in [call() for _ in range(10)]:
            for got, want in zip(results, expected, strict=True):
                differences += (got != want).any()
                got.fill_(float("nan"))
    for _ in range(launches // 10):
        graph.replay()
    return differences.item()


@pytest.mark.parametrize(("tokens", "d"), SIZES)
@pytest.mark.parametrize("name", NAMES)
def test_ten_thousand_launches_give_the_same_bits(name, tokens, d):
    _, call = prepare(name, tokens, d)
    assert count_differences(call, call(), 10_000) == 0


@pytest.mark.parametrize(("tokens", "d"), SIZES)
@pytest.mark.parametrize("name", NAMES)
def test_another_stream_keeps_the_gpu_busy(name, tokens, d):
    _, call = prepare(name, tokens, d)
    expected = call()
    matrix = torch.randn(3000, 3000, device="cuda", dtype=torch.bfloat16)
    torch.cuda.synchronize()
    other = torch.cuda.Stream()
    results = []
    for _ in range(40):
        with torch.cuda.stream(other):
            (matrix @ matrix).add_(matrix)
            results.append(call())
        results.append(call())
    torch.cuda.synchronize()
    assert all(all(map(torch.equal, result, expected)) for result in results)


@pytest.mark.parametrize(("tokens", "d"), SIZES)
def test_a_dependent_launch_never_reads_early(tokens, d):
    """Every input of each launch is written by the launches just before it, over NaN."""
    inputs, _ = prepare("hc_post_pre_delayed", tokens, d)
    weights, norm = inputs[4:7], inputs[8]

    def chain(between):
        x, streams, post, comb, pre = *inputs[:4], inputs[7]
        kept = []
        steps = (
            lambda: opweld.ops.hc_post_pre_delayed(x, streams, post, comb, *weights, pre, norm),
            lambda: (opweld.ops.hc_post(x, streams, post, comb), x, post, comb, pre),
            lambda: (streams, *opweld.ops.hc_pre_delayed(streams, *weights, pre, norm)),
        )
        for step in (0, 0, 1, 2, 2, 1, 0):
            kept.append(steps[step]())
            streams, x, post, comb, pre = kept[-1]
            between()
        return [tensor for results in kept for tensor in results]

    expected = chain(torch.cuda.synchronize)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        results = chain(lambda: None)
    for _ in range(50):
        for result in results:
            result.fill_(float("nan"))
        graph.replay()
        assert all(map(torch.equal, results, expected))


@compute_sanitizer.each_tool
@pytest.mark.parametrize("name", NAMES)
def test_compute_sanitizer(name, tool):
    # The longer launches take each cluster round its ring.
    sizes = [(5, 40), (11, 2560), (140, 1024), (300, 256), (2400, 1024)]
    sizes += [(300, 2560), (150, 3072), (400, 7168)]
    calls = [
        compute_sanitizer.Call(name, "bfloat16", {"...": (tokens,), "m": 4, "d": d})
        for tokens, d in sizes
    ]
    expected = {"streaming"} if name == "hc_post" else {"general", "two_pass"}
    assert expected <= set(compute_sanitizer.run(tool, calls))
