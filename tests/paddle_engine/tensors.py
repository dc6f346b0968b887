import numpy as np

from opweld.check.engines import paddle as engine

to_numpy = engine.from_paddle


def to_paddle(inputs):
    """Converts the arrays, and leaves whatever else is there."""
    return [engine.to_paddle(x) if isinstance(x, np.ndarray | np.generic) else x for x in inputs]
