import math
import random
from dataclasses import dataclass

import cudnn_pooling
import torch
from case import Case, with_compile, with_onnx_runtime
from torch.nn import functional

import opweld.torch

HALF, FLOAT = torch.float16, torch.float32
FIRST, LAST, BOTH = [(HALF, False)], [(HALF, True)], [(HALF, False), (HALF, True)]

# A Layer's first three fields, and on the GPU each type and layout.
GPU = [
    ("max", (64, 64, 112, 112), (3, 2, 1), [*BOTH, (FLOAT, False)]),
    ("max", (1, 64, 112, 112), (3, 2, 1), BOTH),
    ("max", (32, 128, 112, 112), (2, 2, 0), BOTH),
    ("max", (32, 512, 20, 20), (5, 1, 2), BOTH),
    ("max", (32, 512, 20, 20), (13, 1, 6), BOTH),
    ("avg", (64, 256, 35, 35), (3, 1, 1), FIRST),
    ("adaptive", (256, 2048, 7, 7), (1,), [*BOTH, (FLOAT, False)]),
    ("adaptive", (64, 96, 56, 56), (1,), BOTH),
    ("adaptive", (1, 32, 512, 512), (1,), LAST),
    ("adaptive", (8, 2048, 60, 60), (6,), FIRST),
]
CPU = [
    ("max", (8, 64, 112, 112), (3, 2, 1)),
    ("max", (8, 512, 20, 20), (5, 1, 2)),
    ("max", (8, 512, 20, 20), (13, 1, 6)),
    ("avg", (8, 256, 35, 35), (3, 1, 1)),
    ("adaptive", (32, 2048, 7, 7), (1,)),
    ("adaptive", (1, 512, 60, 60), (6,)),
]


@dataclass
class Layer:
    kind: str  # max, avg or adaptive
    shape: tuple
    # The window's size, stride and padding, or else the output's size. Each is one number for all
    # spatial dimensions, or a tuple.
    numbers: tuple
    dtype: torch.dtype = FLOAT
    last: bool = False

    def __str__(self):
        def joined(values):
            return "x".join(map(str, values)) if isinstance(values, tuple) else str(values)

        words = [self.kind, joined(self.shape), ",".join(map(joined, self.numbers))]
        return " ".join(words + [str(self.dtype)[6:]] + ["last"] * self.last)

    def lists(self):
        return [
            list(n) if isinstance(n, tuple) else [n] * len(self.shape[2:]) for n in self.numbers
        ]

    def input(self, device):
        n, c, *sizes = self.shape
        shape = (n, *sizes, c) if self.last else self.shape
        if self.dtype.is_floating_point:
            x = torch.randn(shape, dtype=self.dtype, device=device)
        else:
            x = torch.randint(127, shape, dtype=self.dtype, device=device)
        return x.movedim(-1, 1) if self.last else x

    def attributes(self):
        """Ours, which for a window are ONNX's."""
        if self.kind == "adaptive":
            return {"output_size": self.lists()[0]}
        kernel, strides, pads = self.lists()
        window = {"kernel_shape": kernel, "strides": strides, "pads": pads * 2}
        return window | ({"count_include_pad": True} if self.kind == "avg" else {})

    def name(self):
        return "adaptive_avg_pool" if self.kind == "adaptive" else f"{self.kind}_pool"

    def ours(self):
        function, attributes = getattr(opweld.torch.ops, self.name()), self.attributes()
        return lambda x: function(x, **attributes)

    def pytorch(self):
        function, lists = getattr(functional, f"{self.name()}{len(self.shape) - 2}d"), self.lists()
        if self.dtype.is_floating_point:
            lacks_halves = function is functional.avg_pool3d and self.dtype != FLOAT  # on the CPU
            return lambda x: (
                function(x.float(), *lists).to(x.dtype)
                if lacks_halves and x.is_cpu
                else function(x, *lists)
            )
        # PyTorch pools few integer types, and none on a GPU. torch.compile fuses the casts.
        return lambda x: function(x.float(), *lists).round().to(x.dtype)

    def onnx_runtime(self, device):
        if self.kind != "adaptive":
            name = {"max": "MaxPool", "avg": "AveragePool"}[self.kind]
            return with_onnx_runtime(device, name, **self.attributes())
        return with_onnx_runtime(device, "GlobalAveragePool") if self.numbers == (1,) else {}

    def cudnn(self, device):
        if device != "cuda":
            return {}
        kind, lists = self.kind, self.lists()
        if kind == "adaptive":
            steps, rests = zip(*map(divmod, self.shape[2:], lists[0]), strict=True)
            if any(rests):
                return {}
            kind, lists = "avg", [steps, steps, rests]
        x = self.input(device)
        try:
            return {"cuDNN": cudnn_pooling.pooling(kind, *lists, x, self.ours()(x))}
        except cudnn_pooling.CudnnError:
            return {}

    def case(self, device):
        torch.compiler.reset()  # so that each case is compiled for its own shape
        peers = with_compile(self.pytorch()) | self.cudnn(device) | self.onnx_runtime(device)
        return Case(str(self), lambda: [self.input(device)], self.ours(), peers)


