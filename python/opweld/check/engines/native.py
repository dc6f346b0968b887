"""The library's own C ABI. Here each kernel can be forced, and its memory watched."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

import opweld
from opweld.check.engines import Array, Engine, Inputs, Node
from opweld.check.frame import Frame, Setting, bits, holds_poison
from opweld.check.outcome import Fault


@dataclass(frozen=True)
class NativeFunction:
    node: Node
    instance: opweld.Instance

    def frame(self, inputs: Inputs, setting: Setting | None = None) -> Frame:
        return Frame(self.node, self.instance, inputs, setting or Setting())

    def __call__(self, inputs: Inputs) -> list[Array]:
        results = self.frame(inputs).run()
        if any(holds_poison(result).any() for result in results):
            self._expect_written(results, self.frame(inputs, Setting(outputs=0)).run())
        return results

    def _expect_written(self, poisoned: list[Array], zeroed: list[Array]) -> None:
        """A result that only happens to look like the poison does so in both runs."""
        for info, first, second in zip(
            self.node.operator.schema.results, poisoned, zeroed, strict=True
        ):
            if first.shape != second.shape:
                continue
            kept = holds_poison(first) & ~holds_poison(second)
            if kept.any():
                how = "read before being written" if bits(second)[kept].any() else "never written"
                raise Fault(
                    "unwritten",
                    f"{kept.sum()} of {kept.size} elements of '{info.name}' are {how}; "
                    f"the first is {info.name}{np.argwhere(kept)[0].tolist()}",
                )


class Native(Engine):
    takes_views = True
    saves = True

    def devices(self) -> Sequence[str]:
        cuda = self.library.native.cuda
        return ("cpu", "cuda") if cuda and cuda.device_count() else ("cpu",)

    def prepare(self, node: Node) -> NativeFunction:
        instance = node.operator.bind(node.device, **node.attributes, **node.constants)
        return NativeFunction(node, instance)

    def save(self, node: Node) -> bytes:
        return self.prepare(node).instance.save()

    def load(self, node: Node, saved: bytes) -> NativeFunction:
        return NativeFunction(node, node.operator.load(saved, node.device))


ENGINE = Native
