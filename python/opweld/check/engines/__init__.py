"""The engines that `opweld check` runs operators in. Each module here is one, named after it.

A module defines `ENGINE`, a subclass of `Engine`. Only a worker process imports it, so it imports
its framework at the top; if that is not installed, the engine is reported as skipped.
"""

from __future__ import annotations

import abc
import pkgutil
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from numpy.typing import NDArray

import opweld
from opweld.check.outcome import Skipped

__all__ = ["Array", "Engine", "Function", "Inputs", "Node", "Skipped", "names"]

NATIVE = "native"
ANY_KERNEL = -1
# What a column of the report does not show.
NOTES = {"tensorrt": "its plugin interface in opweld's own host, not TensorRT itself"}

Array = NDArray[Any]  # on the CPU, whatever the device; bfloat16 is ml_dtypes'
Inputs = Sequence[Array | None]  # one per input of the schema, constants too; None if left out
Function = Callable[[Inputs], Sequence[Array]]  # returns schema.results, cut to their counts


@dataclass(frozen=True)
class Node:
    """One use of an operator in a model."""

    operator: opweld.Operator
    device: str  # "cpu" or "cuda"
    attributes: Mapping[str, Any]  # the rest keep their defaults; lists are tuples
    inputs: Inputs  # of the first call; later ones keep the types and ranks, but not the sizes
    constants: Mapping[str, Array]  # weights that never change; an engine may ignore this
    kernel: int = ANY_KERNEL  # only the native engine can choose

    def output_types(self) -> tuple[str, ...]:
        kinds = [None if x is None else x.dtype.name for x in self.inputs]
        index = self.operator.bind(**self.attributes).variant(kinds)
        return self.operator.schema.variants[index].outputs


class Engine(abc.ABC):
    """Any method raises `Skipped(reason)` for what the engine cannot do. Other errors fail."""

    takes_views = False  # strided and misaligned inputs reach the operator as they are
    takes_threads = True  # several threads may call one Function at once
    saves = False  # it has `save` and `load`

    def __init__(self, library: opweld.Library) -> None:
        """Register the library with the engine."""
        self.library = library

    def devices(self) -> Sequence[str]:
        """Those that it can use on this machine."""
        return ("cpu",)

    @abc.abstractmethod
    def prepare(self, node: Node) -> Function:
        """Do what the engine does when it loads a model."""

    def save(self, node: Node) -> bytes:
        """The engine's own saved form of the node."""
        raise NotImplementedError

    def load(self, node: Node, saved: bytes) -> Function:
        """What `prepare` gives, with the attributes and constants taken from `saved`."""
        raise NotImplementedError


def names() -> list[str]:
    """Every engine, in the order of the report's columns."""
    found = {module.name for module in pkgutil.iter_modules(__path__)}
    usual = [name for name in (NATIVE, *opweld.ENGINES) if name in found]
    return usual + sorted(name for name in found - set(usual) if not name.startswith("_"))
