"""ONNX Runtime: a session of one node, beside Add and a custom operator written by hand."""

from pathlib import Path

import numpy as np
import onnxruntime
from onnx import TensorProto, helper

import opweld
from calls import CHAIN
from opweld.onnxruntime import IR_VERSION, ONNX_OPSET

TESTING = Path(opweld.cmake_prefix()) / "testing"


def contenders(nodes=1):
    x = np.ones(8, np.float32)

    def call(op_type, domain, arity, library=None):
        names = [f"t{i}" for i in range(nodes + 1)]
        chain = [
            helper.make_node(op_type, [names[i]] * arity, [names[i + 1]], domain=domain)
            for i in range(nodes)
        ]
        first, last = (
            helper.make_tensor_value_info(names[i], TensorProto.FLOAT, ["n"]) for i in (0, -1)
        )
        versions = {domain: 1, "": ONNX_OPSET}
        model = helper.make_model(
            helper.make_graph(chain, op_type, [first], [last]),
            opset_imports=[helper.make_opsetid(*item) for item in versions.items()],
            ir_version=IR_VERSION,
        )
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        if library:
            options.register_custom_ops_library(str(library))
        session = onnxruntime.InferenceSession(model.SerializeToString(), options)
        wanted, feeds = [last.name], {first.name: x}
        return lambda: session.run(wanted, feeds)[0]

    found = {"opweld": call("Twice", "features", 1, TESTING / "libfeatures.so")}
    # It is built only where ONNX Runtime's headers are.
    if (native := TESTING / "libort_native.so").exists():
        found["hand-written custom op"] = call("Twice", "native", 1, native)
    found["built-in Add"] = call("Add", "", 2)
    return found


def chain_contenders():
    return contenders(CHAIN)
