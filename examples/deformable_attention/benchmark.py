"""Times the CUDA kernel beside transformers' module, at Deformable DETR's sizes."""

from pathlib import Path

import torch
from transformers.models.deformable_detr.modeling_deformable_detr import (
    MultiScaleDeformableAttention,
)

import opweld
from opweld.timing import time_torch

MAPS = [(100, 167), (50, 84), (25, 42), (13, 21)]  # of an 800 x 1333 image
PIXELS = sum(height * width for height, width in MAPS)
BATCH, HEADS, CHANNELS, POINTS = 2, 8, 32, 4
QUERIES = {"encoder": PIXELS, "decoder": 300}
INPUT_SETS = 8  # together far larger than L2


def draw(queries, dtype):
    shapes = torch.tensor(MAPS)
    starts = shapes.prod(1).cumsum(0) - shapes.prod(1)
    value = torch.randn(BATCH, PIXELS, HEADS, CHANNELS, dtype=dtype)
    locations = torch.rand(BATCH, queries, HEADS, len(MAPS), POINTS, 2, dtype=dtype)
    weights = torch.rand(BATCH, queries, HEADS, len(MAPS), POINTS, dtype=dtype) / 8
    return value, shapes, starts, locations, weights


def peer(value, shapes, starts, locations, weights):
    return MultiScaleDeformableAttention.forward(
        None, value, shapes, MAPS, starts, locations, weights, 64
    )


def prepare(library, layer, dtype):
    """Each contender's call on one of the input sets. Compiling takes a while."""
    sets = [draw(QUERIES[layer], dtype) for _ in range(INPUT_SETS)]
    ours = library.ops.deformable_attention
    compiled = torch.compile(peer, dynamic=False, fullgraph=True)
    exact = peer(*(t.double() if t.is_floating_point() else t for t in sets[0]))
    torch.testing.assert_close(ours(*sets[0]).double(), exact, rtol=1e-3, atol=1e-4)
    compiled(*sets[0])
    contenders = {"opweld": ours, "eager": peer, "torch.compile": compiled}
    return {name: lambda i, call=call: call(*sets[i]) for name, call in contenders.items()}


def report(title, calls):
    times = {name: time_torch(call, INPUT_SETS) * 1e6 for name, call in calls.items()}
    figures = (f"{name} {t:.1f} us ({t / times['opweld']:.1f}x)" for name, t in times.items())
    print(f"{title}: {', '.join(figures)}", flush=True)


def main():
    library = opweld.load(Path(__file__).parent)
    torch.set_default_device("cuda")
    print(torch.cuda.get_device_name())
    for dtype in (torch.float32, torch.float16):
        for layer in QUERIES:
            report(f"{layer} {dtype}", prepare(library, layer, dtype))


if __name__ == "__main__":
    main()
