"""predict.py FOLDER LIBRARY...: runs a saved model in Paddle Inference, as a service would."""

import sys
from pathlib import Path

import numpy as np
from paddle import inference

import opweld.paddle

folder = Path(sys.argv[1])


def load(name="model"):
    config = inference.Config(str(folder / f"{name}.json"), str(folder / "model.pdiparams"))
    config.disable_glog_info()
    config.set_cpu_math_library_num_threads(2)
    return inference.create_predictor(config)


def predict(predictor, x):
    predictor.get_input_handle(predictor.get_input_names()[0]).copy_from_cpu(x)
    predictor.run()
    return [predictor.get_output_handle(n).copy_to_cpu() for n in predictor.get_output_names()]


def attempt(name, action):
    try:
        action()
    except Exception as error:
        (folder / f"{name}.txt").write_text(str(error))


attempt("unregistered", load)
for path in sys.argv[2:]:
    opweld.paddle.register(opweld.load(path))
attempt("newer", lambda: load("newer"))
with np.load(folder / "inputs.npz") as inputs:
    attempt("damaged", lambda: predict(load("damaged"), inputs["0"]))
    first = load()
    for name, predictor in zip(inputs, [first, first.clone(), first, load()], strict=True):
        np.savez(folder / f"{name}.npz", *predict(predictor, inputs[name]))
