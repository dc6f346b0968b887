"""One custom call to the handler in hosts/jax, on arrays that are not split over devices."""

from __future__ import annotations

import ctypes
import functools
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp

from opweld._native import PREFIX
from opweld._native._core import Error, Instance
from opweld.jax._shapes import output_shapes
from opweld.library import Library
from opweld.schema import Schema

# The second allocates its workspace as it runs.
TARGETS = ("opweld", "opweld_allocating")

_adapter = ctypes.CDLL(str(PREFIX / "lib" / "libopweld_jax.so"))
_adapter.opweld_jax_add.argtypes = (ctypes.c_char_p, ctypes.c_void_p, ctypes.c_int32)
_adapter.opweld_jax_add.restype = None
_adapter.opweld_jax_handler.argtypes = (ctypes.c_bool, ctypes.c_bool)
_adapter.opweld_jax_handler.restype = ctypes.c_void_p


def _register_targets() -> None:
    for target, allocates in zip(TARGETS, (False, True), strict=True):
        cpu, cuda = (
            jax.ffi.pycapsule(_adapter.opweld_jax_handler(on_gpu, allocates))
            for on_gpu in (False, True)
        )
        jax.ffi.register_ffi_target(target, cpu, platform="cpu")
        jax.ffi.register_ffi_target(target, {"initialize": cuda, "execute": cuda}, platform="CUDA")


_register_targets()


def name_of(schema: Schema) -> str:
    return f"{schema.domain}::{schema.name} version {schema.version}"


def add(library: Library) -> None:
    for index, operator in enumerate(library.ops):
        _adapter.opweld_jax_add(name_of(operator.schema).encode(), library.native.address, index)


class Call:
    """An operator with its attributes. It takes one array or None for each input."""

    def __init__(self, schema: Schema, instance: Instance) -> None:
        for output in schema.results:
            if output.count is not None:
                raise Error(
                    f"{schema.name}: the size of output '{output.name}' depends on the data, and "
                    "JAX needs every shape before it runs; opweld.ops can run this operator"
                )
        self.schema = schema
        self.instance = instance

    def output_types(self, inputs: Sequence[Any]) -> list[Any]:
        names = [None if x is None else x.dtype.name for x in inputs]
        types = [jnp.dtype(t) for t in self.schema.variants[self.instance.variant(names)].outputs]
        for output, dtype in zip(self.schema.outputs, types, strict=True):
            if jax.dtypes.canonicalize_dtype(dtype) != dtype:
                raise Error(
                    f"{self.schema.name}: output '{output.name}' is {dtype}, which JAX has only "
                    "when jax_enable_x64 is set"
                )
        return types

    def __call__(self, inputs: Sequence[Any]) -> list[Any]:
        operands = [x for x in inputs if x is not None]
        shapes = [None if x is None else x.shape for x in inputs]
        types = self.output_types(inputs)
        # Inside shard_map, a result varies over every axis that an operand varies over.
        like = jax.make_jaxpr(_combine)(*operands).out_avals[0]

        def result(shape: Sequence[Any], dtype: Any) -> Any:
            return like.update(shape=shape, dtype=dtype, weak_type=False)

        results = [*map(result, output_shapes(self.schema, self.instance, shapes), types)]
        given = "".join("0" if x is None else "1" for x in inputs)
        text = f"{name_of(self.schema)}\n{given}\n".encode() + self.instance.save()

        def launch(workspace: int | None, *arrays: Any) -> list[Any]:
            scratch = [result((workspace,), jnp.dtype("uint8"))] if workspace else []
            call = jax.ffi.ffi_call(TARGETS[workspace is None], results + scratch)
            return list(call(*arrays, call=text)[: len(results)])

        cpu, cuda = (self._workspace(shapes, device) for device in ("cpu", "cuda"))
        if cpu == cuda:
            return launch(cpu, *operands)
        branches = {"default": cpu, "cuda": cuda}
        return list(
            jax.lax.platform_dependent(
                *operands, **{key: functools.partial(launch, n) for key, n in branches.items()}
            )
        )

    def _workspace(self, shapes: Sequence[Sequence[Any] | None], device: str) -> int | None:
        """In bytes; None if it grows with a symbolic extent."""
        known = [
            None if shape is None else [-1 if jax.export.is_symbolic_dim(n) else n for n in shape]
            for shape in shapes
        ]
        return self.instance.bound(known, known, device)[2]


def _combine(*arrays: Any) -> Any:
    """A scalar that depends on every array. It is traced for its type, and never runs."""
    return sum(map(jnp.any, arrays))
