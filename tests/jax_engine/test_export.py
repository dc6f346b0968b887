import subprocess
import sys

import numpy as np
import pytest
from function_cases import EVERY_ATTRIBUTE, assert_same, draw, hc_pre_inputs

import opweld

jax = pytest.importorskip("jax")


def export(function, shapes, inputs, platforms=("cpu", "cuda")):
    specs = jax.export.symbolic_args_specs(tuple(inputs), tuple(shapes))
    checks = opweld.jax.export_checks
    return jax.export.export(jax.jit(function), disabled_checks=checks, platforms=platforms)(*specs)


@pytest.mark.parametrize(
    ("name", "attributes", "shapes", "result", "calls"),
    [
        ("attributes", EVERY_ATTRIBUTE, ["n"], "(2*n,)", [[draw(3)], [draw(8)]]),
        ("running_sum", {}, ["b, n"], "(b, n)", [[draw(2, n)] for n in (8, 640, 1)]),
        ("project", {}, ["b, k", "j, 2"], "(b, 2)", [[draw(4, 3), draw(3, 2)]]),
        ("exceeds", {}, ["a, 1", "b"], "(a, b)", [[draw(3, 1), draw(4)]]),
        ("exceeds", {}, ["a", "b"], None, [[draw(1), draw(4)], [draw(4), draw(1)]]),
        ("pick", {"steps": [2]}, ["n", "m"], None, [[draw(3), np.int32([2, 1, 0])]]),
    ],
)
def test_symbolic_shapes(ops, features, put, name, attributes, shapes, result, calls):
    exported = export(lambda *xs: getattr(ops, name)(*xs, **attributes), shapes, calls[0])
    assert result in (None, str(exported.out_avals[0].shape))
    for inputs in calls:
        expected = features.operator(name)(*inputs, **attributes)
        assert_same(exported.call(*map(put, inputs)), expected)


def test_symbolic_batch_of_the_built_in_operator():
    function = jax.vmap(opweld.jax.ops.hc_pre, (0, None, None, None))
    exported = export(function, ["b, t, 4, 64", None, None, None], hc_pre_inputs(1, 1))
    inputs = jax.device_put(hc_pre_inputs(2, 5), jax.devices("cpu")[0])
    assert_same(exported.call(*inputs), opweld.ops.hc_pre(*hc_pre_inputs(2, 5)))


def test_symbols_that_cannot_agree_are_refused_and_others_are_checked_later(ops, put):
    inputs = [draw(2, 3), draw(4, 2)]
    with pytest.raises(opweld.Error, match=r"Project: .*expected k, got k \+ 1"):
        export(ops.project, ["b, k", "k + 1, 2"], inputs)
    exported = export(ops.project, ["b, k", "j, 2"], inputs)
    with pytest.raises(jax.errors.JaxRuntimeError, match=r"Project: .*expected 3, got 4"):
        exported.call(*map(put, inputs)).block_until_ready()


LOAD = """
import sys, jax, numpy, opweld.jax
exported = jax.export.deserialize(bytearray(sys.stdin.buffer.read()))
x = numpy.float32([1, 2])
try:
    exported.call(x).block_until_ready()
except jax.errors.JaxRuntimeError as error:
    print(error)
opweld.jax.register(opweld.load(sys.argv[1]))
print(exported.call(x).tolist())
"""


def test_a_saved_program_runs_in_a_new_process(ops, features):
    pytest.importorskip("flatbuffers")
    exported = export(lambda x: ops.attributes(x, **EVERY_ATTRIBUTE), ["n"], [draw(3)])
    command = [sys.executable, "-c", LOAD, features.path]
    done = subprocess.run(command, input=exported.serialize(), capture_output=True, check=True)
    assert b"features::Attributes version 1, which is not registered" in done.stdout
    expected = features.ops.attributes(np.float32([1, 2]), **EVERY_ATTRIBUTE)
    assert done.stdout.decode().splitlines()[-1] == str(expected.tolist())


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"operator": "features::Twice version 2"}, "Twice version 2, which is not registered"),
        ({"state": lambda state: state[:-1] + b"?"}, "Twice: .*checksum"),
        ({"state": lambda state: state[:4] + b"\2" + state[5:]}, "Twice: .*format 2"),
        ({"state": b""}, "Twice: .*saved state"),
        ({"call": 3}, "needs one attribute, a string"),
        ({"given": "0"}, "Twice: expected 1 inputs"),
        ({"shape": (2,)}, r"Twice: output 'y' must be float32 \[3\]"),
    ],
)
def test_a_program_that_does_not_match_the_library(ops, features, put, change, message):
    state = features.ops.twice.bind().save()
    call = {"given": "1", "operator": "features::Twice version 1", "state": state, "shape": (3,)}
    call |= {key: value(state) if callable(value) else value for key, value in change.items()}
    text = call.get("call", f"{call['operator']}\n{call['given']}\n".encode() + call["state"])
    result = jax.ShapeDtypeStruct(call["shape"], np.float32)
    ops.twice(put(draw(3))).block_until_ready()  # What was planned for this must not serve.
    with pytest.raises(jax.errors.JaxRuntimeError, match=message):
        jax.ffi.ffi_call("opweld", result)(put(draw(3)), call=text).block_until_ready()
