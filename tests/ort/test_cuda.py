"""What only the CUDA path has: the stream, graph capture and device memory."""

import numpy as np
import pytest

from opweld.onnxruntime import Session

pytestmark = pytest.mark.gpu


class OnGpu:
    def __init__(self, cuda, array):
        self.cuda, self.array = cuda, np.array(array)
        self.address = cuda.allocate(self.array.nbytes)
        self.write(array)

    def write(self, values):
        self.array[...] = values
        self.cuda.copy(self.address, self.array.ctypes.data, self.array.nbytes)

    def read(self):
        self.cuda.copy(self.array.ctypes.data, self.address, self.array.nbytes)
        return self.array

    def bind(self, function, name):
        function(name, "cuda", 0, self.array.dtype.type, self.array.shape, self.address)


@pytest.mark.parametrize("name", ["twice", "running_sum", "nested", "project"])
def test_a_run_can_be_captured_and_replayed(make_options, provider, features, name):
    """A kernel on another stream would be missing from the graph; a wait would end the capture."""
    operator = features.operator(name)
    constants = {"w": np.float32([[1, 2], [3, 4]])} if name == "project" else {}
    session = Session(operator, ["float32"], {}, constants, options=make_options("cuda")).session

    def direct(values):
        results = operator(np.float32(values), *constants.values())
        return results if isinstance(results, tuple) else (results,)

    x = OnGpu(features.native.cuda, np.float32([[1, 2]]))
    outputs = [OnGpu(features.native.cuda, result) for result in direct([[0, 0]])]
    binding = session.io_binding()
    x.bind(binding.bind_input, "x")
    for output, declared in zip(outputs, session.get_outputs(), strict=True):
        output.bind(binding.bind_output, declared.name)

    session.run_with_iobinding(binding)
    assert provider.begin_capture() == 0
    try:
        session.run_with_iobinding(binding)
    finally:
        assert provider.end_capture() == 0
    for values in [[3, 4]], [[-5, 6]]:
        x.write(values)
        assert provider.replay() == 0
        for output, expected in zip(outputs, direct(values), strict=True):
            np.testing.assert_array_equal(output.read(), expected)


def test_borrowed_memory_is_given_back(make_options, provider, features):
    for operator in features.ops.running_sum, features.ops.positives:
        node = Session(operator, ["float32"], options=make_options("cuda"))
        node(np.ones(9, np.float32))
        before = provider.blocks_in_use()
        for n in range(1, 9):
            node(np.ones(n, np.float32))
        assert provider.blocks_in_use() == before


def test_an_operator_without_a_cuda_kernel_is_not_offered_to_the_gpu(make_options, test_library):
    operator = test_library("ort_probes").ops.pack_count
    with pytest.raises(Exception, match="fallback to CPU EP has been explicitly disabled"):
        Session(operator, ["float32", "float32"], options=make_options("cuda"))
    # Where the user allows it, ONNX Runtime itself puts the node on the CPU.
    node = Session(operator, ["float32", "float32"], options=make_options("cuda", mixed=True))
    assert node(np.ones(1, np.float32), np.ones(1, np.float32)) == 0
