import numpy as np
import paddle
from function_cases import BF16, as_tuple


def to_paddle(inputs):
    """Paddle exchanges bfloat16 with NumPy as uint16."""
    return [
        paddle.to_tensor(x.view(np.uint16) if x.dtype == BF16 else x, place="cpu")
        if isinstance(x, np.ndarray | np.generic)
        else x
        for x in inputs
    ]


def to_numpy(outputs):
    return [y.numpy().view(BF16) if y.dtype == paddle.bfloat16 else y.numpy() for y in as_tuple(outputs)]
