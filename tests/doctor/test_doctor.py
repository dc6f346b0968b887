import functools
import json
import shutil
import sys

import numpy as np
import pytest

import opweld
from opweld.build import find_compiler
from opweld.cli import main

onnx = pytest.importorskip("onnx")
onnxruntime = pytest.importorskip("onnxruntime")

IMPORTS = '"": 20, "features": 1, "acme": 1, "shadows": 1, "local": 1, "com.microsoft": 1'
FUNCTION = f'<domain: "local", opset_import: [{IMPORTS}]>'


def parse(text, imports=IMPORTS):
    return onnx.parser.parse_model(f"<ir_version: 9, opset_import: [{imports}]> model {text}")


def one(call, inputs="float[2] x", outputs="float[] y"):
    return f"({inputs}) => ({outputs}) {{ {call} }}"


@pytest.fixture
def doctor(tmp_path, capsys, features):
    """Returns the exit status, and the report."""

    def run(model, *arguments, as_json=True):
        path = tmp_path / "model.onnx"
        path.write_bytes((parse(model) if isinstance(model, str) else model).SerializeToString())
        words = [path, features.path, *arguments, *["--json"] * as_json]
        status = main(["doctor", *map(str, words)])
        printed = capsys.readouterr().out
        return status, json.loads(printed) if as_json else printed

    return run


def problems(report, engine):
    """Leaves out that a build without nvcc has no CUDA kernels."""
    return [
        f"{problem['cause']}: {problem['text']}"
        for group in report["model"]["groups"]
        for problem in group["engines"][engine]["problems"]
        if "CUDA" not in problem["text"]
    ]


def loads_in_onnxruntime(model, library):
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    opweld.onnxruntime.register(options, library)
    try:
        onnxruntime.InferenceSession(model.SerializeToString(), options)
    except Exception:
        return False
    return True


def test_without_a_model_it_lists_the_machine(capsys, features):
    assert main(["doctor", str(features.path)]) == 0
    printed = capsys.readouterr().out
    assert f"onnxruntime {onnxruntime.__version__}" in printed
    assert find_compiler()[0] in printed
    assert "RunningSumNd, version 2" in printed
    assert opweld.library_path() in printed


def test_missing_compilers(capsys, monkeypatch):
    monkeypatch.setenv("CXX", "no-such-compiler")
    monkeypatch.setenv("CUDACXX", "no-such-compiler")
    assert main(["doctor", "--json"]) == 0
    found = json.loads(capsys.readouterr().out)["environment"]
    assert found["C++ compiler"].startswith("not found")
    assert found["nvcc"].startswith("not found")


@pytest.mark.parametrize(
    "model",
    [
        one("y = features.Twice(x)"),
        one("y = features.Attributes<repeats = [2], scale = 2, reverse = 1>(x)"),
        one('y, p = features.RunningSumNd<plugin_version = "2", plugin_namespace = "features">(x)'),
        one("y, p = features.Positives(x)"),
        one("y, p, n = features.Positives(x)"),
        one('y = features.Project(x, w, "")', "float[n, 2] x, float[2, 3] w"),
        one(
            "y = features.Project<w = float[2, 1] {1, 2}, w_shape = [2, 1]>(x, b)",
            "float[2] x, float[1] b",
        ),
        one("y = Relu(x)"),
    ],
)
def test_sound_models(doctor, features, model):
    status, report = doctor(model)
    assert (status, problems(report, "onnxruntime"), problems(report, "tensorrt")) == (0, [], [])
    assert loads_in_onnxruntime(parse(model), features)


@pytest.mark.parametrize(
    ("model", "expected"),
    [
        (
            one("y = features.Twise(x)"),
            "name: no library has an operator 'Twise'; the nearest is 'Twice'",
        ),
        (
            one("y, p = features.running_sum(x)"),
            "the nearest is 'RunningSumNd' in the domain 'features'",
        ),
        (one("y = acme.RowMean(x)"), "no library that was given has the domain 'acme'"),
        (one("y = acme.Twice(x)"), "domain: "),
        (one("y = Twice(x)"), "domain: "),
        (
            one('y = features.Attributes<repeats = "3">(x)'),
            "attribute: attribute 'repeats' must be an int",
        ),
        (one("y = features.Attributes<repeats = 9>(x)"), "'repeats' must be from 1 to 8, got 9"),
        (one("y = features.Attributes(x)"), "attribute: attribute 'repeats' is required"),
        (one("y = features.Attributes<repeats = int64 {1}>(x)"), "got TENSOR"),
        (
            one("y = features.Twice(x)", "int16[2] x", "int16[2] y"),
            "type: input 'x' must be float32 or",
        ),
        (one("y = features.Twice(x)", "string[2] x", "string[2] y"), "got string"),
        (
            one("y = features.Twice(x)", outputs="int8[2] y"),
            "type: output 'y' must be float32, got int8",
        ),
        (
            one("y = features.Project(x, w)", "float[2] x, float16[2, 1] w"),
            "'w' must be float32, got float16",
        ),
        (one("y = features.Project(x)"), "input: input 'w' is required"),
        (one("y = features.Twice(x, x)"), "input: expected each of x at most once, got 2"),
        (
            one("y = features.Positives(x)"),
            "output: expected the outputs values, places, found (optional)",
        ),
    ],
)
def test_faults_in_both_engines(doctor, features, model, expected):
    status, report = doctor(model)
    assert status == 1
    for engine in "onnxruntime", "tensorrt":
        assert expected in problems(report, engine)[0]
    assert not loads_in_onnxruntime(parse(model), features)


