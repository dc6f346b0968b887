"""ONNX's node tests, and random problems against PyTorch in float64."""

import importlib
import random

import numpy as np
import pytest

import opweld

torch = pytest.importorskip("torch")
F = torch.nn.functional

ONNX_NAMES = {
    "MaxPool": "MaxPool",
    "AveragePool": "AvgPool",
    "GlobalAveragePool": "AdaptiveAvgPool",
}
# Its expected divisor counts the overhang, unlike ONNX's other cases, ONNX Runtime and PyTorch.
DISPUTED = "test_averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True"


def test_onnx_node_cases(pool, capsys):
    onnx = pytest.importorskip("onnx")
    # Importing a module makes its cases. collect_testcases would make every operator's.
    for name in ONNX_NAMES:
        importlib.import_module(f"onnx.backend.test.case.node.{name.lower()}")
    ran, left_out = 0, []
    for case in onnx.backend.test.case.node._NodeTestCases:
        node, *others = case.model.graph.node
        if others or node.op_type not in ONNX_NAMES:
            continue
        if len(node.output) > 1 or case.name == DISPUTED:
            reason = "counts the overhang" if case.name == DISPUTED else "asks for indices"
            left_out.append(f"{case.name} ({reason})")
            continue
        attributes = {
            a.name: a.s.decode() if a.s else onnx.helper.get_attribute_value(a)
            for a in node.attribute
        }
        for (x,), (expected,) in case.data_sets:
            y = pool(ONNX_NAMES[node.op_type], x, **attributes).numpy()
            np.testing.assert_allclose(y, expected, case.rtol, 1e-6, err_msg=case.name, strict=True)
        ran += 1
    with capsys.disabled():
        print(f"\nONNX pooling cases: {ran} ran; left out: {', '.join(left_out)}")
    assert ran >= 35


def draw_input(draw, device):
    """In either layout, and one time in four not aligned."""
    spatial = draw.choice([1, 2, 2, 2, 2, 3])
    sizes = [7, 9, 14, 20, 35] + [56, 113, 300] * (spatial < 3)
    shape = [draw.choice([1, 3]), draw.choice([1, 3, 8, 24, 72]), *draw.choices(sizes, k=spatial)]
    if np.prod(shape) > 1 << 20:
        shape[:2] = 1, 8
    dtype = draw.choice([torch.float32, torch.float16, torch.bfloat16])
    skip = int(draw.random() < 0.25)
    flat = torch.randn(skip + np.prod(shape)).to(device, dtype)[skip:]
    if draw.random() < 0.4:
        return flat.view(shape[0], *shape[2:], shape[1]).movedim(-1, 1)
    return flat.view(shape)


def draw_problem(draw, spatial):
    """Our operator's name and attributes, and the same in PyTorch."""
    name = draw.choice(["max_pool", "avg_pool", "adaptive_avg_pool"])
    function = getattr(F, f"{name}{spatial}d")
    if name == "adaptive_avg_pool":
        size = draw.choice([[1] * spatial, draw.choices([1, 2, 6, 7, 11], k=spatial)])
        return name, {"output_size": size}, lambda x: function(x, size)
    usual = [draw.choice([(2, 2), (3, 2), (3, 1), (5, 1)])] * spatial
    unusual = [(draw.randint(1, 7), draw.randint(1, 4)) for _ in range(spatial)]
    kernel, strides = map(list, zip(*draw.choice([usual, unusual]), strict=True))
    pads = [draw.randint(0, size // 2) for size in kernel]
    ours = {"ceil_mode": draw.random() < 0.5}
    if name == "avg_pool":
        ours["count_include_pad"] = draw.random() < 0.5
    theirs = dict(ours)
    if name == "max_pool" and max(kernel) <= 3 and draw.random() < 0.3:
        ours["dilations"] = theirs["dilation"] = draw.choices([1, 2, 3], k=spatial)
    ours |= {"kernel_shape": kernel, "strides": strides, "pads": pads * 2}
    return name, ours, lambda x: function(x, kernel, strides, pads, **theirs)


@pytest.mark.parametrize("seed", range(4))
def test_random_problems_against_pytorch(device, seed):
    draw = random.Random(seed)
    torch.manual_seed(seed)
    for _ in range(40 if device == "cpu" else 150):
        x = draw_input(draw, device)
        name, attributes, theirs = draw_problem(draw, x.dim() - 2)
        y = getattr(opweld.ops, name)(x, **attributes)
        # One rounding to the output's type, after a float sum of terms of size about 1.
        rtol, atol = (0, 0) if name == "max_pool" else (torch.finfo(x.dtype).eps / 2, 1e-6)
        case = f"{name} {attributes} {x.dtype} {x.shape} strides {x.stride()}"
        expected = theirs(x.cpu().double().contiguous())
        np.testing.assert_allclose(y.cpu().double(), expected, rtol, atol, err_msg=case)
