"""A model in ONNX Runtime on the CPU, before and after `opweld rewrite`."""

import collections
import functools
import tempfile
from pathlib import Path

import numpy as np
import onnx

from models import turns, zoo
from models.workloads import workloads
from opweld.rewrite import engine, rewrite


def row(name, seconds):
    runtime, workload = engine.Engine(), workloads("cpu")[name]()
    with tempfile.TemporaryDirectory() as scratch:
        source, target, inputs = (Path(scratch, file) for file in ("in.onnx", "out.onnx", "x.npz"))
        feed = zoo.export(workload.model, workload.inputs, source)
        np.savez(inputs, **feed)
        rewrite(source, target, runtime, inputs=[inputs], say=lambda line: print(" ", line))
        runners = [runtime.open(path) for path in (source, target) * 2]
        nodes = onnx.load(target, load_external_data=False).graph.node
    expected, actual = (runner.session.run(None, feed)[0] for runner in runners[:2])
    contenders = [lambda r=runner: functools.partial(r.seconds, feed, 1) for runner in runners]
    return {
        "case": f"onnxruntime {name}",
        "device": "cpu",
        **turns.compare(contenders, seconds),
        "error": float(np.linalg.norm(actual - expected) / np.linalg.norm(expected)),
        "changes": collections.Counter(node.op_type for node in nodes if node.domain == "opweld"),
    }
