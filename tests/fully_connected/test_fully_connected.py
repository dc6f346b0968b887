"""FullyConnected against ONNX's node tests, PyTorch in float64, and `opweld check`."""

import importlib
import random
import subprocess
import sys

import numpy as np
import pytest

import opweld

torch = pytest.importorskip("torch")

ACTIVATIONS = {"none": torch.clone, "relu": torch.relu, "gelu": torch.nn.functional.gelu}


@pytest.fixture
def fully_connected(device):
    def call(*arrays, **attributes):
        tensors = [torch.as_tensor(array).to(device) for array in arrays]
        return opweld.ops.fully_connected(*tensors, **attributes).cpu()

    return call


def test_check_passes(command, device):
    status, output, _ = command(
        "check", "--op", "FullyConnected", "--engine", "native", "--device", device
    )
    assert status == 0, output


def why_left_out(attributes, x, weight, bias=None):
    if attributes.get("alpha", 1) != 1 or attributes.get("beta", 1) != 1:
        return "it scales"
    if weight.ndim != 2:
        return "the weight is not a matrix"
    if bias is not None and bias.ndim == 2 and bias.shape[0] != 1:
        return "the bias has rows"
    return None


def test_onnx_node_cases(fully_connected, capsys):
    onnx = pytest.importorskip("onnx")
    # Importing a module makes its cases.
    for name in ("gemm", "matmul"):
        importlib.import_module(f"onnx.backend.test.case.node.{name}")
    ran, left_out = 0, {}
    for case in onnx.backend.test.case.node._NodeTestCases:
        if [node.op_type for node in case.model.graph.node] not in (["Gemm"], ["MatMul"]):
            continue
        attributes = {a.name: a.f or a.i for a in case.model.graph.node[0].attribute}
        [(inputs, [expected])] = case.data_sets
        if reason := why_left_out(attributes, *inputs):
            left_out[case.name] = reason
            continue
        x, weight, *bias = inputs
        y = fully_connected(
            x.T if attributes.get("transA") else x,
            weight,
            *[np.resize(values, expected.shape[-1]) for values in bias],
            transposed=bool(attributes.get("transB")),
        )
        np.testing.assert_allclose(y, expected, case.rtol, case.atol, err_msg=case.name)
        ran += 1
    with capsys.disabled():
        print(f"\nONNX Gemm and MatMul cases: {ran} ran; left out: {left_out}")
    assert ran >= 8


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16], ids=str)
def test_random_problems(fully_connected, dtype):
    draw = random.Random(0)
    torch.manual_seed(0)
    for _ in range(40):
        m = draw.choice([1, 2, 7, 9, 16, 17, 24, 25, 400])
        k, n = (draw.choice([1, 8, 13, 72, 256, 1001, 1160]) for _ in "kn")
        transposed, activation = draw.random() < 0.5, draw.choice(list(ACTIVATIONS))
        x, weight, bias = (torch.randn(size).to(dtype) for size in ((m, k), (k, n), (n,)))
        stored = weight.T.contiguous() if transposed else weight
        y = fully_connected(x, stored, bias, transposed=transposed, activation=activation)
        x, weight, bias = x.double(), weight.double(), bias.double()
        expected = ACTIVATIONS[activation](x @ weight + bias)
        # One rounding to the output's type, and float's errors in the sum.
        terms = x.abs() @ weight.abs() + bias.abs()
        allowed = torch.finfo(dtype).eps / 2 * expected.abs() + 8 * 2.0**-23 * terms + 2.0**-24
        assert ((y - expected).abs() <= allowed).all(), (m, k, n, transposed, activation)


@pytest.mark.parametrize("rows", [4, 64])
def test_f32_is_not_tf32(fully_connected, rows):
    y = fully_connected(torch.full((rows, 64), 1 + 2.0**-12), torch.ones(64, 64))
    assert (y == 64.015625).all()


def test_empty_dimensions(fully_connected):
    assert fully_connected(torch.ones(0, 4), torch.ones(4, 3)).shape == (0, 3)
    x, weight, bias = torch.ones(2, 0), torch.ones(0, 8), torch.arange(8.0)
    assert (fully_connected(x, weight) == 0).all()
    assert (fully_connected(x, weight, bias) == bias).all()


def test_gelu_is_the_exact_form_also_in_its_tail(fully_connected):
    x = torch.linspace(-12, 12, 4801)[:, None]
    y = fully_connected(x, torch.ones(1, 1), activation="gelu")
    x = x.double()
    expected = x / 2 * torch.erfc(-x / 2**0.5)
    # A rounding of the argument moves the tail by x^2 roundings.
    assert ((y - expected).abs() <= 2.0**-23 * (8 + x**2) * expected.abs()).all()


@pytest.mark.parametrize("rows", [1, 32])
@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_activations_keep_nan(fully_connected, rows, activation):
    x = torch.full((rows, 8), torch.nan).half()
    assert fully_connected(x, torch.ones(8, 8).half(), activation=activation).isnan().all()


def test_a_weight_of_another_depth_is_refused():
    with pytest.raises(opweld.Error, match=r"FullyConnected.*'x'.*got 4"):
        opweld.ops.fully_connected(torch.ones(2, 4), torch.ones(4, 3), transposed=True)


@pytest.mark.gpu
def test_the_first_call_of_a_process_may_be_captured():
    code = """
import torch, opweld.torch
x, weight = torch.ones(64, 256, device="cuda").half(), torch.ones(256, 128, device="cuda").half()
graph = torch.cuda.CUDAGraph()
with torch.cuda.graph(graph):
    y = torch.ops.opweld.fully_connected(x, weight)
for value in (1, 2):
    x.fill_(value)
    graph.replay()
    assert (y == 256 * value).all()
"""
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.gpu
@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize(("rows", "k"), [(2, 4096), (32, 4096), (32, 4095)])
def test_more_than_2_to_the_31_weights(rows, k, transposed):
    n = 2**19 + 256
    x = torch.ones(rows, k, device="cuda").half()
    weight = torch.zeros((n, k) if transposed else (k, n), device="cuda", dtype=torch.half)
    weight[-1, -1] = 3
    y = opweld.ops.fully_connected(x, weight, transposed=transposed)
    assert (y[:, -1] == 3).all() and (y[:, :-1] == 0).all()
