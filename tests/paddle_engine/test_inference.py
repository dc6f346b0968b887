import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from function_cases import EVERY_ATTRIBUTE, draw, hc_pre_inputs

import opweld

paddle = pytest.importorskip("paddle")


class Model(paddle.nn.Layer):
    """Operators of three libraries, after a convolution that the predictor gives to oneDNN."""

    def __init__(self, ops, acme, layout):
        super().__init__()
        self.ops, self.acme = ops, acme
        self.conv = paddle.nn.Conv2D(3, 64, 1, data_format=layout)
        self.conv.weight.set_value(draw(64, 3, 1, 1))
        self.weights = paddle.nn.ParameterList(
            paddle.create_parameter(w.shape, "float32")
            for w in (*hc_pre_inputs(1)[1:], draw(64, 2))
        )
        for parameter in self.weights:
            parameter.set_value(draw(*parameter.shape) / 128)

    def forward(self, x):
        fn, scale, base, w = self.weights[0], self.weights[1], self.weights[2], self.weights[3]
        streams, positives = self.ops.running_sum(self.conv(x))
        y, post, _ = opweld.paddle.ops.hc_pre(streams, fn, scale, base, hc_eps=1e-3)
        means = self.acme.row_mean(self.ops.twice(streams), scale=0.5).flatten()
        values, places = self.ops.positives(means)
        changed = self.ops.attributes(values, **EVERY_ATTRIBUTE)
        return self.ops.project(y, w), post, positives, places, changed


@pytest.fixture(scope="module", params=["NCHW", "NHWC"])
def served(request, ops, features, row_mean, tmp_path_factory):
    """Saves a model and runs it in a new process. Returns the folder and the model."""
    folder = tmp_path_factory.mktemp("paddle")
    model = Model(ops, opweld.paddle.register(row_mean), request.param)
    image = [3, 4, 64] if request.param == "NCHW" else [5, 4, 3]
    paddle.jit.save(model, str(folder / "model"), [paddle.static.InputSpec([None, *image])])
    text = (folder / "model.json").read_text()
    (folder / "newer.json").write_text(text.replace("running_sum_v2", "running_sum_v3"))
    (folder / "damaged.json").write_text(text.replace('"-0.25"', '"-0.25x"'))
    inputs = {str(i): draw(n, *image) for i, n in enumerate([2, 8, 1, 8])}
    np.savez(folder / "inputs.npz", **inputs)
    script = Path(__file__).with_name("predict.py")
    command = [sys.executable, script, folder, row_mean.path, features.path]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    return folder, model


def test_predictors_and_their_clones_match_eager_mode(served):
    folder, model = served
    with np.load(folder / "inputs.npz") as inputs:
        for name, x in inputs.items():
            with np.load(folder / f"{name}.npz") as outputs:
                for got, expected in zip(outputs.values(), model(paddle.to_tensor(x)), strict=True):
                    np.testing.assert_array_equal(got, expected.numpy(), strict=True)


def test_what_cannot_run_is_refused_and_the_process_lives(served):
    refusals = {file.stem: file.read_text() for file in served[0].glob("*.txt")}
    assert refusals.keys() == {"unregistered", "newer", "damaged"}
    assert "attribute 'gains' must hold numbers as text, got \"-0.25x\"" in refusals["damaged"]
