"""Hands a result to the array library of the call's first input."""

from __future__ import annotations

import sys
from dataclasses import dataclass
from typing import Any

import numpy as np


@dataclass
class _Result:
    capsule: Any
    device: tuple[int, int]

    def __dlpack__(self, **_: Any) -> Any:
        # The call has already waited for the kernel, so the consumer's stream does not matter.
        return self.capsule

    def __dlpack_device__(self) -> tuple[int, int]:
        return self.device


def adopt(like: Any, capsule: Any, device_type: int, device_id: int) -> Any:
    """An array of the kind of `like`; failing that a NumPy array, or on a GPU a DLPack tensor."""
    result = _Result(capsule, (device_type, device_id))
    if hasattr(like, "__array_namespace__"):
        return like.__array_namespace__().from_dlpack(result)
    for kind in type(like).__mro__:
        package = sys.modules.get(kind.__module__.partition(".")[0])
        if package is not None and hasattr(package, "from_dlpack"):
            return package.from_dlpack(result)
    on_cpu = device_type == 1
    return np.from_dlpack(result) if on_cpu else result
