"""enqueue uses the engine's stream, and does nothing that a CUDA graph cannot capture."""

import numpy as np
import pytest
from trt.harness import deploy, like, ramp

import opweld

pytestmark = pytest.mark.gpu


def replay(operator, safety, first, second, **keywords):
    """Captures the first call of a fresh context on `first`, and replays it twice on `second`."""
    torch = pytest.importorskip("torch")
    context, engine = deploy(operator, like(*first), "cuda", safety, **keywords)
    shapes = [array.shape for array in first]
    inputs = [torch.tensor(array, device="cuda") for array in first]
    outputs = [
        torch.zeros(t.shape, dtype=getattr(torch, t.dtype), device="cuda")
        for t in engine.outputs(shapes)
    ]
    workspace = torch.empty(engine.workspace_bytes, dtype=torch.uint8, device="cuda")
    graph, stream = torch.cuda.CUDAGraph(), torch.cuda.Stream()
    with torch.cuda.graph(graph, stream=stream):
        addresses = [[tensor.data_ptr() for tensor in side] for side in (inputs, outputs)]
        context.enqueue(engine, shapes, *addresses, workspace.data_ptr(), stream.cuda_stream)
    for tensor, array in zip(inputs, second, strict=True):
        tensor.copy_(torch.tensor(array))
    graph.replay()
    graph.replay()
    return [tensor.cpu().numpy() for tensor in outputs]


def test_the_kernel_is_on_the_given_stream(features, safety):
    first, second = np.array([[1, 2], [3, 4]], "float32")
    assert replay(features.ops.twice, safety, [first], [second])[0].tolist() == [6, 8]


CASES = {
    "attributes": ([ramp(4)], {"repeats": 2, "gains": [0.5, 2.0]}),
    "project": ([ramp(2, 3)], {"w": ramp(3, 4)}),
    "running_sum": ([ramp(3, 5)], {}),
    "nested": ([ramp(3, 5)], {}),
    "pick": ([ramp(5), np.array([1, 3])], {}),
}


@pytest.mark.parametrize("name", CASES)
def test_capture(features, safety, name):
    operator, (arrays, keywords) = features.operator(name), CASES[name]
    changed = [array + 1 for array in arrays]
    expected = operator.bind(**keywords)(*changed)
    results = replay(operator, safety, arrays, changed, **keywords)
    for result, wanted in zip(results, expected if len(results) > 1 else [expected], strict=True):
        np.testing.assert_array_equal(result, wanted)


def test_capture_with_a_size_tensor(features):
    values, _, found = replay(features.ops.positives, False, [ramp(5)], [-ramp(5)])
    assert values[:found].tolist() == [2, 1]


def test_capture_of_a_built_in_operator(safety):
    arrays = [ramp(3, 4, 512), ramp(24, 2048) / 512, ramp(3), ramp(24)]
    results = replay(opweld.ops.hc_pre, safety, [array * 0 for array in arrays], arrays)
    for result, expected in zip(results, opweld.ops.hc_pre(*arrays), strict=True):
        np.testing.assert_allclose(result, expected, atol=2e-5)