# What models do in one, two and three dimensions: audio and text, images, video and scans.
CHANNELS = [3, 16, 24, 32, 48, 64, 64, 96, 116, 128, 192, 256, 256, 384, 512, 832, 1024, 1280, 2048]
SIDES = [7, 8, 10, 13, 14, 17, 19, 20, 27, 28, 32, 35, 40, 55, 56, 60, 64, 80, 111, 112, 147, 224]
SIZES = {
    1: [(n,) for n in (49, 128, 197, 500, 1024, 1500, 3001, 16000)],
    2: [(n, n) for n in [*SIDES, 320, 512]] + [(38, 50), (64, 128), (100, 167), (400, 667)],
    3: [(4, 7, 7), (8, 14, 14), (16, 28, 28), (16, 56, 56), (8, 112, 112), (64, 64, 64)],
}
HALVING = [(2, 2, 0), (3, 2, 1)]
WINDOWS = {
    1: [*HALVING, (3, 3, 0), (4, 4, 0), (5, 5, 0), (3, 1, 1), (25, 1, 12)],
    2: [*HALVING * 3, (3, 2, 0), (3, 1, 1), (3, 1, 1), (4, 4, 0), (5, 3, 0), (5, 1, 2), (9, 1, 4)],
    3: [*HALVING, ((1, 2, 2), (1, 2, 2), 0), ((1, 3, 3), (1, 2, 2), (0, 1, 1)), (3, 1, 1)],
}


def draw_layer(device, rng):
    rank = rng.choice([1, 2, 2, 2, 2, 2, 2, 3])
    sizes = rng.choice(SIZES[rank])
    # Channels grow as the planes shrink.
    channels = rng.choice([c for c in CHANNELS if 1 << 13 <= c * math.prod(sizes) <= 1 << 23])
    most = (1 << (26 if device == "cuda" else 23)) // (channels * math.prod(sizes))
    batch = min(rng.choice([1, 8, 32, 64, 256] if device == "cuda" else [1, 4]), most)
    kind = rng.choice(["max", "max", "avg", "adaptive"])
    numbers = (rng.choice([1, 1, 1, 1, 2, 3, 6, 7]),)
    types = [HALF, torch.bfloat16, FLOAT] + ([HALF] if device == "cuda" else [FLOAT] * 3)
    if kind != "adaptive":
        numbers = rng.choice(WINDOWS[rank])
        types += [torch.int8]
    last = rng.random() < (0.2 if rank == 1 else 0.5)
    return Layer(kind, (batch, channels, *sizes), numbers, rng.choice(types), last)


def draw(device, rng):
    return draw_layer(device, rng).case(device)


def cases(device, sweep):
    if device == "cpu":
        for variant in [(FLOAT, False), (FLOAT, True), *BOTH]:
            yield from (Layer(*row, *variant).case(device) for row in CPU)
    else:
        for *row, variants in GPU:
            yield from (Layer(*row, *variant).case(device) for variant in variants)
    if sweep:
        rng = random.Random(0)
        yield from (draw(device, rng) for _ in range(40))
