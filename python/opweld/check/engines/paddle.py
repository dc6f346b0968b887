"""Paddle, in eager mode. A saved node is run by Paddle Inference."""

from __future__ import annotations

import functools
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import paddle

import opweld
import opweld.paddle
from opweld.check.engines import Array, Engine, Function, Inputs, Node, Skipped


def to_paddle(array: Array, device: str = "cpu") -> Any:
    # Paddle exchanges bfloat16 with NumPy as uint16.
    plain = array.view(np.uint16) if array.dtype.name == "bfloat16" else array
    return paddle.to_tensor(np.array(plain, order="C"), place=device.replace("cuda", "gpu:0"))


def from_paddle(outputs: Any) -> list[Array]:
    tensors = outputs if isinstance(outputs, list | tuple) else [outputs]
    return [tensor.numpy().view(tensor.dtype.name.lower()) for tensor in tensors]


class Paddle(Engine):
    saves = True

    def __init__(self, library: opweld.Library) -> None:
        super().__init__(library)
        self._ops = opweld.paddle.register(library)

    def devices(self) -> Sequence[str]:
        has_both = self.library.native.cuda and paddle.device.cuda.device_count()
        return ("cpu", "cuda") if has_both else ("cpu",)

    def prepare(self, node: Node) -> Function:
        function = self._bind(node)
        return lambda inputs: from_paddle(
            function(*(x if x is None else to_paddle(x, node.device) for x in inputs))
        )

    def save(self, node: Node) -> bytes:
        with paddle.pir_utils.IrGuard(), paddle.static.program_guard(paddle.static.Program()):
            inputs = [
                x if x is None else paddle.static.data(f"x{i}", [-1] * x.ndim, x.dtype.name)
                for i, x in enumerate(node.inputs)
            ]
            outputs = paddle.utils.flatten(self._bind(node)(*inputs))
            given = [x for x in inputs if x is not None]
            with tempfile.TemporaryDirectory() as folder:
                executor = paddle.static.Executor(paddle.CPUPlace())
                paddle.static.save_inference_model(f"{folder}/model", given, outputs, executor)
                return Path(folder, "model.json").read_bytes()

    def load(self, node: Node, saved: bytes) -> Function:
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, "model.json").write_bytes(saved)
            config = paddle.inference.Config(f"{folder}/model.json", f"{folder}/model.pdiparams")
            config.disable_glog_info()
            if node.device == "cuda":
                config.enable_use_gpu(0, 0)
            predictor = paddle.inference.create_predictor(config)

        def call(inputs: Inputs) -> list[Array]:
            given = [to_paddle(x, node.device) for x in inputs if x is not None]
            return from_paddle(predictor.run(given))

        return call

    def _bind(self, node: Node) -> Callable[..., Any]:
        kinds = [x.dtype.name for x in node.inputs if x is not None] + list(node.output_types())
        for kind in sorted({"uint16", "uint32", "uint64"}.intersection(kinds)):
            raise Skipped(f"Paddle cannot make a tensor of {kind}")
        function = getattr(self._ops, node.operator.schema.snake_name)
        return functools.partial(function, **node.attributes)


ENGINE = Paddle