def test_a_misspelt_attribute_that_the_engine_drops(doctor, features):
    model = one("y = features.Attributes<repeats = 1, scael = 2.0>(x)")
    assert loads_in_onnxruntime(parse(model), features)
    status, report = doctor(model)
    assert status == 1
    assert problems(report, "onnxruntime") == [
        "attribute: 'scael' is not an attribute of Attributes, and is silently dropped; "
        "did you mean 'scale'?"
    ]


@pytest.mark.parametrize(
    ("opset", "is_sound"), [(None, True), (7, True), (0, False), (1001, False)]
)
def test_the_domains_opset(doctor, features, opset, is_sound):
    imports = '"": 20' + ("" if opset is None else f', "features": {opset}')
    model = parse(one("y = features.Twice(x)"), imports)
    assert (doctor(model)[0] == 0) == loads_in_onnxruntime(model, features) == is_sound


@pytest.mark.parametrize(
    ("call", "expected"),
    [
        (
            "y, p = features.RunningSumNd(x)",
            "version: the node's plugin_version is '1', the default; it must be '2'",
        ),
        (
            'y = features.Twice<plugin_version = "3">(x)',
            "version: the node's plugin_version is '3'",
        ),
        ("y = features.Twice<plugin_version = 1>(x)", "'plugin_version' must be a string"),
        (
            'y = features.Twice<plugin_namespace = "">(x)',
            "set the node's plugin_namespace to 'features'",
        ),
        ("y = features.Project<w = float[2, 1] {1, 2}>(x)", "add the attribute w_shape = [2, 1]"),
    ],
)
def test_faults_in_tensorrt_alone(doctor, call, expected):
    status, report = doctor(one(call))
    assert (status, problems(report, "onnxruntime")) == (1, [])
    assert expected in problems(report, "tensorrt")[0]
    assert doctor(one(call), "--engine", "onnxruntime")[0] == 0


@pytest.mark.parametrize(
    "model",
    [
        one("y = features.Twice(x)", "uint8[2] x", "uint8[2] y"),
        one("y = com.microsoft.QuickGelu(x)"),
    ],
)
def test_what_tensorrt_cannot_run_counts_only_when_it_is_asked_for(doctor, model):
    status, report = doctor(model)
    assert status == 0
    assert problems(report, "tensorrt")[0].startswith("unsupported: ")
    assert doctor(model, "--engine", "tensorrt")[0] == 1


def test_a_name_that_a_built_in_operator_takes_first(doctor, test_library):
    library = test_library("doctor_probes").path
    status, report = doctor(one("y = shadows.Relu(x)"), library)
    assert (status, problems(report, "onnxruntime")) == (1, [])
    assert problems(report, "tensorrt")[0].startswith("shadowed: ")
    assert "Relu is also an ONNX operator" in report["warnings"][0]
    assert problems(doctor(one("y = Relu(x)"), library)[1], "onnxruntime")[0].startswith("shadowed")

    call = 'y = shadows.Relu<plugin_namespace = "shadows", floor = 4294967296>(x)'
    report = doctor(one(call), library)[1]
    assert problems(report, "tensorrt") == [
        "attribute: the parser cuts 'floor' to 32 bits, and it is 4294967296"
    ]


def test_two_libraries_that_clash(doctor, features, tmp_path):
    copy = shutil.copy(features.path, tmp_path)
    status, report = doctor(one("y = features.Twice(x)"), copy)
    assert status == 1
    for engine in "onnxruntime", "tensorrt":
        (problem,) = problems(report, engine)
        assert problem.startswith("clash: ") and copy in problem


def test_types_and_shapes_are_followed_through_the_graph(doctor):
    calls = """a = features.Attributes<repeats = 2>(x)
               b = Cast<to = 10>(a)
               c = features.Twice(b)
               y = features.Project(c, w)"""
    report = doctor(one(calls, "float[2] x, float[3, 1] w"))[1]
    mismatch, shape = problems(report, "onnxruntime")
    assert mismatch == "type: input 'w' must be float16, got float32"
    assert shape.startswith("shape: ") and shape.endswith("(x [4], w [3, 1])")


