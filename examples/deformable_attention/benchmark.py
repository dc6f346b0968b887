"""Times the CUDA kernel beside transformers' module, at Deformable DETR's sizes."""

import statistics
import sys
from pathlib import Path

import torch
from transformers.models.deformable_detr.modeling_deformable_detr import (
    MultiScaleDeformableAttention,
)

import opweld

MAPS = [(100, 167), (50, 84), (25, 42), (13, 21)]  # of an 800 x 1333 image
PIXELS = sum(height * width for height, width in MAPS)
BATCH, HEADS, CHANNELS, POINTS = 2, 8, 32, 4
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


def microseconds(function, input_sets):
    function(*input_sets[0])
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        for inputs in input_sets:
            function(*inputs)
    times = []
    for _ in range(7):
        start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        start.record()
        graph.replay()
        end.record()
        end.synchronize()
        times.append(start.elapsed_time(end) * 1000 / len(input_sets))
    return statistics.median(times)


def main():
    library = opweld.load(sys.argv[1] if len(sys.argv) > 1 else Path(__file__).parent)
    ours = library.ops.deformable_attention
    torch.set_default_device("cuda")
    print(f"{torch.cuda.get_device_name()}; microseconds per call")
    for dtype in (torch.float32, torch.float16):
        for layer, queries in (("encoder", PIXELS), ("decoder", 300)):
            sets = [draw(queries, dtype) for _ in range(INPUT_SETS)]
            exact = peer(*(t.double() if t.is_floating_point() else t for t in sets[0]))
            torch.testing.assert_close(ours(*sets[0]).double(), exact, rtol=1e-3, atol=1e-4)
            contenders = (ours, peer, torch.compile(peer, dynamic=False, fullgraph=True))
            own, eager, compiled = (microseconds(function, sets) for function in contenders)
            print(
                f"{layer} {dtype}: opweld {own:.1f}, eager {eager:.1f}, "
                f"torch.compile {compiled:.1f} ({compiled / own:.1f}x)",
                flush=True,
            )


if __name__ == "__main__":
    main()
