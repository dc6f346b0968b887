"""Calls of the feature operators, for engines in which an operator is a plain function."""

import ml_dtypes
import numpy as np
import pytest

BF16 = ml_dtypes.bfloat16


def draw(*shape, dtype=np.float32):
    """Small multiples of 1/4, on which sums are exact in any order."""
    return (np.random.default_rng(shape).integers(-8, 9, shape) / 4).astype(dtype)


def hc_pre_inputs(*tokens, dtype=np.float32):
    return draw(*tokens, 4, 64, dtype=dtype), draw(24, 256) / 128, draw(3), draw(24)


def as_tuple(outputs):
    return tuple(outputs) if isinstance(outputs, (tuple, list)) else (outputs,)


def assert_same(got, expected):
    """Equal shapes, types and values. `got` holds anything that NumPy can read."""
    for ours, theirs in zip(as_tuple(got), as_tuple(expected), strict=True):
        np.testing.assert_array_equal(np.asarray(ours), theirs, strict=True)


def cases(*rows):
    return [pytest.param(*row, id=f"{i}-{row[0]}") for i, row in enumerate(rows)]


EVERY_ATTRIBUTE = {
    "repeats": 2,
    "scale": 0.5,
    "reverse": True,
    "mode": "square",
    "label": 'é"\\\n',
    "offsets": [1, -4],
    "gains": (2, -0.25),
}

# The operator, its inputs and its attributes.
GOOD = cases(
    *(
        ("twice", [(draw(2, 3) + 2).astype(dtype)], {})
        for dtype in (np.float32, np.float16, BF16, np.int8, np.uint8, np.int32)
    ),
    ("twice", [draw()], {}),
    ("twice", [draw(0, 3)], {}),
    ("twice", [draw(70, 1001)], {}),
    ("attributes", [draw(5)], {"repeats": 3}),
    ("attributes", [draw(5)], EVERY_ATTRIBUTE),
    ("attributes", [draw(5)], {"repeats": np.array([3]), "scale": np.float32(2), "gains": []}),
    ("project", [draw(2, 5, 3), draw(3, 4)], {}),
    ("project", [draw(2, 3), draw(3, 4), None], {}),
    ("project", [draw(2, 3), draw(3, 4), draw(4)], {}),
    ("running_sum", [draw(3, 2, 7)], {}),
    ("running_sum", [draw(7, dtype=BF16)], {}),
    ("exceeds", [draw(3, 1, 4), draw(2, 1)], {}),
    ("pick", [draw(4, dtype=np.float16), np.int32([3, 0, 2, 2, 1])], {"steps": [2]}),
    ("nested", [draw(3, 9)], {}),
)

# And what the refusal says.
BAD = cases(
    ("twice", [draw(2, dtype=np.int16)], {}, "Twice: .*'x'.*int16"),
    ("twice", [draw(*[1] * 9)], {}, "Twice: .*'x'.*8"),
    ("twice", [draw(2), draw(2)], {}, "Twice: expected up to 1 inputs, got 2"),
    ("twice", [], {}, "Twice: .*'x'"),
    ("twice", [[1.0, 2.0]], {}, "Twice: input 'x' must be .*, got list"),
    ("twice", [], {"x": draw(2)}, "Twice: input 'x' is positional"),
    ("twice", [draw(2)], {"scale": 1}, "Twice: unknown attribute 'scale'"),
    ("attributes", [draw(2, 2)], {"repeats": 1}, "Attributes: .*'x'.*2"),
    ("attributes", [draw(2)], {}, "Attributes: attribute 'repeats' is required"),
    ("attributes", [draw(2)], {"repeats": 9}, "'repeats' must be from 1 to 8, got 9"),
    ("attributes", [draw(2)], {"repeats": "3"}, "'repeats' must be an int, got the string"),
    ("attributes", [draw(2)], {"repeats": 1, "mode": "cube"}, "'mode' must be one of"),
    ("project", [draw(2, 3), draw(4, 5)], {}, "Project: .*expected 3, got 4"),
    ("project", [draw(2, 3), None], {}, "Project: .*'w'"),
    ("exceeds", [draw(3), draw(2)], {}, "Exceeds: "),
    ("pick", [draw(0), np.int32([0])], {}, "Pick: .*n > 0"),
)


def check_awkward(awkward, x):
    """The operator of tests/libraries/spelling reports what reached it. `x` holds a 7."""
    assert np.asarray(awkward(None, x)).tolist() == [7, -1e-300, np.inf, 7, -(2**53), -2e30]
    got = awkward(-x, x, lambda_=2, limit=0.1, text="ab", least=1, reals=[0.1])
    assert np.asarray(got).tolist() == [-7, 2, 0.1, 2, 1, 0.1]
