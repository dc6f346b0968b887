"""Copies of a call's tensors, for timings that rotate over them."""

from __future__ import annotations

import ctypes
import itertools
import math
from collections.abc import Callable

import numpy as np

from opweld import _driver, timing
from opweld.check.data import layouts_of
from opweld.check.engines import Node
from opweld.check.frame import BOUNDARY, aligned_bytes


class TensorSets:
    def __init__(self, node: Node) -> None:
        self._node, schema = node, node.operator.schema
        first = node.operator.bind(node.device, **node.attributes, **node.constants)
        self._layouts = layouts_of(node.inputs)
        plan = first.plan(self._layouts, node.device)
        outputs = zip(plan.shapes, schema.variants[plan.variant].outputs, strict=True)
        sizes = [0 if x is None else x.nbytes for x in node.inputs]
        sizes += [math.prod(shape) * np.dtype(kind).itemsize for shape, kind in outputs]
        self.bytes = sum(sizes)  # that a call must read and write
        self.count = timing.set_count(self.bytes, node.device)

        # An instance holds its own constants, so those rotate with the instances.
        self._instances = [first] + [
            node.operator.bind(node.device, **node.attributes, **node.constants)
            if node.constants
            else first
            for _ in range(self.count - 1)
        ]
        *offsets, stride = itertools.accumulate((n + -n % BOUNDARY for n in sizes), initial=0)
        image = np.zeros(stride, np.uint8)
        for offset, x in zip(offsets, node.inputs, strict=False):
            if x is not None:
                np.ndarray(x.shape, x.dtype, image, offset, x.strides)[...] = x
        self._blocks: list[object] = []
        start = self._allocate(stride * self.count)
        self._addresses = []
        for index in range(self.count):
            self._copy(start + index * stride, image.ctypes.data, stride)
            addresses = [start + index * stride + offset for offset in offsets]
            self._addresses.append((addresses[: len(node.inputs)], addresses[len(node.inputs) :]))

    def caller(self, kernel: int) -> Callable[..., None]:
        """A function of a set's index and, on a GPU, of the stream."""
        plans = [one.plan(self._layouts, self._node.device, kernel) for one in self._instances]
        workspace = self._allocate(plans[0].workspace_bytes)
        calls = [(plan.run, *pair) for plan, pair in zip(plans, self._addresses, strict=True)]

        def call(index: int, stream: int = 0) -> None:
            run, inputs, outputs = calls[index]
            run(inputs, outputs, workspace, stream)

        return call

    def _allocate(self, size: int) -> int:
        if self._node.device == "cpu":
            self._blocks.append(block := aligned_bytes(size))
            return int(block.ctypes.data)
        self._blocks.append(memory := _driver.Memory(size))
        return memory.handle

    def _copy(self, to: int, source: int, size: int) -> None:
        cuda = self._node.operator.library.native.cuda
        (cuda.copy if cuda and self._node.device == "cuda" else ctypes.memmove)(to, source, size)
