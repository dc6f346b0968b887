"""opweld new, list and describe."""

import dataclasses
import json
import math

import numpy as np
import pytest

import opweld
from opweld import reference


def test_new_writes_an_operator_that_works(workshop, command):
    status, output, _ = command("new", "ops/my-op", "--domain", "acme")
    assert status == 0
    assert "opweld check ops/my-op" in output
    library = opweld.load("ops/my-op")
    assert (library.domain, library.ops.my_op.schema.name) == ("acme", "MyOp")
    assert library.ops.my_op(np.float32([[1, 2]]), np.float32([1, 0]), scale=3).tolist() == [[6, 6]]


def test_new_never_overwrites(workshop, command):
    command("new", "taken")
    (workshop / "taken" / "taken.hpp").write_text("mine")
    status, _, errors = command("new", "taken", "--cuda")
    assert (status, errors) == (2, "opweld: taken exists already; choose another name\n")
    assert {f.name for f in (workshop / "taken").iterdir()} == {"taken.hpp", "taken.cpp"}
    assert (workshop / "taken" / "taken.hpp").read_text() == "mine"


@pytest.mark.parametrize(
    "arguments",
    [
        ["9lives"],
        ["a b"],
        ['a"b'],
        ["é"],
        ["t"],
        ["."],
        ["class"],
        ["ok", '--domain=a"'],
        ["opweld"],
    ],
)
def test_new_refuses_a_name_that_could_not_work(workshop, command, arguments):
    assert command("new", *arguments)[0] == 2
    assert not list(workshop.iterdir())


def test_list(features, command):
    assert "y = project(x, w, bias=None, /)" in command("list", features.path)[1]
    listed = json.loads(command("list", "--json")[1])
    assert [op["name"] for op in listed] == [op.schema.name for op in opweld.ops]


def test_describe(features, command):
    text = command("describe", "project", features.path)[1]
    assert "w: float32 or float16, [k, n], may be a constant" in text
    assert "packed: cpu, needs constant weights" in text
    schema = json.loads(command("describe", "RunningSumNd", features.path, "--json")[1])
    assert (schema["name"], schema["version"]) == ("RunningSum", 2)
    assert schema["variants"][1]["outputs"] == ["bfloat16", "int32"]


def test_describe_names_what_there_is(command):
    status, _, errors = command("describe", "HcPree")
    assert status == 2
    assert "no operator 'HcPree'; it has" in errors
    assert "opweld describe OP PATH" in errors


def test_usual_slips_are_named(features, command, capsys):
    assert "opweld describe Project /" in command("describe", features.path, "Project")[2]
    assert command("doctor", "no.onnx")[::2] == (2, "opweld: no.onnx: No such file or directory\n")
    status, _, errors = command()
    assert status == 2 and "List the operators of a library" in errors
    with pytest.raises(SystemExit):
        command("check", "MaxPool")
    assert "--op MaxPool" in capsys.readouterr().err


def test_an_authors_values_stay_values(features):
    schema = features.ops.attributes.schema
    odd = dataclasses.replace(schema.attributes[1], default=-math.inf, doc="a | <b>\n# *c*")
    schema = dataclasses.replace(schema, attributes=(odd,))
    assert json.loads(reference.to_json(schema))["attributes"][0]["default"] == "-Infinity"
    assert r"a \| \<b\> \# \*c\* |" in reference.to_markdown("features", [schema])