def test_subgraphs_and_functions(doctor):
    status, report = doctor(
        f"""(float[2] x, bool c) => (float[] y) {{
                [choice] y = If(c) <
                    then_branch = yes() => (float[] a) {{ [good] a = local.Repeat<times = 2>(x) }},
                    else_branch = no() => (float[] b) {{ [bad] b = local.Repeat<times = 9>(x) }}> }}
            {FUNCTION} Repeat<times>(x) => (y) {{
                [inner] y = features.Attributes<repeats: int = @times>(x) }}"""
    )
    assert status == 1
    assert [(group["nodes"], group["ok"]) for group in report["model"]["groups"]] == [
        (["choice > then_branch > good (Repeat) > inner"], True),
        (["choice > else_branch > bad (Repeat) > inner"], False),
    ]


def test_an_input_that_a_functions_caller_leaves_out(doctor):
    function = f"{FUNCTION} Apply(x, w) => (y) {{ y = features.Project(x, w) }}"
    report = doctor(one("y = local.Apply(x)") + function)[1]
    assert problems(report, "onnxruntime")[0].startswith("input: input 'w' is required")


def test_functions_that_nest_without_end_or_widely(doctor, tmp_path, capsys):
    def function(name, callee):
        return f"{FUNCTION} {name}(x) => (y) {{ t = {callee}(x)  y = {callee}(t) }}"

    levels = [function(f"F{i}", f"local.F{i + 1}") for i in range(60)]
    wide = one("y = local.F0(x)") + "".join(levels) + function("F60", "features.Twice")
    assert doctor(wide)[0] == 0
    onnx.save(parse(one("y = local.F(x)") + function("F", "local.F")), tmp_path / "loop.onnx")
    assert main(["doctor", str(tmp_path / "loop.onnx")]) == 2
    assert "does a function call itself?" in capsys.readouterr().err


def test_external_data_is_not_loaded(doctor, features):
    constants = {"w": np.ones((4, 3), np.float32)}
    model = opweld.onnxruntime.make_model(features.ops.project, [("float32", [5])], {}, constants)
    onnx.external_data_helper.set_external_data(model.graph.initializer[0], "missing.bin")
    model.graph.initializer[0].ClearField("raw_data")
    assert problems(doctor(model)[1], "onnxruntime")[0].endswith("(x [5], w [4, 3])")


def test_the_text_groups_nodes_and_keeps_their_names_harmless(doctor):
    model = parse(
        one("".join(f"t{i} = features.Twice(x) " for i in range(5)) + "y = features.Twise(x)")
    )
    model.graph.node[-1].name = "\x1b[2J"
    status, printed = doctor(model, as_json=False)
    assert status == 1
    assert (
        "features.Twice at #0, #1, #2 and 2 more\n    onnxruntime  ok: Twice in libfeatures.so"
        in printed
    )
    assert "features.Twise at \\x1b[2J\n" in printed
    assert printed.endswith("custom nodes: 6; with problems: 1\n")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (None, "No such file"),
        (b"", "has no graph"),
        (b"not a model", "is not one"),
        (parse(one("y = Neg(x)")).SerializeToString().replace(b"Neg", b"\xffeg"), "must be UTF-8"),
    ],
)
def test_files_that_are_no_model(tmp_path, capsys, content, message):
    path = tmp_path / "model.onnx"
    if content is not None:
        path.write_bytes(content)
    assert main(["doctor", str(path)]) == 2
    assert message in capsys.readouterr().err


def test_bad_arguments(capsys, monkeypatch):
    assert main(["doctor", "a.onnx", "b.onnx"]) == 2
    assert "at most one model" in capsys.readouterr().err
    monkeypatch.setitem(sys.modules, "onnx", None)
    assert main(["doctor", "a.onnx"]) == 2
    assert "pip install onnx" in capsys.readouterr().err
    assert main(["doctor"]) == 0


def test_a_node_of_make_node_is_checked_and_found_by_both_engines(features, command, tmp_path):
    make_node = functools.partial(opweld.onnxruntime.make_node, opweld.ops.max_pool, ["x"], ["y"])
    with pytest.raises(opweld.Error, match="unknown attribute 'stride'"):
        make_node({"kernel_shape": [2], "stride": [2]})
    with pytest.raises(opweld.Error, match="attribute 'kernel_shape' must be"):
        make_node({"kernel_shape": [1.5]})

    # Its version is 2, and TensorRT's parser asks for 1 unless the node says otherwise.
    model = opweld.onnxruntime.make_model(features.ops.running_sum, [np.float32])
    onnx.save(model, tmp_path / "model.onnx")
    status, output, _ = command("doctor", tmp_path / "model.onnx", features.path)
    assert status == 0, output
