"""Every CUDA kernel, and every way of reading an input, under compute-sanitizer."""

import compute_sanitizer
from compute_sanitizer import Call

# Each with the strides that are not row-major.
PAIRS = [
    ((1031,), (1031,), {}),
    ((3, 5, 7, 7), (5, 1, 1), {}),
    ((9, 1, 7), (9, 7, 7), {}),
    ((3, 1001), (1001,), {"x": (1003, 1)}),
    ((9, 20, 300), (9, 20, 300), {"x": (6000, 1, 20)}),
    ((5, 64), (64,), {"x": (-128, 1)}),
    ((3, 70, 67), (3, 70, 67), {"y": (4690, 1, 70)}),
    ((3, 132, 68), (3, 132, 68), {"y": (8976, 1, 132)}),
    ((3, 132, 67), (3, 132, 67), {"y": (8844, 1, 132)}),
    # Large enough for several steps, several batches, and slabs that end within a chunk.
    ((3, 9001, 7, 7), (3, 9001, 1, 7), {}),
    ((3, 2001, 301), (3, 1, 301), {}),
    ((2003, 1), (1, 1201), {}),
]
SCATTERED = Call("elementwise", "int8", [(5, 3), (5, 3)], {"op": "sub"}, {"y": (1, 2**28)})
CALLS = [
    Call(operator, dtype, [x, y], {"op": op}, strides, shift=shift)
    for dtype in ("int8", "float16", "float32", "int64")
    for operator, op, shift in [
        ("elementwise", "sub", 0),
        ("compare", "less", 0),
        ("elementwise", "div", 1),
    ]
    for x, y, strides in (PAIRS[:-3] if shift else PAIRS)
]


@compute_sanitizer.each_tool
def test_on_the_gpu(tool):
    assert set(compute_sanitizer.run(tool, [*CALLS, SCATTERED])) == {"chunked"}
