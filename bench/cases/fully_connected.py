import functools
import itertools

import onnxruntime
import torch
from case import Case
from onnx import TensorProto, helper, numpy_helper

import opweld.torch  # noqa: F401

# Rows, K and N.
FEW = [(1, 768, 3072), (1, 4096, 4096), (8, 4096, 4096), (16, 4096, 14336)]
MANY = [(128, 768, 3072), (384, 1024, 4096), (384, 1023, 1001)]
SHAPES = {
    "cpu": [*FEW[:3], (2, 4096, 4096), (16, 4096, 4096), *MANY],
    "cuda": [*FEW, *MANY, (4096, 1024, 4096), (4096, 4096, 4096)],
}
SWEEP_ROWS = [1, 3, 16, 17, 24, 25, 64, 500]
SWEEP_WEIGHTS = [(512, 10), (1280, 1000), (4096, 1024), (11008, 4096), (768, 50257)]
TYPES = {"cpu": ["float32"], "cuda": ["float16", "float32"]}


def cases(device, sweep):
    shapes = SHAPES[device]
    if sweep:
        shapes = [(m, k, n) for k, n in SWEEP_WEIGHTS for m in SWEEP_ROWS]
    for dtype, (m, k, n), transposed in itertools.product(TYPES[device], shapes, [False, True]):
        sizes = [(m, k), (n, k) if transposed else (k, n)]
        random = functools.partial(torch.randn, dtype=getattr(torch, dtype), device=device)
        # On a GPU this is cuBLAS, and by default without TF32.
        peers = {"eager": torch.nn.functional.linear if transposed else torch.matmul}
        if device == "cpu":
            peers["onnxruntime"] = gemm_with_constant_weight(transposed)
        yield Case(
            f"{dtype} rows={m} K={k} N={n}{' transposed' * transposed}",
            lambda sizes=sizes, random=random: [random(size) for size in sizes],
            functools.partial(torch.ops.opweld.fully_connected, transposed=transposed),
            peers,
        )


def gemm_with_constant_weight(transposed):
    """A session for each weight, so that ONNX Runtime packs it beforehand, as in a model."""

    @functools.cache
    def session(weight):
        graph = helper.make_graph(
            [helper.make_node("Gemm", ["x", "w"], ["y"], transB=int(transposed))],
            "gemm",
            [helper.make_tensor_value_info("x", TensorProto.FLOAT, None)],
            [helper.make_tensor_value_info("y", TensorProto.FLOAT, None)],
            [numpy_helper.from_array(weight.numpy(), "w")],
        )
        model = helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid("", 21)])
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = torch.get_num_threads()
        # Otherwise the idle sessions' threads would take the cores from the one that is timed.
        options.add_session_config_entry("session.force_spinning_stop", "1")
        return onnxruntime.InferenceSession(model.SerializeToString(), options)

    return lambda x, weight: session(weight).run(None, {"x": x.numpy()})
