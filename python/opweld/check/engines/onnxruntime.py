"""ONNX Runtime: a model of one node, with dynamic sizes, and constants as initializers."""

from __future__ import annotations

from collections.abc import Sequence

import onnx  # noqa: F401 - without it no model can be made, and the engine is skipped
import onnxruntime

import opweld.onnxruntime
from opweld.check.engines import Array, Engine, Function, Inputs, Node

_PROVIDERS = {"cpu": "CPUExecutionProvider", "cuda": "CUDAExecutionProvider"}


class OnnxRuntime(Engine):
    saves = True

    def devices(self) -> Sequence[str]:
        available = onnxruntime.get_available_providers()
        return [device for device, provider in _PROVIDERS.items() if provider in available]

    def prepare(self, node: Node) -> Function:
        return self.load(node, self.save(node))

    def save(self, node: Node) -> bytes:
        inputs = [
            None if x is None else (x.dtype.name, [None] * x.ndim)
            for info, x in zip(node.operator.schema.inputs, node.inputs, strict=True)
            if info.name not in node.constants
        ]
        model = opweld.onnxruntime.make_model(
            node.operator, inputs, node.attributes, node.constants
        )
        return bytes(model.SerializeToString())

    def load(self, node: Node, saved: bytes) -> Function:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 2
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        if node.device == "cuda":
            options.add_session_config_entry("session.disable_cpu_ep_fallback", "1")
        opweld.onnxruntime.register(options, self.library)
        session = onnxruntime.InferenceSession(
            saved, options, [_PROVIDERS[node.device]], enable_fallback=False
        )

        def call(inputs: Inputs) -> list[Array]:
            feeds = {
                info.name: x
                for info, x in zip(node.operator.schema.inputs, inputs, strict=True)
                if x is not None and info.name not in node.constants
            }
            return opweld.onnxruntime.run(session, feeds)

        return call


ENGINE = OnnxRuntime
