"""JAX. A node is saved as an exported program."""

from __future__ import annotations

import functools
import os
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np

import opweld
import opweld.jax
from opweld.check.engines import Array, Engine, Function, Inputs, Node, Skipped


class Jax(Engine):
    saves = True

    def __init__(self, library: opweld.Library) -> None:
        super().__init__(library)
        # Several workers share a GPU, and each would take three quarters of it.
        os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
        jax.config.update("jax_enable_x64", True)
        self._ops = opweld.jax.register(library)

    def devices(self) -> Sequence[str]:
        has_both = self.library.native.cuda and jax.default_backend() == "gpu"
        return ("cpu", "cuda") if has_both else ("cpu",)

    def prepare(self, node: Node) -> Function:
        return _on_numpy(self._bind(node), node.device)

    def save(self, node: Node) -> bytes:
        exported = jax.export.export(
            jax.jit(self._bind(node)),
            platforms=[node.device],
            disabled_checks=opweld.jax.export_checks,
        )(*node.inputs)
        try:
            return bytes(exported.serialize())
        except ImportError as error:
            raise Skipped(str(error)) from None

    def load(self, node: Node, saved: bytes) -> Function:
        return _on_numpy(jax.export.deserialize(bytearray(saved)).call, node.device)

    def _bind(self, node: Node) -> Callable[..., Any]:
        schema = node.operator.schema
        if schema.results != schema.outputs:
            raise Skipped("JAX has no outputs whose size depends on the data")
        return functools.partial(getattr(self._ops, schema.snake_name), **node.attributes)


def _on_numpy(function: Callable[..., Any], device: str) -> Function:
    def call(inputs: Inputs) -> list[Array]:
        outputs = function(*jax.device_put(list(inputs), jax.devices(device)[0]))
        return [np.asarray(output) for output in jax.tree.leaves(outputs)]

    return call


ENGINE = Jax
