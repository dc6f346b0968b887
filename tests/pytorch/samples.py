"""One call of each test operator, and what plain PyTorch says of it."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch.utils._python_dispatch import TorchDispatchMode


class Sample(NamedTuple):
    name: str
    make_inputs: Callable  # of a size that may vary
    attributes: dict
    expected: Callable

    def inputs(self, size=5, device="cpu"):
        torch.manual_seed(size)
        return tuple(x.to(device) for x in self.make_inputs(size))


def numbers(*shape):
    """Small and whole, so that every sum is exact."""
    return torch.randint(-4, 5, shape).float()


EVERY_KIND = {
    "repeats": 2,
    "scale": 0.5,
    "reverse": True,
    "mode": "square",
    "label": 'é"',
    "offsets": [1, -5],
    "gains": [2.0, -1.5],
}
SAMPLES = {
    "twice": Sample("twice", lambda n: [numbers(n, 3)], {}, lambda x: x + x),
    "defaults": Sample("attributes", lambda n: [numbers(n)], {"repeats": 3}, lambda x: x.repeat(3)),
    "every_kind": Sample(
        "attributes",
        lambda n: [numbers(n)],
        EVERY_KIND,
        lambda x: x.flip(0).square().repeat(2) * -1.5 - 1,
    ),
    "no_bias": Sample("project", lambda n: [numbers(n, 3), numbers(3, 4)], {}, torch.matmul),
    "bias": Sample(
        "project",
        lambda n: [numbers(n, 3), numbers(3, 4), numbers(4)],
        {},
        lambda x, w, bias: x @ w + bias,
    ),
    "workspace": Sample(
        "running_sum",
        lambda n: [numbers(n, 7)],
        {},
        lambda x: (x.cumsum(-1).flip(-1), (x > 0).sum(-1).int()),
    ),
    "counted": Sample(
        "positives", lambda n: [numbers(n)], {}, lambda x: (x[x > 0], (x > 0).nonzero())
    ),
    "broadcast": Sample("exceeds", lambda n: [numbers(n, 1), numbers(3)], {}, torch.gt),
    "two_types": Sample(
        "pick",
        lambda n: [numbers(n), torch.randint(n, (n,))],
        {"steps": [2]},
        lambda x, index: x[index[::2]],
    ),
    "nested": Sample("nested", lambda n: [numbers(n, 7)], {}, lambda x: x.cumsum(-1).flip(-1)),
}


def assert_same(actual, expected):
    torch.testing.assert_close(actual, expected, rtol=0, atol=0)


class Everything(torch.nn.Module):
    """Every sample in one graph, since each graph takes seconds to compile or export."""

    def __init__(self, ops, without=()):
        super().__init__()
        self.samples = [sample for key, sample in SAMPLES.items() if key not in without]
        self.functions = [getattr(ops, sample.name) for sample in self.samples]

    def forward(self, inputs):
        calls = zip(self.functions, self.samples, inputs, strict=True)
        return [function(*own, **sample.attributes) for function, sample, own in calls]

    def inputs(self, size, device="cpu"):
        return [sample.inputs(size, device) for sample in self.samples]

    def expected(self, inputs):
        return [sample.expected(*own) for sample, own in zip(self.samples, inputs, strict=True)]

    def dynamic_shapes(self):
        """For torch.export: the first axis of each tensor that has the varying size there."""
        return (
            [
                tuple({0: torch.export.Dim.DYNAMIC} if len(x) == 5 else None for x in own)
                for own in self.inputs(5)
            ],
        )


def hc_pre_inputs(tokens=3, width=16, dtype=torch.bfloat16, device="cpu"):
    torch.manual_seed(0)
    x = torch.randn(tokens, 4, width).to(dtype)
    weights = torch.randn(24, 4 * width) / (4 * width) ** 0.5, torch.rand(3), torch.randn(24)
    return tuple(tensor.to(device) for tensor in (x, *weights))


class Calls(TorchDispatchMode):
    """Records the names of the opweld operators that run."""

    def __init__(self):
        super().__init__()
        self.names = []

    def __torch_dispatch__(self, function, types, inputs=(), keywords=None):
        if function.namespace in ("opweld", "features"):
            self.names.append(function.overloadpacket.__name__)
        return function(*inputs, **(keywords or {}))
