import torch
from case import Case, with_compile

import opweld.torch

PEERS = {"sum": torch.add, "prod": torch.mul, "div": torch.div, "less": torch.lt}


def patterns(n):
    """Shapes from real models, in batches of n or a multiple."""
    return [
        ((2 * n, 256, 56, 56), (2 * n, 256, 56, 56)),
        ((2 * n, 256, 56, 56), (256, 1, 1)),
        ((8 * n, 2048, 7, 7), (8 * n, 2048, 1, 1)),
        ((512 * n, 4096), (4096,)),
        ((n, 12, 384, 384), (n, 1, 1, 384)),
        ((n, 640, 640, 3), (3,)),
    ]


def awkward_patterns(n):
    return [
        ((256, 1, 1), (2 * n, 256, 56, 56)),
        ((2 * n, 256, 56, 56), (2 * n, 1, 56, 56)),
        ((8 * n, 2048, 7, 7), (8 * n, 2048, 1, 7)),
        ((n, 640, 640, 3), (n, 640, 640, 1)),
        ((1024 * n, 1001), (1001,)),
        ((256 * n, 1), (1, 8192)),
    ]


def cases(device, sweep):
    n, usual = (32, "float16") if device == "cuda" else (4, "float32")
    rows = [("sum", usual, shapes) for shapes in patterns(n)]
    if sweep:
        rows += [("sum", usual, shapes) for shapes in awkward_patterns(n) + patterns(1)]
        for dtype in sorted({"float32", "float16", "bfloat16", "int8", "int64"} - {usual}):
            rows += [("sum", dtype, shapes) for shapes in patterns(n)[1::2]]
        rows += [(op, usual, patterns(n)[1]) for op in ("prod", "div", "less")]
    for op, dtype, shapes in rows:
        torch.compiler.reset()
        operator = opweld.torch.ops.compare if op == "less" else opweld.torch.ops.elementwise

        def inputs(dtype=dtype, shapes=shapes):
            return [(9 * torch.randn(s, device=device)).to(getattr(torch, dtype)) for s in shapes]

        yield Case(
            f"{op} {dtype} " + " ".join("x".join(map(str, shape)) for shape in shapes),
            inputs,
            lambda x, y, operator=operator, op=op: operator(x, y, op=op),
            with_compile(lambda x, y, peer=PEERS[op]: peer(x, y)),
        )
