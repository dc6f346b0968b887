"""NumPy arrays as PyTorch tensors, and back."""

from __future__ import annotations

from typing import Any

import numpy as np
import torch

from opweld.check.engines import Array
from opweld.check.frame import BOUNDARY
from opweld.check.outcome import Unfit


def to_torch(array: Array, device: str) -> Any:
    """A copy with the same strides, at the same distance from an aligned address."""
    kind = getattr(torch, array.dtype.name)
    if array.size == 0:
        return torch.empty(array.shape, dtype=kind, device=device)
    if min(array.strides, default=0) < 0:
        raise Unfit("PyTorch has no negative strides")
    strides = [step // array.itemsize for step in array.strides]
    shift = array.ctypes.data % BOUNDARY // array.itemsize
    length = 1 + sum((extent - 1) * step for extent, step in zip(array.shape, strides, strict=True))
    block = np.zeros((shift + length) * array.itemsize, np.uint8)
    np.ndarray(array.shape, array.dtype, block, shift * array.itemsize, array.strides)[...] = array
    storage = torch.from_numpy(block).to(device, copy=True).view(kind)
    return storage.as_strided(array.shape, strides, shift)


def from_torch(tensor: Any) -> Array:
    kind = str(tensor.dtype).removeprefix("torch.")
    if kind == "bfloat16":
        tensor = tensor.view(torch.int16)
    return np.asarray(tensor.cpu().numpy()).view(kind)
