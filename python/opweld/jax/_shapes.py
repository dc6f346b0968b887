"""The shape rule over JAX's extents, which are symbols under jax.export."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import jax

from opweld._native._core import Instance
from opweld.schema import Schema
from opweld.tape import Arithmetic, Tape


def _surely_positive(extent: Any) -> bool:
    try:
        return bool(extent > 0)
    except jax.errors.InconclusiveDimensionOperation:
        return False


class _Symbolic(Arithmetic):
    """`==` on JAX's symbols says whether they are written alike, so no value may rest on it."""

    def maximum(self, a: Any, b: Any) -> Any:
        return jax.core.max_dim(a, b)

    def minimum(self, a: Any, b: Any) -> Any:
        return jax.core.min_dim(a, b)

    def less(self, a: Any, b: Any) -> Any:
        return self.minimum(self.maximum(b - a, 0), 1)

    def equal(self, a: Any, b: Any) -> Any:
        return 1 - self.less(a, b) - self.less(b, a)

    def broadcast(self, a: Any, b: Any) -> Any:
        if not jax.export.is_symbolic_dim(a):
            return b if a == 1 else a
        if not jax.export.is_symbolic_dim(b):
            return a if b == 1 else b
        return a if a == b else a + self.equal(a, 1) * (b - a)

    def may_equal(self, a: Any, b: Any) -> bool:
        return not (_surely_positive(a - b) or _surely_positive(b - a))


def output_shapes(
    schema: Schema, instance: Instance, shapes: Sequence[Sequence[Any] | None]
) -> list[tuple[Any, ...]]:
    return Tape.trace(instance, shapes).evaluate(schema.name, shapes, _Symbolic())
