"""A Python function of the author's, as the oracle or as the peer of a benchmark."""

from __future__ import annotations

import contextlib
import functools
import importlib
import inspect
import runpy
import sys
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from opweld._native._core import Error
from opweld.check.engines import Array, Inputs
from opweld.schema import Schema


class Against:
    """It takes the inputs in order, and by keyword the attributes that it has parameters for."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.function = _find(name)
        self.uses_torch = _uses_torch(self.function)
        self._parameters: Mapping[str, inspect.Parameter] = {}
        with contextlib.suppress(ValueError):  # functions written in C may have no signature
            self._parameters = inspect.signature(self.function).parameters

    def takes(self, attribute: str) -> bool:
        return attribute in self._parameters or any(
            parameter.kind == parameter.VAR_KEYWORD for parameter in self._parameters.values()
        )

    def _expect_takes(self, schema: Schema, attributes: Mapping[str, Any]) -> None:
        """An attribute that it has no parameter for must be at its default."""
        for info in schema.attributes:
            if (
                not self.takes(info.name)
                and attributes.get(info.name, info.default) != info.default
            ):
                raise Error(f"it has no parameter '{info.name}'")

    def bound(
        self, schema: Schema, attributes: Mapping[str, Any], inputs: Inputs, device: str = "cpu"
    ) -> Callable[[], Any]:
        """The call, on copies of the inputs."""
        self._expect_takes(schema, attributes)
        arguments = [None if x is None else x.copy("K") for x in inputs]
        while arguments[-1] is None:
            arguments.pop()
        if self.uses_torch:
            from opweld.check.engines._tensors import to_torch

            arguments = [None if x is None else to_torch(x, device) for x in arguments]
        values = {a.name: attributes.get(a.name, a.default) for a in schema.attributes}
        keywords = {name: value for name, value in values.items() if self.takes(name)}
        return functools.partial(self.function, *arguments, **keywords)

    def __call__(
        self, schema: Schema, attributes: Mapping[str, Any], inputs: Inputs
    ) -> list[Array]:
        returned = self.bound(schema, attributes, inputs)()
        results = returned if isinstance(returned, Sequence) else [returned]
        if len(results) != len(schema.results):
            raise Error(f"expected {len(schema.results)} results, got {len(results)}")
        return [np.asarray(x.detach().cpu() if hasattr(x, "detach") else x) for x in results]


@functools.cache
def load(name: str) -> Against:
    return Against(name)


def may_import_torch(name: str) -> bool:
    """A guess that runs none of the author's code."""
    place = name.rpartition(":")[0]
    file = Path(place if place.endswith(".py") else f"{place.replace('.', '/')}.py")
    return not file.is_file() or b"torch" in file.read_bytes()


def _find(name: str) -> Callable[..., Any]:
    place, _, member = name.rpartition(":")
    if not place or not member:
        raise Error(f"--against must be module:function or file.py:function, got {name!r}")
    is_file = place.endswith(".py")
    sys.path.append(str(Path(place).resolve().parent if is_file else Path.cwd()))
    try:
        members = runpy.run_path(place) if is_file else vars(importlib.import_module(place))
    except Exception as error:
        raise Error(f"--against {name}: {type(error).__name__}: {error}") from None
    function: Callable[..., Any] | None = members.get(member)
    if not callable(function):
        raise Error(f"--against {name}: {place} has no function {member!r}")
    return function


def _uses_torch(function: Any) -> bool:
    """Whether it, or anything that its module imports by name, comes from PyTorch."""
    neighbours = getattr(inspect.unwrap(function), "__globals__", {}).values()
    homes = (
        item.__name__ if inspect.ismodule(item) else getattr(item, "__module__", None)
        for item in (function, *neighbours)
    )
    return any(str(home).partition(".")[0] == "torch" for home in homes)
