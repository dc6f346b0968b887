"""A case with its data, and what the oracle makes of it."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace

import numpy as np

import opweld
from opweld.check import data
from opweld.check.against import Against
from opweld.check.case import Case
from opweld.check.engines import ANY_KERNEL, Array, Inputs, Node
from opweld.check.engines.native import Native
from opweld.check.outcome import Unanswered, Unfit
from opweld.schema import Variant


@dataclass(frozen=True)
class Oracle:
    """The reference, in double where the definition allows it; or the author's function."""

    operator: opweld.Operator
    against: Against | None = None
    # Surrounds each run, so that a crash in it is not blamed on the kernel under test.
    running: Callable[[], AbstractContextManager[object]] = contextlib.nullcontext

    def sample(self, case: Case) -> Sample:
        try:
            with self.running():
                return Sample(self, case, data.draw_inputs(self.operator, case))
        except opweld.Error as error:
            raise Unfit(str(error)) from None


@dataclass(frozen=True, eq=False)
class Sample:
    oracle: Oracle
    case: Case
    inputs: Inputs

    def changed(self, inputs: Inputs) -> Sample:
        with self.oracle.running():
            return replace(self, inputs=data.repaired(self.oracle.operator, self.case, inputs))

    def redrawn(self, salt: int) -> Sample:
        """Other values for every input but the constants."""
        with self.oracle.running():
            fresh = data.draw_inputs(self.oracle.operator, self.case, salt)
        tensors = zip(self.oracle.operator.schema.inputs, self.inputs, fresh, strict=True)
        return self.changed(
            [old if i.name in self.case.constants else new for i, old, new in tensors]
        )

    def node(self, device: str, kernel: int = ANY_KERNEL) -> Node:
        operator = self.oracle.operator
        constants = {
            info.name: x
            for info, x in zip(operator.schema.inputs, self.inputs, strict=True)
            if info.name in self.case.constants and x is not None
        }
        return Node(operator, device, self.case.attributes, self.inputs, constants, kernel)

    @functools.cached_property
    def variant(self) -> Variant:
        operator = self.oracle.operator
        index = operator.bind(**self.case.attributes).variant(self.case.types)
        return operator.schema.variants[index]

    @functools.cached_property
    def exact_types(self) -> tuple[str, ...]:
        """Of the oracle's inputs."""
        if self.oracle.against:
            return tuple("float64" if data.is_float(t) else t for t in self.variant.inputs)
        schema = self.oracle.operator.schema
        return (schema.variants + schema.oracles)[self.variant.oracle].inputs

    @functools.cached_property
    def expected(self) -> list[Array]:
        return self.evaluate(self.inputs)

    @functools.cached_property
    def plain(self) -> list[Array]:
        """What the reference gives in the case's own types."""
        return self._run_reference(self.inputs)

    def widened(self, inputs: Inputs) -> list[Array | None]:
        return [
            None if x is None else np.asarray(x).astype(kind, order="C")
            for x, kind in zip(inputs, self.exact_types, strict=True)
        ]

    def evaluate(self, inputs: Inputs) -> list[Array]:
        """The oracle's results for other values of this case's inputs."""
        against = self.oracle.against
        if against is None:
            return self._run_reference(self.widened(inputs))
        with self.oracle.running():
            try:
                schema = self.oracle.operator.schema
                return against(schema, self.case.attributes, self.widened(inputs))
            except Exception as error:
                raise Unanswered(f"{against.name} raised {type(error).__name__}: {error}") from None

    def _run_reference(self, inputs: Inputs) -> list[Array]:
        operator = self.oracle.operator
        reference = len(operator.schema.kernels) - 1
        node = Node(operator, "cpu", self.case.attributes, inputs, {}, reference)
        with self.oracle.running():
            try:
                return Native(operator.library).prepare(node)(inputs)
            except opweld.Error as error:
                raise Unanswered(f"the reference refuses the drawn values: {error}") from None
