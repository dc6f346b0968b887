"""The CUDA kernels under what a server does to them."""

import shutil
import subprocess
import sys

import pytest

import opweld

torch = pytest.importorskip("torch")
import hc_formulas  # noqa: E402

pytestmark = pytest.mark.gpu

# Both kernels, with ranks of several widths.
SIZES = [(20, 4096), (20, 7168), (1100, 4096), (900, 5120), (700, 7168)]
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


# No PyTorch, which takes minutes to start under the sanitizer.
EVERY_KERNEL = """
import ast, sys
import opweld
cuda = opweld.builtin().native.cuda
for name in "hc_pre_norm", "hc_head", "hc_post", "hc_post_pre_delayed":
    operator = opweld.builtin().operator(name)
    instance, types = operator.bind(), operator.schema.variants[0]
    for tokens, d in ast.literal_eval(sys.argv[1]):
        shapes = instance.propose({"...": 1, "...[0]": tokens, "m": 4, "d": d}.get)
        plan = instance.plan([(*pair, None) for pair in zip(types.inputs, shapes)], "cuda")

        def memory(types, shapes):
            sizes = [2 if kind == "bfloat16" else 4 for kind in types]
            for index, shape in enumerate(shapes):
                for extent in shape:
                    sizes[index] *= extent
            return [cuda.allocate(size) for size in sizes]

        workspace = cuda.allocate(plan.workspace_bytes)
        plan.run(memory(types.inputs, shapes), memory(types.outputs, plan.shapes), workspace)
        cuda.synchronize()
        print(operator.schema.kernels[plan.kernel].name)
"""


@pytest.mark.slow
@pytest.mark.parametrize("tool", ["memcheck", "racecheck", "synccheck"])
def test_compute_sanitizer(tool):
    if shutil.which("compute-sanitizer") is None:
        pytest.skip("needs compute-sanitizer")
    # Racecheck does not finish the one-pass kernel's longer or wider launches.
    sizes = [(5, 40), (11, 1024), (11, 2560), (130, 1024)]
    sizes += [(130, 2560), (2500, 1024), (1100, 2560)] * (tool != "racecheck")
    command = ["compute-sanitizer", "--tool", tool, "--error-exitcode", "1", sys.executable]
    done = subprocess.run(
        [*command, "-c", EVERY_KERNEL, repr(sizes)], capture_output=True, text=True, check=False
    )
    assert done.returncode == 0, done.stdout[:6000] + done.stderr[-2000:]
    assert {"general", "streaming", "two_pass"} <= set(done.stdout.split())
