"""TensorRT's plugin interface, in opweld's own host. TensorRT itself takes no part."""

from __future__ import annotations

import dataclasses
import pickle
import threading
from collections.abc import Sequence

import numpy as np

from opweld.check.engines import Array, Engine, Inputs, Node, Skipped
from opweld.check.engines.native import Native
from opweld.check.frame import Frame, Setting
from opweld.check.outcome import Fault
from opweld.tensorrt import host
from opweld.tensorrt.fields import PLUGIN_TYPES, encode


def _connected(node: Node, inputs: Inputs) -> dict[int, Array]:
    """The inputs that TensorRT would know of, by their place in the schema."""
    tensors = enumerate(zip(node.operator.schema.inputs, inputs, strict=True))
    return {i: x for i, (info, x) in tensors if x is not None and info.name not in node.constants}


def _describe(node: Node, inputs: Inputs) -> list[host.Tensor]:
    return [host.Tensor(x.dtype.name, x.shape) for x in _connected(node, inputs).values()]


def _define(node: Node) -> host.Plugin:
    schema = node.operator.schema
    used = [tensor.dtype for tensor in _describe(node, node.inputs)] + list(node.output_types())
    if foreign := next((kind for kind in used if kind not in PLUGIN_TYPES), None):
        raise Skipped(f"TensorRT's plugins take no {foreign}")
    omitted = [info.name for info, x in zip(schema.inputs, node.inputs, strict=True) if x is None]
    keywords = {**node.attributes, **node.constants, "omitted_inputs": " ".join(omitted)}
    return host.Creator.of(node.operator, device=node.device).define(
        encode(node.operator, keywords)
    )


class PluginFunction:
    """Runs in the guarded memory of a native call, whose workspace is no more than it needs."""

    def __init__(self, node: Node, engine: host.Engine) -> None:
        self._node = node
        self._instance = node.operator.bind(node.device, **node.attributes, **node.constants)
        self._loaded = host.Creator.of(node.operator, device=node.device).load(engine)
        self._contexts = threading.local()
        # With every extent a wildcard, one set of expressions serves calls of any size.
        wild = [
            host.Tensor(t.dtype, (1,) * len(t.shape), (0,) * len(t.shape)) for t in engine.inputs
        ]
        self._shapes = self._loaded.clone().infer(wild)
        self._first = engine.inputs

    def __call__(self, inputs: Inputs) -> list[Array]:
        dense = [None if x is None else np.array(x, order="C") for x in inputs]
        frame = Frame(self._node, self._instance, dense, Setting())
        given = _describe(self._node, dense)
        outputs = self._shapes.outputs([tensor.shape for tensor in given])
        if (shapes := [tensor.shape for tensor in outputs]) != frame.plan.shapes:
            raise Fault("shape", f"the expressions give {shapes}, not {frame.plan.shapes}")
        profile = [
            dataclasses.replace(
                a, shape=tuple(map(max, a.shape, b.shape)), low=tuple(map(min, a.shape, b.shape))
            )
            for a, b in zip(given, self._first, strict=True)
        ]
        if (asked := self._loaded.clone().configure(profile, outputs)) < frame.plan.workspace_bytes:
            raise Fault("workspace-overrun", f"it asked for {asked} bytes, and needs more")

        if not hasattr(self._contexts, "plugin"):
            self._contexts.plugin = self._loaded.attach()
        sources, targets, workspace = frame.addresses()
        connected = [sources[i] for i in _connected(self._node, dense)]
        self._contexts.plugin.bind((given, outputs), connected, targets, workspace)
        self._contexts.plugin.run()
        return frame.finish()


class TensorRt(Engine):
    saves = True

    def devices(self) -> Sequence[str]:
        return Native(self.library).devices()

    def prepare(self, node: Node) -> PluginFunction:
        return self.load(node, self.save(node))

    def save(self, node: Node) -> bytes:
        return pickle.dumps(_define(node).build(_describe(node, node.inputs)))

    def load(self, node: Node, saved: bytes) -> PluginFunction:
        return PluginFunction(node, pickle.loads(saved))


ENGINE = TensorRt
